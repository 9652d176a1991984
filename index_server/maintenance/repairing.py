"""Restores what `verify` finds. A blob only ever gets bytes that have its hash."""

import uuid
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from packaging.utils import NormalizedName

from index_server.catalog.hosted import hosted_repository
from index_server.errors import Conflict
from index_server.maintenance.migrating import migrate_listing
from index_server.maintenance.problems import Problems
from index_server.maintenance.sources import Backup, BlobSource, Lost, OwnFiles
from index_server.maintenance.verifying import damaged_blobs, survey, without_manifest
from index_server.storage.interface import DamagedDocument, LostRace, Store
from index_server.storage.opening import FORMAT, stored_format
from index_server.storage.repository import METADATA_SUFFIX, Repository
from index_server.storage.spool import Spool
from tierwheel.errors import TierwheelError

# What a roll-back replaces, and files that the backup never knew. gc leaves it alone.
SET_ASIDE_PREFIX = "damaged/"


@dataclass
class Repaired(Problems):
    restored: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)


class Repairer:
    def __init__(
        self, store: Store, sources: Sequence[BlobSource], *, roll_back: bool = False
    ) -> None:
        self._store, self._roll_back = store, roll_back
        self._sources = [OwnFiles(store), *sources]
        self._backups = [source.store for source in sources if isinstance(source, Backup)]
        self._repaired = Repaired()

    def repair(self) -> Repaired:
        hosted = hosted_repository(self._store)
        for name in without_manifest(hosted):
            # With no backup that knows it, this is a first publish that failed or is running.
            if any(backup.read(hosted.key(name)) for backup in self._backups):
                with self._repaired.noting_problems():
                    self._restore_document(hosted, name)
        survey(self._store, self._repaired, self._repair_project)
        return self._repaired

    def _repair_project(self, repository: Repository[Any], name: NormalizedName) -> None:
        try:
            blobs = repository.read(name).value.blobs
        except DamagedDocument:
            self._restore_document(repository, name)
            blobs = repository.read(name).value.blobs
        # A file comes before its metadata, which can be read from it.
        for filename in sorted(damaged_blobs(repository, name, blobs)):
            whole = blobs.get(filename.removesuffix(METADATA_SUFFIX))
            self._restore(repository, Lost(name, filename, blobs[filename], whole))
        if repository.blob_prefix.startswith("upstream/") and stored_format(self._store) == FORMAT:
            migrate_listing(self._store, name)  # The migration passed over what was damaged.

    def _restore(self, repository: Repository[Any], lost: Lost) -> None:
        failures = []
        for source in self._sources:
            try:
                if any(repository.restore(lost.blob, each) for each in source.candidates(lost)):
                    self._repaired.restored.append(f"{lost.name}, from {source}")
                    return
            except (TierwheelError, OSError) as error:
                failures.append(f" From {source}: {error}.")
        self._repaired.problems.append(
            f"{lost.name}: nothing had its sha256, {lost.blob.sha256}. Name a place that has the "
            f"file with --from or --upstream.{''.join(failures)}"
        )

    def _restore_document(self, repository: Repository[Any], name: NormalizedName) -> None:
        """The backup's document names blobs that are missing here, and so are restored next."""
        key = repository.key(name)
        for backup in self._backups if self._roll_back else ():
            with suppress(DamagedDocument):
                if found := backup.read(key):
                    blobs = repository.within(backup).read(name).value.blobs.values()
                    known = {blob.sha256 for blob in blobs}
                    # The rest may be of later releases, and gc would take them from now on.
                    for stored in repository.stored(name):
                        self._set_aside(stored, self._store.chunks(stored), unless=known)
                    self._replace(key, found[0])
                    self._repaired.restored.append(f"{key}, from {backup}")
                    return
        raise Conflict(
            f"{key} is damaged or lost. To take a backup's, and forget each publish, yank and "
            "deletion since, pass --roll-back and a store that has it with --from"
        )

    def _replace(self, key: str, content: bytes) -> None:
        if damaged := self._store.read(key):
            self._set_aside(f"{key}.{uuid.uuid4().hex}", [damaged[0]])
        try:
            self._store.swap(key, content, damaged[1] if damaged else None)
        except LostRace:
            raise Conflict(f"{key} changed during its repair. Run it again") from None

    def _set_aside(self, key: str, chunks: Iterable[bytes], unless: Container[str] = ()) -> None:
        with Spool(self._store) as spool:
            spool.fill(chunks)
            if spool.sha256 not in unless:
                self._store.put(SET_ASIDE_PREFIX + key, spool.path)
                self._repaired.set_aside.append(SET_ASIDE_PREFIX + key)
