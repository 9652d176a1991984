"""Gives up the bytes of upstream's files that nobody uses. Their names keep their hashes."""

from datetime import UTC, datetime, time, timedelta

from msgspec.structs import replace
from packaging.utils import NormalizedName

from index_server.errors import UpstreamFailed
from index_server.storage.interface import Store, StoreEntry
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.upstream.download import WantedFile
from index_server.upstream.listing import Listing, UpstreamFile, upstream_repository
from index_server.upstream.remote import Remote
from index_server.upstream.usage import Usage
from tierwheel.index.pages import QUARANTINED


def evictable(
    store: Store,
    name: NormalizedName,
    entries: list[StoreEntry],
    age: timedelta,
    remote: Remote | None,
) -> set[str]:
    """The keys, among a project's `entries`, of idle files that upstream can give again.

    Upstream itself is asked, since nobody refreshes the stored page of a project that is idle.
    """
    if not (idle := _idle(store, name, entries, age)):
        return set()
    if remote is None:
        raise UpstreamFailed(
            f"the idle files of {name} may be the last copies, and the store does not say where "
            "they came from. Pass the servers' --upstream"
        )
    page, keys = remote.page_of(name), set[str]()
    for file in map(UpstreamFile.of, () if page.status == QUARANTINED else page.files):
        blobs = idle.get(file.filename, {})
        if all(_is_offered(remote, file, each, blob) for each, blob in blobs.items()):
            keys |= {blob.key for blob in blobs.values()}
    return keys


def evict(store: Store, name: NormalizedName, keys: set[str]) -> None:
    """The blobs are then unnamed, and are collected like any other."""

    def marked(listing: Listing) -> Listing:
        cached = listing.cached.items()
        gone = {each: replace(blob, evicted=True) for each, blob in cached if blob.key in keys}
        return replace(listing, cached=listing.cached | gone)

    upstream_repository(store).update(name, marked)


def _idle(
    store: Store, name: NormalizedName, entries: list[StoreEntry], age: timedelta
) -> dict[str, dict[str, Blob]]:
    """The blobs, its own and its metadata's, of each file not fetched or asked for lately."""
    cached = upstream_repository(store).read(name).value.blobs
    written = {entry.key: entry.modified for entry in entries}
    days, now, idle = Usage(store).read(name), datetime.now(UTC), {}
    for filename in {each.removesuffix(METADATA_SUFFIX) for each in cached}:
        blobs = {n: cached[n] for n in (filename, filename + METADATA_SUFFIX) if n in cached}
        times = [written.get(blob.key, now) for blob in blobs.values()]
        if day := days.get(filename):
            times.append(datetime.combine(day, time.max, UTC))
        if now - max(times) >= age:
            idle[filename] = blobs
    return idle


def _is_offered(remote: Remote, file: UpstreamFile, name: str, blob: Blob) -> bool:
    """Its link must answer, and have our bytes: by the page's word, or else by their hash."""
    wanted = WantedFile.of(file, name, blob.size)
    if "sha256" not in wanted.digests:
        return remote.sha256_of(wanted.url, name) == blob.sha256
    if wanted.digests["sha256"] != blob.sha256:
        return False
    with remote.download(wanted.url, name) as (size, _):
        return size in (None, blob.size)
