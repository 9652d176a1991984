"""What the store remembers of an upstream project: its last page, and the files fetched."""

from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import field
from msgspec.structs import replace
from packaging.version import Version

from index_server.storage.documents import Record
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob, ProjectDocument, Repository
from tierwheel.index.pages import QUARANTINED, Page, listed_name
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, Tier, highest, tier_named


class UpstreamFile(Record, frozen=True):
    filename: str
    version: str
    url: str
    digests: dict[str, str]
    # What its page states, if that is more than baseline. Once it is cached, what its marker does.
    tier: str | None = None
    size: int | None = None
    uploaded_at: datetime | None = None
    requires_python: str = ""
    # None when upstream serves no metadata beside the file.
    metadata_digests: dict[str, str] | None = None
    yanked: str | None = None

    @classmethod
    def of(cls, file: ListedFile, url: str) -> "UpstreamFile":
        metadata = file.metadata_digests
        return cls(
            file.filename,
            str(file.name.version),
            url,
            dict(file.digests),
            None if file.tier == BASELINE else file.tier.name,
            file.size,
            file.uploaded_at,
            file.requires_python,
            None if metadata is None else dict(metadata),
            file.yanked,
        )

    def marked(self, tier: Tier) -> "UpstreamFile":
        return replace(self, tier=highest([tier, tier_named(self.tier or BASELINE.name)]).name)


class Quarantine(Record, frozen=True):
    at: datetime
    reason: str = ""


class Listing(ProjectDocument, frozen=True):
    files: tuple[UpstreamFile, ...] = ()
    # By file name, with METADATA_SUFFIX for metadata. A name keeps the bytes it first had.
    cached: dict[str, Blob] = {}  # noqa: RUF012 - msgspec copies a default.
    quarantine: Quarantine | None = field(default=None, name="quarantine!")

    def validate(self) -> None:
        for blob in self.cached.values():
            blob.validate()
        for version in {file.version for file in self.files}:
            Version(version)

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: blob for name, blob in self.cached.items() if not blob.evicted}

    def listing(self, files: tuple[UpstreamFile, ...], page: Page) -> "Listing":
        if page.status == QUARANTINED:
            at = self.quarantine.at if self.quarantine else datetime.now(UTC)
            return replace(self, files=files, quarantine=Quarantine(at, page.status_reason))
        # Removal is how a quarantine ends for malware, so only a page with files lifts one.
        return replace(self, files=files, quarantine=None if page.files else self.quarantine)

    def caching(self, name: str, blob: Blob, lost: Blob | None) -> "Listing":
        """A name keeps its blob, unless that is `lost`: damaged or evicted, with the same hash."""
        if name in self.cached and not (lost and self.cached[name].key == lost.key):
            return self
        return replace(self, cached=self.cached | {name: blob})

    def marking(self, tiers: Mapping[str, Tier]) -> "Listing":
        """`tiers` are what the markers of some cached wheels state."""
        files = (f.marked(tiers[f.filename]) if f.filename in tiers else f for f in self.files)
        return replace(self, files=tuple(files))

    def listed(self, project: str, file: UpstreamFile, provenance: str = "") -> ListedFile:
        content = self.cached.get(file.filename)
        metadata = self.cached.get(file.filename + METADATA_SUFFIX)
        promised = file.metadata_digests
        return ListedFile(
            listed_name(file.filename, project),
            tier_named(file.tier or BASELINE.name),
            {"sha256": content.sha256} if content else file.digests,
            file.yanked,
            file.requires_python,
            content.size if content else file.size,
            file.uploaded_at,
            {"sha256": metadata.sha256} if metadata and promised is not None else promised,
            provenance=provenance,
        )


def upstream_repository(store: Store) -> Repository[Listing]:
    return Repository(store, Listing(), "upstream/")
