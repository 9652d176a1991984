"""A hosted project, as the index's /api/v1/projects/NAME describes it."""

from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec
from packaging.version import Version

from tierwheel.index.blocks import covers
from tierwheel.ranking import ListedFile
from tierwheel.results import Results
from tierwheel.tiers import tier_named
from tierwheel.wheels.name import FileName


class PublishedFile(msgspec.Struct, dict=True):
    filename: str
    version: str
    tier: str
    sha256: str
    size: int
    uploaded_at: datetime
    uploaded_by: str
    yanked: bool
    yank_reason: str | None
    deleted: bool
    marker: dict[str, Any] | None

    @cached_property
    def listed(self) -> ListedFile:
        return ListedFile(FileName.parse(self.filename), tier_named(self.tier))


class PublishedResults(Results, frozen=True):
    added_at: datetime
    added_by: str


class PublishedBlock(msgspec.Struct):
    versions: str
    reason: str
    at: datetime
    by: str


class PublishedProject(msgspec.Struct):
    name: str
    # Deleted ones too, since their names stay taken.
    files: list[PublishedFile]
    overlay: bool | None = None
    results: list[PublishedResults] = []
    blocks: list[PublishedBlock] = []
    allowed: list[str] = []

    def block_of(self, version: Version) -> PublishedBlock | None:
        return next((block for block in self.blocks if covers(block.versions, version)), None)

    @property
    def offered(self) -> list[PublishedFile]:
        return [file for file in self.files if not file.yanked and not file.deleted]

    @property
    def runs(self) -> set[object]:
        return {(results.experiment, results.date) for results in self.results}
