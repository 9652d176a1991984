"""What the store remembers of an upstream project: its last page, and the files fetched."""

from datetime import datetime

from msgspec.structs import replace
from packaging.version import Version

from index_server.catalog.views import ListedFile
from index_server.storage.documents import Record
from index_server.storage.interface import Store
from index_server.storage.shelf import METADATA_SUFFIX, Blob, ProjectDocument, Shelf
from tierwheel.tiers import BASELINE


class UpstreamFile(Record, frozen=True):
    filename: str
    version: str
    url: str
    digests: dict[str, str]
    # Baseline, unless its build tag names a tier, as another Tierwheel's files do.
    tier: str = BASELINE.name
    size: int | None = None
    uploaded_at: datetime | None = None
    requires_python: str = ""
    # None when upstream serves no metadata beside the file.
    metadata_digests: dict[str, str] | None = None
    yanked: str | None = None


class Listing(ProjectDocument, frozen=True):
    files: tuple[UpstreamFile, ...] = ()
    # By file name, with METADATA_SUFFIX for metadata. A name keeps the bytes it first had.
    cached: dict[str, Blob] = {}  # noqa: RUF012 - msgspec copies a default.

    @property
    def blobs(self) -> dict[str, Blob]:
        return self.cached

    def caching(self, name: str, blob: Blob) -> "Listing":
        return replace(self, cached={name: blob} | self.cached)

    def listed(self, file: UpstreamFile) -> ListedFile:
        content = self.cached.get(file.filename)
        metadata = self.cached.get(file.filename + METADATA_SUFFIX)
        return ListedFile(
            filename=file.filename,
            version=Version(file.version),
            tier_name=file.tier,
            sha256=content.sha256 if content else file.digests.get("sha256"),
            size=content.size if content else file.size,
            uploaded_at=file.uploaded_at,
            requires_python=file.requires_python,
            has_metadata=file.metadata_digests is not None,
            metadata_sha256=(
                metadata.sha256 if metadata else (file.metadata_digests or {}).get("sha256")
            ),
            yanked=file.yanked,
        )


def upstream_shelf(store: Store) -> Shelf[Listing]:
    return Shelf(store, Listing(), "upstream/")
