"""The names of wheels and sdists, and the build tag by which installers prefer a higher tier."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import BuildTag, NormalizedName, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from tierwheel.errors import InvalidDistribution, UsageError
from tierwheel.tiers import BASELINE, TIER_BY_NAME, TIERS, Tier, tier_named

SUFFIXES = (".whl", ".tar.gz", ".zip")
# Installers compare the text after the digits as a string, so rebuilds have a fixed width.
MAX_REBUILD = 99
# Dots in a name multiply its tags, and wheels are compared tag by tag.
MAX_TAGS = 64
# The wheel that holds several tiers. It runs on any CPU, so its own tier is baseline.
MULTI = "multi"

# Such a name is safe in a path, a URL, a header and a page, with no quoting.
_SAFE_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,239}")
# A word that starts as an instruction set's name does. No date or commit hash can spell one.
_INSTRUCTION_SET = re.compile(
    r"(?<![a-z])(?<!no_)(?<!without_)"
    r"(avx|s?sse[34]|fma|bmi|amx|apx|sve|sme|neon|rvv|x86_?64_?v[2-9]|armv[89]|"
    + "|".join(tier.name for tier in TIERS if tier.architecture)
    + r")[a-z0-9]*(_\d+)?"
)


def tier_build_tag(tier: Tier, rebuild: int = 0) -> str:
    """`3avx2`, or `3avx2_r02` for a wheel that replaces an earlier one."""
    return f"{tier.tag_number}{tier.name}{_rebuild_suffix(rebuild)}"


def multi_build_tag(rebuild: int = 0) -> str:
    """`1multi` sorts above every `1baseline`, and below the next tier."""
    return f"{BASELINE.tag_number}{MULTI}{_rebuild_suffix(rebuild)}"


def _rebuild_suffix(rebuild: int) -> str:
    if not 0 <= rebuild <= MAX_REBUILD:
        raise UsageError(f"a rebuild number is between 1 and {MAX_REBUILD}, not {rebuild}")
    return f"_r{rebuild:02}" if rebuild else ""


_TIER_BY_TAG = {tier_build_tag(tier): tier for tier in TIERS} | {multi_build_tag(): BASELINE}


class Claim(NamedTuple):
    """What a build tag says of a wheel. Only a marker confirms it."""

    # A known tier, an unknown one, or None for a stock wheel.
    tier: Tier | None = None
    rebuild: int = 0
    is_multi: bool = False

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, build_tag: str) -> "Claim":
        exact = re.fullmatch(r"(.+?)(?:_r(\d\d))?", build_tag)
        if exact and exact[1] in _TIER_BY_TAG:
            return cls(_TIER_BY_TAG[exact[1]], int(exact[2] or 0), exact[1] == multi_build_tag())
        if named := _INSTRUCTION_SET.search(build_tag.lower()):
            word = named[0].replace("_", "")
            # Somebody's `1avx2` need not be our avx2, which is a whole psABI level.
            return cls(tier_named(build_tag if word in TIER_BY_NAME else word))
        return cls()


@dataclass(frozen=True, slots=True)
class FileName:
    """An sdist's, unless it is a `WheelName`."""

    filename: str
    project: NormalizedName
    version: Version
    build: BuildTag = ()
    tags: frozenset[Tag] = frozenset()

    @classmethod
    def parse(cls, filename: str) -> "FileName":
        if filename.endswith(".whl"):
            return WheelName.parse(filename)
        with suppress(ValueError):
            if _SAFE_FILENAME.fullmatch(filename):
                return cls(filename, *parse_sdist_filename(filename))
        raise InvalidDistribution(
            f"{filename[:300]!r} is not the name of a wheel or an sdist (.tar.gz, .zip). "
            "Keep the name that its build gave it"
        )

    def __str__(self) -> str:
        return self.filename

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @property
    def build_tag(self) -> str:
        return self.filename.split("-")[2] if self.build else ""

    @property
    def claim(self) -> Claim:
        return Claim.parse(self.build_tag)


class WheelName(FileName):
    __slots__ = ()

    @classmethod
    def parse(cls, filename: str) -> "WheelName":
        with suppress(ValueError):
            if _SAFE_FILENAME.fullmatch(filename):
                start, python, abi, platform = filename.rsplit("-", 3)
                count, tags = _parse_tags(python, abi, platform)
                if count > MAX_TAGS:
                    raise InvalidDistribution(
                        f"{filename} has {count:,} tags; the limit is {MAX_TAGS}. "
                        "Give it those that it needs"
                    )
                return cls(filename, *_parse_start(start), tags)
        raise InvalidDistribution(
            f"{filename!r} is not a wheel's name. Keep the name that its build gave it: "
            "NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl"
        )

    @property
    def is_pure(self) -> bool:
        return all(tag.platform == "any" for tag in self.tags)

    @property
    def stem(self) -> str:
        """The project and version as they are spelled, which starts the dist-info's name too."""
        return "-".join(self._parts[:2])

    @property
    def platforms(self) -> tuple[str, ...]:
        """In the order of the name."""
        return tuple(self._parts[-1].split("."))

    def with_project(self, project: NormalizedName) -> "WheelName":
        return self._joined(project.replace("-", "_"), *self._parts[1:])

    def with_tier(self, tier: Tier, rebuild: int = 0) -> "WheelName":
        return self._joined(self.stem, tier_build_tag(tier, rebuild), *self._parts[-3:])

    def as_multi(self, rebuild: int = 0) -> "WheelName":
        return self._joined(self.stem, multi_build_tag(rebuild), *self._parts[-3:])

    def with_platforms(self, platforms: tuple[str, ...]) -> "WheelName":
        return self._joined(*self._parts[:-1], ".".join(platforms))

    @property
    def _parts(self) -> list[str]:
        return self.filename.removesuffix(".whl").split("-")

    def _joined(self, *parts: str) -> "WheelName":
        return self.parse("-".join(parts) + ".whl")


# The names on a page repeat both their halves, so each half is parsed once.
@lru_cache(maxsize=1024)
def _parse_start(start: str) -> tuple[NormalizedName, Version, BuildTag]:
    return parse_wheel_filename(f"{start}-py3-none-any.whl")[:3]


@lru_cache(maxsize=1024)
def _parse_tags(python: str, abi: str, platform: str) -> tuple[int, frozenset[Tag]]:
    """They are counted first, since a short name can spell tens of thousands."""
    parts = (python, abi, platform.removesuffix(".whl"))
    if (count := math.prod(part.count(".") + 1 for part in parts)) > MAX_TAGS:
        return count, frozenset()
    return count, parse_wheel_filename(f"any-0-{python}-{abi}-{platform}")[3]
