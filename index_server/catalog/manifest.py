"""A hosted project's manifest, as the store holds it. docs/reference/store.md has the format."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from index_server.storage.documents import Record, check_depth
from index_server.storage.repository import METADATA_SUFFIX, Blob, ProjectDocument
from tierwheel.index.blocks import covers
from tierwheel.ranking import ListedFile
from tierwheel.results import Results
from tierwheel.tiers import BASELINE, Tier, tier_named
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import overlap


class Action(StrEnum):
    PUBLISH = "publish"
    YANK = "yank"
    RECALL = "recall"
    UNYANK = "unyank"
    DELETE = "delete"
    OVERLAY_ON = "overlay-on"
    OVERLAY_OFF = "overlay-off"
    BLOCK = "block"
    UNBLOCK = "unblock"
    ALLOW = "allow"


class HistoryEntry(Record, frozen=True):
    at: datetime
    by: str
    action: Action
    # Where the index set an overlay by itself, a file whose origin decided it.
    files: tuple[str, ...] = ()
    reason: str = ""
    # Of a block, an unblock or an allow.
    versions: str = ""


class StoredBlock(Record, frozen=True):
    # A specifier such as `==1.2`, or empty for the whole project.
    versions: str
    reason: str
    at: datetime
    by: str

    def covers(self, version: Version) -> bool:
        return covers(self.versions, version)


class HostedFile(Record, frozen=True):
    filename: str
    version: str
    # A name, not a Tier: a wheel's marker may state one that this release does not know.
    tier: str
    content: Blob
    # METADATA of a wheel, PKG-INFO of an sdist.
    metadata: Blob
    uploaded_at: datetime
    uploaded_by: str
    summary: str = ""
    requires_python: str = ""
    requires_dist: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    marker: dict[str, Any] | None = None
    # The reason, which may be empty.
    yanked: str | None = None
    # Yanked, and also neither listed nor served.
    recalled: bool = False
    # A deleted file stays here, so that its name is never bound to other bytes.
    deleted: bool = False

    def validate(self) -> None:
        _check_name(self.filename, self.version)
        if marker := self.marker:
            check_depth(marker)
            msgspec.convert(marker.get("contains"), list[str] | None)
            msgspec.convert(marker.get("combined_from"), dict[str, str] | None)

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def is_withdrawn(self) -> bool:
        return self.deleted or self.yanked is not None

    @property
    def contains(self) -> list[str]:
        """The names of the tiers in a multi wheel. Empty for any other file."""
        return list((self.marker or {}).get("contains") or ())

    @property
    def audited_original(self) -> tuple[str | None, Tier] | None:
        """The sha256 of the wheel that this one was adopted from, and the tier that it needs."""
        match self.marker:
            case {
                "source": str(source),
                "source_sha256": str(sha256),
                "audit": {"needs": str(tier)},
            }:
                is_above = source.endswith(".whl") and tier != BASELINE.name
                return (sha256, tier_named(tier)) if is_above else None
        return None

    def holds(self, other: "HostedFile") -> bool:
        """Whether this is a multi wheel with the code of `other`, and not of another rebuild."""
        if other.tier not in self.contains or other.contains or not other.marker:
            return False
        if parts := (self.marker or {}).get("combined_from"):
            return other.filename in parts or other.content.sha256 in parts.values()
        ours, theirs = FileName.parse(self.filename), FileName.parse(other.filename)
        return ours.version == theirs.version and overlap(ours.tags, theirs.tags)

    def following(self, others: Iterable["HostedFile"]) -> "HostedFile":
        """Itself, withdrawn as far as any of these whose code it holds."""
        if self.deleted or self.recalled or not self.contains:
            return self
        parts = [other for other in others if other.is_withdrawn and self.holds(other)]
        if recalled := next((part for part in parts if part.recalled), None):
            return replace(self, yanked=recalled.yanked, recalled=True)
        if parts and self.yanked is None:
            return replace(self, yanked=parts[0].yanked or "")
        return self

    @property
    def listed(self) -> ListedFile:
        return ListedFile(
            FileName.parse(self.filename),
            tier_named(self.tier),
            {"sha256": self.content.sha256},
            self.yanked,
            self.requires_python,
            self.content.size,
            self.uploaded_at,
            # An sdist's PKG-INFO need not state what its build will require.
            metadata_digests={"sha256": self.metadata.sha256} if self.is_wheel else None,
            contains=tuple(map(tier_named, self.contains)),
        )


class StoredResults(Record, frozen=True):
    results: Results
    added_at: datetime
    added_by: str


class StoredDecline(Record, frozen=True):
    """A build that `release` timed and did not publish."""

    version: str
    python: str
    settings: str
    tiers: tuple[str, ...]
    reason: str


class Manifest(ProjectDocument, frozen=True):
    files: tuple[HostedFile, ...] = ()
    # Whether upstream's files are listed beside these. None until that is settled.
    overlay: bool | None = None
    history: tuple[HistoryEntry, ...] = ()
    # Of every release. `results_of` picks those that still hold.
    results: tuple[StoredResults, ...] = ()
    # They hold for upstream's files too, so a project that is not hosted may have a manifest.
    blocks: tuple[StoredBlock, ...] = field(default=(), name="blocks!")
    # The versions that need not wait for the cooldown, each as `==1.2`.
    allowed: tuple[str, ...] = ()
    declined: tuple[StoredDecline, ...] = ()

    def validate(self) -> None:
        super().validate()
        for file in self.files:
            file.validate()
        ranges = {block.versions for block in self.blocks} | {c.versions for c in self.history}
        for versions in ranges.union(self.allowed):
            SpecifierSet(versions)
        for stored in self.results:
            Version(stored.results.version)

    @property
    def served_files(self) -> list[HostedFile]:
        """A multi wheel counts as yanked, or recalled, while a wheel whose code it holds is."""
        withdrawn = defaultdict(list)
        for file in self.files:
            if file.is_withdrawn:
                withdrawn[Version(file.version)].append(file)

        return [
            file.following(withdrawn[Version(file.version)]) if file.contains else file
            for file in self.files
        ]

    @property
    def is_tiered(self) -> bool:
        return any(file.marker and not file.deleted for file in self.files)

    @property
    def live_files(self) -> list[HostedFile]:
        return [file for file in self.served_files if not file.deleted]

    @property
    def hashes(self) -> dict[str, str]:
        return {file.filename: file.content.sha256 for file in self.files}

    @property
    def blobs(self) -> dict[str, Blob]:
        return {
            file.filename + suffix: blob
            for file in self.live_files
            for suffix, blob in (("", file.content), (METADATA_SUFFIX, file.metadata))
        }

    @property
    def overlay_is_chosen(self) -> bool:
        """By someone, and not by the index."""
        switches = [c for c in self.history if c.action in (Action.OVERLAY_ON, Action.OVERLAY_OFF)]
        return self.overlay is not None and not (switches and switches[-1].files)

    @property
    def admits_upstream(self) -> bool:
        """A name that is or ever was hosted stays ours, unless it is opted in."""
        return not self.files if self.overlay is None else self.overlay


@lru_cache(maxsize=16_384)  # Each change of a manifest would parse all its names again.
def _check_name(filename: str, version: str) -> None:
    if FileName.parse(filename).version != Version(version):
        raise ValueError(f"{filename} is not of version {version}")
