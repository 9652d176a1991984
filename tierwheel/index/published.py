"""A hosted project, as the index's /api/v1/projects/NAME describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from packaging.version import Version

from tierwheel.index.blocks import covers
from tierwheel.ranking import ListedFile
from tierwheel.tiers import tier_named
from tierwheel.wheels.name import FileName


@dataclass(frozen=True)
class PublishedFile:
    filename: str
    version: str
    tier: str
    sha256: str
    size: int
    uploaded_at: datetime
    uploaded_by: str
    yanked: bool
    yank_reason: str | None
    # Yanked, and also neither listed nor served.
    recalled: bool
    deleted: bool
    marker: dict[str, Any] | None

    @property
    def state(self) -> str:
        """How far it is withdrawn. Empty where it is not."""
        if self.deleted:
            return "deleted"
        return "recalled" if self.recalled else "yanked" if self.yanked else ""

    @property
    def settings(self) -> str:
        """The digest of the recipe's settings that it was built with, if it states one."""
        return str((self.marker or {}).get("settings") or "")

    @cached_property
    def listed(self) -> ListedFile:
        name = FileName.parse(self.filename)
        return ListedFile(name, tier_named(self.tier), {"sha256": self.sha256})


@dataclass(frozen=True)
class PublishedBlock:
    versions: str
    reason: str
    at: datetime
    by: str


@dataclass(frozen=True)
class Declined:
    """A build that `release` timed and did not publish, so that it is not made again."""

    version: str
    python: str
    # As in a marker.
    settings: str
    tiers: list[str]
    reason: str


@dataclass(frozen=True)
class PublishedProject:
    name: str
    # Deleted ones too, since their names stay taken.
    files: Sequence[PublishedFile] = ()
    overlay: bool | None = None
    blocks: Sequence[PublishedBlock] = ()
    allowed: Sequence[str] = ()
    # These two stay JSON. The base install lacks msgspec, which `Results` needs.
    results: Sequence[Mapping[str, Any]] = ()
    history: Sequence[Mapping[str, Any]] = ()
    declined: Sequence[Declined] = ()

    @classmethod
    def from_json(cls, details: Mapping[str, Any]) -> "PublishedProject":
        return cls(
            details["name"],
            [PublishedFile(**_fields(PublishedFile, f, "uploaded_at")) for f in details["files"]],
            details["overlay"],
            [PublishedBlock(**_fields(PublishedBlock, b, "at")) for b in details.get("blocks", ())],
            details.get("allowed", ()),
            details["results"],
            details["history"],
            [Declined(**_fields(Declined, each)) for each in details.get("declined", ())],
        )

    def block_of(self, version: Version | None) -> PublishedBlock | None:
        """A version that cannot be read falls only under a block of every version."""
        if version is None:
            return next((block for block in self.blocks if not block.versions), None)
        return next((block for block in self.blocks if covers(block.versions, version)), None)

    @property
    def deleted(self) -> list[ListedFile]:
        """And the recalled, which no page lists either. Each as if it were yanked."""
        reasons = {file.filename: file.yank_reason or "" for file in self.files}
        deletions = (change for change in self.history if change["action"] == "delete")
        reasons |= {name: str(change["reason"]) for change in deletions for name in change["files"]}
        gone = (file for file in self.files if file.deleted or file.recalled)
        return [replace(file.listed, yanked=reasons[file.filename]) for file in gone]

    @property
    def offered(self) -> list[PublishedFile]:
        return [file for file in self.files if not file.yanked and not file.deleted]


def _fields(kind: type, stated: Mapping[str, Any], *times: str) -> dict[str, Any]:
    """A later release may state more."""
    known = {name: stated[name] for name in kind.__annotations__}
    return known | {time: datetime.fromisoformat(stated[time]) for time in times}
