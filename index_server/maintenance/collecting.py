"""Removes blobs that nothing names: those of failed publishes, and of deleted files."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from packaging.utils import NormalizedName

from index_server.catalog.hosted import hosted_repository
from index_server.errors import Damaged
from index_server.storage.folder import SPOOL_PREFIX
from index_server.storage.interface import PROBE_PREFIX, Entry, MissingBlob, Store
from index_server.storage.repository import Repository
from index_server.upstream.listing import upstream_repository

DEFAULT_GRACE = timedelta(hours=24)


@dataclass
class Collection:
    removed: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def collect(store: Store, grace: timedelta = DEFAULT_GRACE, *, dry_run: bool = False) -> Collection:
    """A publish that takes longer than `grace` can fail by it, but no file is ever lost."""
    now, found = datetime.now(UTC), Collection()
    for repository in (hosted_repository(store), upstream_repository(store)):
        by_project = defaultdict(list)
        for entry in store.entries(repository.blob_prefix):
            if (name := repository.owner_of(entry.key)) and now - entry.modified >= grace:
                by_project[name].append(entry)
        for name, entries in by_project.items():
            try:
                found.removed += _sweep(repository, name, entries, dry_run)
            except Damaged as error:
                found.problems.append(str(error))
    for prefix in (SPOOL_PREFIX, PROBE_PREFIX):
        for entry in store.entries(prefix):
            # These belong to running writers until they are clearly stale, whatever the grace.
            if now - entry.modified >= max(grace, DEFAULT_GRACE):
                found.removed.append(entry)
                if not dry_run:
                    store.delete(entry.key)
    return found


def _sweep(
    repository: Repository[Any], name: NormalizedName, entries: list[Entry], dry_run: bool
) -> list[Entry]:
    document = repository.read(name)
    if document.version is None:
        return []  # If the manifest was lost, these blobs are all that is left of the project.
    unnamed = {entry.key for entry in entries} - document.value.blob_keys
    if unnamed:
        present = {
            entry.key for entry in repository.store.entries(f"{repository.blob_prefix}{name}/")
        }
        # A manifest from another store names other keys, and would make every blob look unused.
        if absent := document.value.blob_keys - present:
            raise MissingBlob(min(absent))
    if unnamed and not dry_run:
        unnamed = repository.release(name, unnamed)
        for key in unnamed:
            repository.store.delete(key)
    return [entry for entry in entries if entry.key in unnamed]
