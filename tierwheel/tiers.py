"""The tier table. Detection, compiler flags, the audit and the routes all read it."""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from tierwheel.errors import UnknownTier

X86_64 = "x86_64"


@dataclass(frozen=True)
class Tier:
    """A step on one architecture's ladder.

    Tiers have no `<`, since "not above" must never pass for "runs here". Ask `runs`.
    """

    name: str
    # None is every architecture. The flags of such a row apply on x86-64 alone.
    architecture: str | None
    # Starts the build tag. Installers prefer the highest, so it rises along a ladder.
    tag_number: int = 0
    added_features: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    march: str = ""
    # The x86-64 psABI level that it is, if it is one.
    psabi_level: int | None = None
    msvc_flag: str | None = None
    # The tier's weakest CPU, if qemu can emulate it.
    qemu_cpu: str | None = None
    built_by_default: bool = True

    def __str__(self) -> str:
        return self.name

    @cached_property
    def steps(self) -> tuple["Tier", ...]:
        """Its ladder from baseline up to itself. Empty for a tier that is not in the table."""
        ladder = tiers_for(self.architecture)
        return ladder[: ladder.index(self) + 1] if self in ladder else ()

    @property
    def is_known(self) -> bool:
        return bool(self.steps)

    @property
    def height(self) -> int:
        """For sorting: 1 is baseline, and 0 an unknown tier."""
        return len(self.steps)

    @cached_property
    def features(self) -> tuple[str, ...]:
        """All that a CPU needs for this tier, beyond its architecture's minimum."""
        return tuple(feature for tier in self.steps for feature in tier.added_features)

    @property
    def hwcaps_folder(self) -> str | None:
        """Where glibc's loader looks first on a CPU of this tier, below each folder of its path."""
        return f"glibc-hwcaps/{self.march}" if (self.psabi_level or 0) > 1 else None

    def runs(self, code: "Tier") -> bool:
        """Whether a host of this tier runs `code`. No host runs an unknown tier."""
        return code in self.steps


# Each architecture's rows go from the lowest to the highest.
TIERS = (
    Tier(
        name="baseline",
        architecture=None,
        tag_number=1,
        aliases=("x86-64-v1", "v1", "x86-64"),
        march="x86-64",
        psabi_level=1,
        qemu_cpu="qemu64",
    ),
    Tier(
        name="sse4",
        architecture=X86_64,
        tag_number=2,
        added_features=("cx16", "lahf", "popcnt", "sse3", "ssse3", "sse4_1", "sse4_2"),
        aliases=("x86-64-v2", "v2", "sse4.2"),
        march="x86-64-v2",
        psabi_level=2,
        msvc_flag="/arch:SSE4.2",
        qemu_cpu="Nehalem",
        built_by_default=False,
    ),
    Tier(
        name="avx2",
        architecture=X86_64,
        tag_number=3,
        added_features=("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "osxsave"),
        aliases=("x86-64-v3", "v3", "avx2+fma"),
        march="x86-64-v3",
        psabi_level=3,
        msvc_flag="/arch:AVX2",
        qemu_cpu="Haswell",
    ),
    Tier(
        name="avx512",
        architecture=X86_64,
        tag_number=4,
        added_features=("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
        aliases=("x86-64-v4", "v4"),
        march="x86-64-v4",
        psabi_level=4,
        msvc_flag="/arch:AVX512",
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


def tier_named(stated: str) -> Tier:
    """The tier that a marker, a page or a store states, which a later release may have written."""
    return TIER_BY_NAME.get(stated) or Tier(stated, "unknown")


def normalise_architecture(machine: str) -> str:
    """One name for what `platform.machine()` and platform tags spell in several ways."""
    machine = machine.lower()
    return {"amd64": X86_64, "x64": X86_64, "arm64": "aarch64"}.get(machine, machine)


def tiers_for(architecture: str | None) -> tuple[Tier, ...]:
    """The ladder of a normalised architecture, lowest first."""
    return tuple(tier for tier in TIERS if tier.architecture in (None, architecture))


def best_tier(architecture: str, usable_features: Set[str]) -> Tier:
    """The highest tier of which every feature is usable."""
    return [tier for tier in tiers_for(architecture) if set(tier.features) <= usable_features][-1]


def in_order(tiers: Iterable[Tier]) -> list[Tier]:
    """Each once, as the table has them. Unknown ones come last: they ask the most of a host."""
    given = set(tiers)
    return [tier for tier in TIERS if tier in given] + sorted(given - set(TIERS), key=str)


def lowest(tiers: Iterable[Tier]) -> Tier:
    return [*in_order(tiers), BASELINE][0]


def highest(tiers: Iterable[Tier]) -> Tier:
    return in_order([BASELINE, *tiers])[-1]
