"""What the store remembers of an upstream project: its last page, and the files fetched."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import replace
from packaging.version import Version

from index_server.errors import Forbidden
from index_server.options import Options
from index_server.storage.documents import Record
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob, ProjectDocument, Repository
from tierwheel.index.pages import ACTIVE, QUARANTINED, Page, listed_name
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, highest, tier_named

LONG_AGO = datetime.fromtimestamp(0, UTC)


class UpstreamFile(Record, frozen=True, gc=False):
    filename: str
    version: str
    url: str
    digests: dict[str, str]
    # What its page states, if that is more than baseline.
    tier: str | None = None
    size: int | None = None
    uploaded_at: datetime | None = None
    requires_python: str = ""
    # None when upstream serves no metadata beside the file.
    metadata_digests: dict[str, str] | None = None
    yanked: str | None = None
    provenance: str = ""

    @classmethod
    def of(cls, file: ListedFile) -> "UpstreamFile":
        metadata = file.metadata_digests
        return cls(
            file.filename,
            str(file.name.version),
            file.url,
            dict(file.digests),
            None if file.tier == BASELINE else file.tier.name,
            file.size,
            file.uploaded_at,
            file.requires_python,
            None if metadata is None else dict(metadata),
            file.yanked,
            file.provenance,
        )


class Quarantine(Record, frozen=True):
    at: datetime
    reason: str = ""


class Listing(ProjectDocument, frozen=True):
    files: tuple[UpstreamFile, ...] = ()
    # PEP 792.
    status: str = ACTIVE
    status_reason: str = ""
    quarantine: Quarantine | None = field(default=None, name="quarantine!")
    # By file name, for those whose page states no time.
    first_seen: dict[str, datetime] = {}  # noqa: RUF012 - msgspec copies a default.
    # When a look at upstream last changed any of the above.
    changed_at: Annotated[datetime, Meta(tz=True)] | None = None
    # By file name, with METADATA_SUFFIX for metadata. A name keeps the bytes it first had.
    cached: dict[str, Blob] = {}  # noqa: RUF012
    # The tier that each cached wheel's marker states.
    marked: dict[str, str] = {}  # noqa: RUF012
    # The wheels whose marker proved to be above the tier that they had been listed with.
    understated: tuple[str, ...] = ()

    def validate(self) -> None:
        for blob in self.cached.values():
            blob.validate()
        if not self.marked.keys() >= set(self.understated):
            raise ValueError("an understated wheel has no tier")
        for version in {file.version for file in self.files}:
            Version(version)

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: blob for name, blob in self.cached.items() if not blob.evicted}

    @property
    def can_serve(self) -> bool:
        return bool(self.files or self.quarantine)

    def file(self, filename: str) -> UpstreamFile | None:
        return next((file for file in self.files if file.filename == filename), None)

    def statuses_of_absence(self, options: Options) -> tuple[int, ...]:
        """For a project that upstream once had, a 403 is more likely an expired password."""
        return (403, 404) if options.upstream_403_means_absent and not self.files else (404,)

    def arrival_of(self, file: UpstreamFile) -> datetime:
        time = file.uploaded_at or self.first_seen.get(file.filename) or datetime.now(UTC)
        return time if time.tzinfo else time.replace(tzinfo=UTC)

    def listed(self, project: str, file: UpstreamFile) -> ListedFile:
        content = self.cached.get(file.filename)
        metadata = self.cached.get(file.filename + METADATA_SUFFIX)
        promised = file.metadata_digests
        tier = tier_named(file.tier) if file.tier else BASELINE
        if marked := self.marked.get(file.filename):
            tier = highest([tier, tier_named(marked)])
        return ListedFile(
            listed_name(file.filename, project),
            tier,
            {"sha256": content.sha256} if content else file.digests,
            file.yanked,
            file.requires_python,
            content.size if content else file.size,
            file.uploaded_at,
            {"sha256": metadata.sha256} if metadata and promised is not None else promised,
            provenance=file.provenance,
            was_understated=file.filename in self.understated,
        )

    def refuse_if_understated(self, filename: str) -> None:
        """For a request by the wheel's first URL, which hosts of a lower tier were given."""
        if filename in self.understated:
            raise Forbidden(
                f"{filename} was listed for hosts that may not run it: its marker states the "
                f"tier {self.marked[filename]}. The pages now say so. Install or lock again"
            )

    def showing(self, page: Page) -> "Listing":
        now = datetime.now(UTC)
        if page.status == QUARANTINED:
            at = self.quarantine.at if self.quarantine else now
            quarantine: Quarantine | None = Quarantine(at, page.status_reason)
        else:
            # Removal is how a quarantine ends for malware, so only a page with files lifts one.
            quarantine = None if page.files else self.quarantine
        shown = replace(
            self,
            files=tuple(map(UpstreamFile.of, page.files)),
            status=page.status,
            status_reason=page.status_reason,
            quarantine=quarantine,
            # Files that come back after an empty page need not wait again.
            first_seen=self._first_seen(page, now) if page.files else self.first_seen,
        )
        if shown == self:
            return self
        # A replica's clock may lag, and `merging` goes by these times.
        after = (self.changed_at or LONG_AGO) + timedelta(microseconds=1)
        return replace(shown, changed_at=max(now, after))

    def merging(self, other: "Listing") -> "Listing":
        """The later of two stores' pages, with the blobs of this store."""
        ours, theirs = self.changed_at or LONG_AGO, other.changed_at or LONG_AGO
        later = self if ours > theirs else other
        if ours == theirs:  # Both come from format 1, which kept no time.
            later = replace(later, quarantine=other.quarantine or self.quarantine)
        marked = other.marked | self.marked
        understated = tuple(sorted({*self.understated, *other.understated}))
        return replace(
            later, sweeps=self.sweeps, cached=self.cached, marked=marked, understated=understated
        )

    def caching(self, name: str, blob: Blob, lost: Blob | None) -> "Listing":
        """A name keeps its blob, unless that is `lost`: damaged or evicted, with the same hash."""
        if name in self.cached and not (lost and self.cached[name].key == lost.key):
            return self
        return replace(self, cached=self.cached | {name: blob})

    def marking(self, project: str, file: UpstreamFile, tier: str) -> "Listing":
        """With the tier in a wheel's marker. The first reading stands, as the first bytes do."""
        if file.filename in self.marked:
            return self
        listed = self.listed(project, file).tier
        is_above = highest([listed, tier_named(tier)]) != listed
        understated = (*self.understated, file.filename) if is_above else self.understated
        return replace(self, marked=self.marked | {file.filename: tier}, understated=understated)

    def _first_seen(self, page: Page, now: datetime) -> dict[str, datetime]:
        before, times = {file.filename: file.digests for file in self.files}, {}
        for file in page.files:
            if not file.uploaded_at:
                name = file.filename
                # Other bytes under an old name are a new file, unless the old ones are here.
                is_new = before.get(name, file.digests) != file.digests and name not in self.cached
                times[name] = now if is_new else self.first_seen.get(name, now)
        return times


def upstream_repository(store: Store) -> Repository[Listing]:
    return Repository(store, Listing(), "upstream/")
