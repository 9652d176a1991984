"""A wheel's file name, and the build tag by which installers prefer a higher tier."""

import re
from dataclasses import dataclass

from packaging.tags import Tag
from packaging.utils import BuildTag, InvalidWheelFilename, NormalizedName, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tierwheel.errors import InvalidDistribution, UsageError
from tierwheel.tiers import TIERS, Tier

# Installers compare the text after the digits as a string, so rebuilds have a fixed width.
MAX_REBUILD = 99
# Dots in a name multiply its tags, and wheels are compared tag by tag.
MAX_TAGS = 64

# Such a name is safe in a path, a URL, a header and a page, with no quoting.
SAFE_FILENAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,239}")


def tier_build_tag(tier: Tier, rebuild: int = 0) -> str:
    """`3avx2`, or `3avx2_r02` for a wheel that replaces an earlier one."""
    if not 0 <= rebuild <= MAX_REBUILD:
        raise UsageError(f"a rebuild number is between 1 and {MAX_REBUILD}, not {rebuild}")
    return f"{tier.level}{tier.name}" + (f"_r{rebuild:02}" if rebuild else "")


@dataclass(frozen=True)
class WheelName:
    filename: str
    project: NormalizedName
    version: Version
    build: BuildTag
    tags: frozenset[Tag]

    @classmethod
    def parse(cls, filename: str) -> "WheelName":
        try:
            if SAFE_FILENAME.fullmatch(filename):
                name = cls(filename, *parse_wheel_filename(filename))
                if len(name.tags) > MAX_TAGS:
                    raise InvalidDistribution(
                        f"{filename} has {len(name.tags):,} tags; the limit is {MAX_TAGS}. "
                        "Give it those that it needs"
                    )
                return name
        except (InvalidWheelFilename, InvalidVersion):
            pass
        raise InvalidDistribution(
            f"{filename!r} is not a wheel's name. Keep the name that its build gave it: "
            "NAME-VERSION[-BUILD]-PYTHON-ABI-PLATFORM.whl"
        )

    def __str__(self) -> str:
        return self.filename

    @property
    def build_tag(self) -> str:
        return self.filename.split("-")[2] if self.build else ""

    @property
    def claimed_tier(self) -> Tier | None:
        """The tier that the build tag names, however loosely. Only a marker confirms it."""
        text = self.build_tag.lower().replace("_", "")
        return max((tier for tier in TIERS if tier.name in text), default=None)

    @property
    def is_pure(self) -> bool:
        return all(tag.platform == "any" for tag in self.tags)

    def has_build_tag_of(self, tier: Tier) -> bool:
        return bool(re.fullmatch(rf"{tier_build_tag(tier)}(_r\d\d)?", self.build_tag))

    def with_tier(self, tier: Tier, rebuild: int = 0) -> "WheelName":
        parts = self.filename.split("-")
        return self.parse("-".join([*parts[:2], tier_build_tag(tier, rebuild), *parts[-3:]]))
