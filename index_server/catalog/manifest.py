"""A hosted project's manifest, as the store holds it. docs/store.md describes the format."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from index_server.storage.documents import Record
from index_server.storage.repository import METADATA_SUFFIX, Blob, ProjectDocument
from tierwheel.ranking import ListedFile
from tierwheel.results import Results
from tierwheel.tiers import tier_named
from tierwheel.wheels.name import FileName


class Action(StrEnum):
    PUBLISH = "publish"
    YANK = "yank"
    UNYANK = "unyank"
    DELETE = "delete"
    OVERLAY_ON = "overlay-on"
    OVERLAY_OFF = "overlay-off"


class Change(Record, frozen=True):
    at: datetime
    by: str
    action: Action
    files: tuple[str, ...] = ()
    reason: str = ""


class HostedFile(Record, frozen=True):
    filename: str
    version: str
    # A name, not a Tier: a newer server may have written one that this server does not know.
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
    # A deleted file stays here, so that its name is never bound to other bytes.
    deleted: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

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
        )


class StoredResults(Record, frozen=True):
    results: Results
    added_at: datetime
    added_by: str


class Manifest(ProjectDocument, frozen=True):
    files: tuple[HostedFile, ...] = ()
    # Whether upstream's files are listed beside these. None until someone chooses.
    overlay: bool | None = None
    history: tuple[Change, ...] = ()
    # Of every release. `results_of` picks those that still hold.
    results: tuple[StoredResults, ...] = ()

    @property
    def live_files(self) -> list[HostedFile]:
        return [file for file in self.files if not file.deleted]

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
    def admits_upstream(self) -> bool:
        """A name that is or ever was hosted stays ours, unless it is opted in."""
        return not self.files if self.overlay is None else self.overlay
