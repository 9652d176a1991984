"""The tier table. Detection, compiler flags, the audit and the routes all read it."""

import re
from collections.abc import Set
from dataclasses import dataclass

from tierwheel.errors import UnknownTier

X86_64 = "x86_64"


@dataclass(frozen=True, order=True)
class Tier:
    """A whole psABI level. Tiers compare by level: a host runs its own and every lower one."""

    level: int
    name: str
    aliases: tuple[str, ...]
    # None is every architecture. The flags of such a row apply on x86-64 alone.
    architecture: str | None
    added_features: tuple[str, ...]
    march: str
    msvc_flag: str | None
    built_by_default: bool

    def __str__(self) -> str:
        return self.name

    @property
    def features(self) -> tuple[str, ...]:
        """All that a CPU needs for this tier, beyond its architecture's minimum."""
        return tuple(
            feature
            for tier in tiers_for(self.architecture)
            if tier.level <= self.level
            for feature in tier.added_features
        )


TIERS = (
    Tier(
        level=1,
        name="baseline",
        aliases=("x86-64-v1", "v1", "x86-64"),
        architecture=None,
        added_features=(),
        march="x86-64",
        msvc_flag=None,
        built_by_default=True,
    ),
    Tier(
        level=2,
        name="sse4",
        aliases=("x86-64-v2", "v2", "sse4.2"),
        architecture=X86_64,
        added_features=("cx16", "lahf", "popcnt", "sse3", "ssse3", "sse4_1", "sse4_2"),
        march="x86-64-v2",
        msvc_flag="/arch:SSE4.2",
        built_by_default=False,
    ),
    Tier(
        level=3,
        name="avx2",
        aliases=("x86-64-v3", "v3", "avx2+fma"),
        architecture=X86_64,
        added_features=("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "osxsave"),
        march="x86-64-v3",
        msvc_flag="/arch:AVX2",
        built_by_default=True,
    ),
    Tier(
        level=4,
        name="avx512",
        aliases=("x86-64-v4", "v4"),
        architecture=X86_64,
        added_features=("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        march="x86-64-v4",
        msvc_flag="/arch:AVX512",
        built_by_default=True,
    ),
)
BASELINE = TIERS[0]
TIER_BY_NAME = {tier.name: tier for tier in TIERS}


def _squeeze(spelling: str) -> str:
    return re.sub(r"[\s_.+-]", "", spelling).lower()


_TIER_BY_SPELLING = {_squeeze(text): tier for tier in TIERS for text in (tier.name, *tier.aliases)}


def parse_tier(typed: str) -> Tier:
    """Find a tier as people type it: `AVX2`, `avx-512`, `x86_64_v3`, `v3`."""
    try:
        return _TIER_BY_SPELLING[_squeeze(typed)]
    except KeyError:
        choices = ", ".join(TIER_BY_NAME)
        raise UnknownTier(f"there is no tier {typed!r}. Choose from: {choices}") from None


def normalise_architecture(machine: str) -> str:
    """One name for what `platform.machine()` and platform tags spell in several ways."""
    machine = machine.lower()
    return {"amd64": X86_64, "x64": X86_64, "arm64": "aarch64"}.get(machine, machine)


def tiers_for(architecture: str | None) -> tuple[Tier, ...]:
    """The tiers of a normalised architecture, lowest first."""
    return tuple(tier for tier in TIERS if tier.architecture in (None, architecture))


def best_tier(architecture: str, usable_features: Set[str]) -> Tier:
    """The highest tier of which every feature is usable."""
    return max(tier for tier in tiers_for(architecture) if set(tier.features) <= usable_features)
