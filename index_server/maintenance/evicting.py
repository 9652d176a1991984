"""Gives up the bytes of upstream's files that nobody uses. Their names keep their hashes."""

from datetime import UTC, datetime, time, timedelta

from msgspec.structs import replace
from packaging.utils import NormalizedName

from index_server.storage.interface import Entry, Store
from index_server.storage.repository import METADATA_SUFFIX
from index_server.upstream.listing import Listing, upstream_repository
from index_server.upstream.notes import Notebook
from index_server.upstream.usage import Usage


def unused(store: Store, name: NormalizedName, entries: list[Entry], age: timedelta) -> set[str]:
    """The keys, among a project's `entries`, of files that were not fetched or asked for lately."""
    listing = upstream_repository(store).read(name).value
    written = {entry.key: entry.modified for entry in entries}
    days, now = Usage(store).read(name), datetime.now(UTC)
    keys = set()
    # Of a file that upstream no longer lists, ours may be the last copy.
    for file in (*listing.files, *Notebook(store).read(name).value.old_sdists):
        names = (file.filename, file.filename + METADATA_SUFFIX)
        blobs = [listing.cached[each] for each in names if each in listing.cached]
        times = [written.get(blob.key, now) for blob in blobs if not blob.evicted]
        if day := days.get(file.filename):
            times.append(datetime.combine(day, time.max, UTC))
        if all(now - each >= age for each in times):
            keys |= {blob.key for blob in blobs if not blob.evicted}
    return keys


def evict(store: Store, name: NormalizedName, keys: set[str]) -> None:
    """The blobs are then unnamed, and are collected like any other."""

    def marked(listing: Listing) -> Listing:
        cached = listing.cached.items()
        gone = {each: replace(blob, evicted=True) for each, blob in cached if blob.key in keys}
        return replace(listing, cached=listing.cached | gone)

    upstream_repository(store).update(name, marked)
