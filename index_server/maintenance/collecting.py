"""Removes blobs that nothing names: those of failed publishes, and of deleted files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.evicting import evict, evictable
from index_server.maintenance.problems import Problems
from index_server.storage.folder import SPOOL_PREFIX
from index_server.storage.interface import PROBE_PREFIX, Store, StoreEntry
from index_server.upstream.listing import upstream_repository
from index_server.upstream.remote import Remote
from index_server.upstream.usage import origin_of

DEFAULT_GRACE = timedelta(hours=24)


@dataclass
class Collection(Problems):
    removed: list[StoreEntry] = field(default_factory=list)


def collect(
    store: Store,
    grace: timedelta = DEFAULT_GRACE,
    *,
    upstream_unused: timedelta | None = None,
    upstream_url: str | None = None,
    dry_run: bool = False,
) -> Collection:
    """A publish that takes longer than `grace` can fail by it, but no file is ever lost."""
    now, found = datetime.now(UTC), Collection()

    def remove(entries: Iterable[StoreEntry]) -> None:
        for entry in entries:
            if not dry_run:
                store.delete(entry.key)
            found.removed.append(entry)

    upstream, remote = upstream_repository(store), None
    if upstream_unused is not None and (url := upstream_url or origin_of(store)):
        remote = Remote(url)
    for repository in (hosted_repository(store), upstream):
        by_project = defaultdict(list)
        for entry in store.entries(repository.blob_prefix):
            if (name := repository.owner_of(entry.key)) and now - entry.modified >= grace:
                by_project[name].append(entry)
        for name, entries in by_project.items():
            with found.noting_problems():
                unnamed = repository.unnamed(name, {entry.key for entry in entries})
                if repository is upstream and upstream_unused is not None:
                    with found.noting_problems():
                        idle = evictable(store, name, entries, upstream_unused, remote)
                        if idle and not dry_run:
                            evict(store, name, idle)
                        unnamed |= idle
                if unnamed and not dry_run:
                    unnamed = repository.release(name, unnamed)
                remove(entry for entry in entries if entry.key in unnamed)
    # These belong to running writers until they are clearly stale, whatever the grace.
    scratch = (*store.entries(SPOOL_PREFIX), *store.entries(PROBE_PREFIX))
    remove(entry for entry in scratch if now - entry.modified >= max(grace, DEFAULT_GRACE))
    return found
