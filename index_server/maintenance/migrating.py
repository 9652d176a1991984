"""Brings a store of format 1 to format 2, in which only upstream's listings differ.

Format 1 kept part of each listing apart, as notes. Its first release read no cached wheel's marker.
"""

import io
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace
from packaging.utils import NormalizedName

from index_server.errors import Damaged, Unavailable
from index_server.storage.documents import Documents, Record
from index_server.storage.interface import FORMAT_KEY, Store
from index_server.storage.opening import FORMAT, Format, stored_format
from index_server.storage.repository import Blob
from index_server.upstream.download import marked_tier
from index_server.upstream.listing import LONG_AGO, Listing, UpstreamFile, upstream_repository
from tierwheel.console import progress
from tierwheel.index.pages import ACTIVE

_NOTES_KEY = "upstream/notes/{}.json"


class _Notes(Record, frozen=True):
    status: str = ACTIVE
    status_reason: str = ""
    old_sdists: tuple[UpstreamFile, ...] = ()
    provenance: dict[str, str] = {}  # noqa: RUF012 - msgspec copies a default.
    first_seen: dict[str, datetime] = {}  # noqa: RUF012

    def validate(self) -> None:
        Listing(files=self.old_sdists).validate()


def migrate(store: Store) -> None:
    """Safe to stop, to repeat, and to run in several replicas that start together."""
    if stored_format(store) < FORMAT:
        progress(f"bringing {store} to format {FORMAT}, which earlier releases refuse")
        for name in upstream_repository(store).names():
            with suppress(Damaged):  # `store repair` migrates what it restores.
                migrate_listing(store, name)
                with suppress(Unavailable):  # Servers need no right to delete.
                    store.delete(_NOTES_KEY.format(name))
        Documents(store, Format(0)).update(FORMAT_KEY, lambda _: Format(FORMAT))


def migrate_listing(store: Store, name: NormalizedName) -> None:
    upstream_repository(store).update(name, partial(migrated, store, name))


def migrated(store: Store, name: NormalizedName, listing: Listing) -> Listing:
    """A listing of either format, as format 2 has it. The store is only read."""
    if listing.changed_at is None:
        listing = _with_notes(store, name, listing)
    marked = dict(listing.marked)
    for filename, blob in listing.blobs.items():
        if filename.endswith(".whl") and filename not in marked:
            with suppress(Damaged):  # It is read once it is fetched again, or repaired.
                marked[filename] = marked_tier(_StoredFile(store, blob))
    return replace(listing, marked=marked)


def _with_notes(store: Store, name: NormalizedName, listing: Listing) -> Listing:
    notes = Documents(store, _Notes(), disposable=True).read(_NOTES_KEY.format(name)).value
    files, cached = listing.files + notes.old_sdists, listing.cached
    first_seen = dict(notes.first_seen)
    undated = {file.filename for file in files if not file.uploaded_at}
    if before_notes := (undated & cached.keys()) - first_seen.keys():
        written = {key: e.modified for key, e in upstream_repository(store).stored(name).items()}
        for filename in before_notes:
            if cached[filename].key in written:
                first_seen[filename] = written[cached[filename].key]
    return replace(
        listing,
        files=tuple(replace(f, provenance=notes.provenance.get(f.filename, "")) for f in files),
        status=notes.status,
        status_reason=notes.status_reason,
        first_seen=first_seen,
        changed_at=LONG_AGO,
        # Where a marker was read, its tier was written over the page's.
        marked={f.filename: f.tier for f in files if f.tier and f.filename in cached},
    )


class _StoredFile(io.RawIOBase):
    """Reads only the parts that are asked for, since a wheel in S3 may have gigabytes."""

    def __init__(self, store: Store, blob: Blob) -> None:
        self._store, self._blob, self._at = store, blob, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = max(offset + (0, self._at, self._blob.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        start, stop = self._at, min(self._at + len(buffer), self._blob.size)
        content = b"".join(self._store.chunks(self._blob.key, start, stop) if start < stop else ())
        buffer[: len(content)] = content
        return self.seek(len(content), io.SEEK_CUR) - start
