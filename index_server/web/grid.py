"""A release's wheels as a grid of tier by Python and platform. Pure functions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.tags import Tag

from index_server.web.releases import Release, ShownFile, in_tier_order
from tierwheel.tiers import TIER_BY_NAME, TIERS, Tier
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import Platform, covers

_INTERPRETERS = {"cp": "CPython", "pp": "PyPy", "py": "Python", "graalpy": "GraalPy"}
# A platform tag's system: its name, and what the version in the tag is a version of.
_SYSTEMS = {
    "manylinux": ("Linux", "glibc"),
    "musllinux": ("Linux", "musl"),
    "linux": ("Linux", ""),
    "macosx": ("macOS", "version"),
    "win": ("Windows", ""),
    "win32": ("Windows 32-bit", ""),
    "any": ("Any platform", ""),
}
_STATE_ORDER = ("deleted", "yanked", "available")


@dataclass(frozen=True, order=True)
class Target:
    """The hosts that one row stands for."""

    platform: str
    oldest_system: str
    # Newest first.
    python_order: tuple[int, ...]
    python: str
    abi: str
    # The least that such a host accepts.
    tag: Tag = field(compare=False)

    @classmethod
    def of(cls, wheel: WheelName) -> "Target":
        pythons, abis, platforms = (part.split(".") for part in wheel.filename[:-4].split("-")[-3:])
        platform = min(platforms, key=lambda tag: Platform.parse(tag.lower()).oldest)
        tag = Tag(max(pythons), abis[0], platform)
        found = re.fullmatch(r"([a-z]+)(\d)(\d*)", tag.interpreter)
        interpreter, *digits = found.groups() if found else (tag.interpreter,)
        version = tuple(int(part) for part in digits if part)
        python = f"{_INTERPRETERS.get(interpreter, interpreter)} {_dotted(version)}".strip()
        return cls(
            *_platform_words(Platform.parse(tag.platform)),
            python_order=tuple(-part for part in version),
            python=python + ("+" if tag.abi == "abi3" else ""),
            abi=_abi_words(tag),
            tag=tag,
        )


@dataclass(frozen=True)
class Cell:
    tier_name: str
    # Whether the row's platform has this tier at all.
    applies: bool
    file: ShownFile | None
    # The tier of the best wheel that such a host is offered, perhaps from another row.
    served: str | None
    # Whether it is offered a yanked wheel of this row.
    has_yanked: bool = False


@dataclass(frozen=True)
class Row:
    target: Target
    files: Sequence[ShownFile]


class Grid:
    """Cells are worked out on demand, so that a page pays for its own rows alone."""

    def __init__(self, release: Release) -> None:
        by_target = defaultdict(list)
        self.sdists = [file for file in release.files if not file.listed.wheel]
        self._offered: dict[frozenset[Tag], set[Tier]] = defaultdict(set)
        for file in sorted(release.files, key=lambda file: file.listed.rank):
            if wheel := file.listed.wheel:
                by_target[Target.of(wheel)].append(file)
                if file.state == "available" and file.listed.tier:
                    self._offered[wheel.tags].add(file.listed.tier)
        self.rows = [Row(target, by_target[target]) for target in sorted(by_target)]
        self.has_source = any(file.state == "available" for file in self.sdists)
        self.tier_names = in_tier_order(
            {tier.name for tier in TIERS if tier.built_by_default}
            | {file.listed.tier_name for file in release.files}
        )

    def cells(self, row: Row) -> list[Cell]:
        architectures = Platform.parse(row.target.tag.platform).architectures
        reaching: set[Tier] = set()
        for tags, tiers in self._offered.items():
            if not tiers <= reaching and covers(tags, {row.target.tag}):
                reaching |= tiers
        best_last = sorted(row.files, key=lambda file: _STATE_ORDER.index(file.state))
        own = {file.listed.tier_name: file for file in best_last}
        yanked = {file.listed.tier for file in row.files if file.state == "yanked"}

        def cell(name: str) -> Cell:
            if (tier := TIER_BY_NAME.get(name)) is None:
                return Cell(name, applies=name in own, file=own.get(name), served=None)
            served = max((other for other in reaching if other <= tier), default=None)
            applies = name in own or tier.architecture in (None, *architectures)
            has_yanked = any(other and other <= tier for other in yanked)
            return Cell(name, applies, own.get(name), served.name if served else None, has_yanked)

        return list(map(cell, self.tier_names))


def _platform_words(platform: Platform) -> tuple[str, str]:
    system, versioned = _SYSTEMS.get(platform.system, (platform.system, "version"))
    machines = ", ".join(sorted(platform.architectures)).replace("x86_64", "x86-64")
    oldest = f"{versioned} {_dotted(platform.oldest)}+" if platform.oldest else ""
    return f"{system} {machines}".strip(), oldest


def _abi_words(tag: Tag) -> str:
    if tag.abi == f"{tag.interpreter}t":
        return "free-threaded"
    if tag.abi in ("none", tag.interpreter, f"{tag.interpreter}m"):
        return ""
    return "stable ABI" if tag.abi == "abi3" else tag.abi


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
