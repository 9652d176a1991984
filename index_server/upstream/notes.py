"""What else is known of an upstream project. None of it is needed to serve a file safely.

It lies apart from the listing, because the first release refuses a listing with a field that it
does not know, and an upgraded server writes these without anyone asking.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from packaging.utils import NormalizedName

from index_server.storage.documents import Documents, Record, Snapshot
from index_server.storage.interface import Store
from index_server.storage.repository import Blob
from index_server.upstream.listing import Listing, UpstreamFile, upstream_repository
from tierwheel.errors import InvalidDistribution
from tierwheel.index.pages import ACTIVE, Page
from tierwheel.wheels.name import FileName


class Notes(Record, frozen=True):
    # PEP 792.
    status: str = ACTIVE
    status_reason: str = ""
    # Those with names that no upload may have, such as .tar.bz2.
    old_sdists: tuple[UpstreamFile, ...] = ()
    # These two are by file name. A time is kept only where upstream states none.
    provenance: dict[str, str] = {}  # noqa: RUF012 - msgspec copies a default.
    first_seen: dict[str, datetime] = {}  # noqa: RUF012

    def validate(self) -> None:
        Listing(files=self.old_sdists).validate()

    def arrival_of(self, file: UpstreamFile) -> datetime:
        time = file.uploaded_at or self.first_seen.get(file.filename) or datetime.now(UTC)
        return time if time.tzinfo else time.replace(tzinfo=UTC)


def is_old_sdist(file: UpstreamFile, project: NormalizedName) -> bool:
    try:
        return (
            not file.filename.endswith(".whl") and FileName.parse(file.filename).project != project
        )
    except InvalidDistribution:
        return True


class Notebook:
    def __init__(self, store: Store) -> None:
        self._store = store
        # Damaged notes count as none, and the next look at upstream replaces them.
        self._documents = Documents(store, Notes(), disposable=True)

    def read(
        self, project: NormalizedName, known: Snapshot[Notes] | None = None
    ) -> Snapshot[Notes]:
        return self._documents.read(_key(project), known)

    def take(
        self, project: NormalizedName, page: Page, files: Sequence[UpstreamFile], before: Listing
    ) -> None:
        def change(old: Notes) -> Notes:
            return Notes(
                page.status,
                page.status_reason,
                tuple(file for file in files if is_old_sdist(file, project)),
                {file.filename: file.provenance for file in page.files if file.provenance},
                self._first_seen(project, files, before, old),
            )

        self._documents.update(_key(project), change)

    def copy_from(self, source: "Notebook", project: NormalizedName) -> None:
        theirs = source.read(project)
        self._documents.update(
            _key(project), lambda ours: theirs.value if ours == Notes() else ours, theirs.unknown
        )

    def _first_seen(
        self, project: NormalizedName, files: Sequence[UpstreamFile], before: Listing, old: Notes
    ) -> dict[str, datetime]:
        if not files:
            return old.first_seen  # If they come back, they need not wait again.
        now, undated = datetime.now(UTC), [file for file in files if not file.uploaded_at]
        digests = {file.filename: file.digests for file in (*before.files, *old.old_sdists)}
        times = dict(old.first_seen)
        if undated and before.cached and not times:
            times = self._cached_at(project, before.cached)
        for file in undated:
            # Other bytes under an old name are a new file, unless the old ones are here.
            is_changed = digests.get(file.filename, file.digests) != file.digests
            if is_changed and file.filename not in before.cached:
                times.pop(file.filename, None)
        return {file.filename: times.get(file.filename, now) for file in undated}

    def _cached_at(
        self, project: NormalizedName, cached: Mapping[str, Blob]
    ) -> dict[str, datetime]:
        """For files that a server fetched before it took notes."""
        prefix = f"{upstream_repository(self._store).blob_prefix}{project}/"
        written = {entry.key: entry.modified for entry in self._store.entries(prefix)}
        return {name: written[blob.key] for name, blob in cached.items() if blob.key in written}


def _key(project: NormalizedName) -> str:
    return f"upstream/notes/{project}.json"
