"""A release's wheels as a grid of tier by Python and platform. Pure functions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.tags import Tag

from index_server.web.releases import Release, ShownFile
from tierwheel.ranking import Host, best_choice
from tierwheel.tiers import TIERS, Tier, in_order
from tierwheel.wheels.name import MULTI, FileName
from tierwheel.wheels.tags import Platform, dotted, python_name, python_version, tags_taken_by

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
    def of(cls, wheel: FileName) -> "Target":
        oldest = min(wheel.tags, key=lambda tag: (Platform.parse(tag.platform).oldest, str(tag)))
        tag = Tag(max(tag.interpreter for tag in wheel.tags), oldest.abi, oldest.platform)
        return cls(
            *_platform_words(Platform.parse(tag.platform)),
            python_order=tuple(-part for part in python_version(tag)),
            python=python_name(tag) + ("+" if tag.abi == "abi3" else ""),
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
        self.sdists = [file for file in release.files if not file.listed.name.is_wheel]
        self._offered = [file.listed for file in release.files if file.state == "available"]
        by_target = defaultdict(list)
        for file in sorted(release.files, key=lambda file: file.listed.merit):
            if file.listed.name.is_wheel:
                by_target[Target.of(file.listed.name)].append(file)
        self.rows = [Row(target, by_target[target]) for target in sorted(by_target)]
        self.has_source = any(file.state == "available" for file in self.sdists)
        usual = (tier for tier in TIERS if tier.built_by_default)
        held = (tier for file in release.files for tier in file.listed.contains)
        self.tiers = in_order([*usual, *held, *(file.listed.tier for file in release.files)])
        self.multi_tiers = in_order(tier for file in self._offered for tier in file.contains)

    def cells(self, row: Row) -> list[Cell]:
        architectures = Platform.parse(row.target.tag.platform).architectures
        tags = tags_taken_by(row.target.tag)
        best_last = sorted(row.files, key=lambda file: _STATE_ORDER.index(file.state))
        # A multi wheel stands in the cell of each tier that has no wheel of its own to offer.
        own = {file.listed.tier: file for file in best_last if not file.listed.contains}
        for file in reversed(best_last):
            for tier in file.listed.contains:
                if tier not in own or (file.state == "available" != own[tier].state):
                    own[tier] = file
        yanked = [file.listed.tier for file in row.files if file.state == "yanked"]

        def cell(tier: Tier) -> Cell:
            served = best_choice(self._offered, Host(tier, tags))
            return Cell(
                tier.name,
                applies=tier in own or tier.architecture in (None, *architectures),
                file=own.get(tier),
                served=(MULTI if served.contains else served.tier.name) if served else None,
                has_yanked=any(map(tier.runs, yanked)),
            )

        return list(map(cell, self.tiers))


def _platform_words(platform: Platform) -> tuple[str, str]:
    system, versioned = _SYSTEMS.get(platform.system, (platform.system, "version"))
    machines = ", ".join(sorted(platform.architectures)).replace("x86_64", "x86-64")
    oldest = f"{versioned} {dotted(platform.oldest)}+" if platform.oldest else ""
    return f"{system} {machines}".strip(), oldest


def _abi_words(tag: Tag) -> str:
    if tag.abi == f"{tag.interpreter}t":
        return "free-threaded"
    if tag.abi in ("none", tag.interpreter, f"{tag.interpreter}m"):
        return ""
    return "stable ABI" if tag.abi == "abi3" else tag.abi
