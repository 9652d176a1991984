"""Merges one store into another, some releases at a time, so that a copy can stop and go on."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from msgspec.structs import replace
from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.access.tokens import Tokens
from index_server.access.trust import Trust
from index_server.catalog import changes
from index_server.catalog.distributions import identity
from index_server.catalog.hosted import hosted_repository
from index_server.catalog.manifest import HostedFile, Manifest
from index_server.errors import Conflict, NeedsUpgrade
from index_server.maintenance.batches import batches
from index_server.maintenance.outcome import Outcome
from index_server.storage.documents import Snapshot
from index_server.storage.encoding import UnknownFields
from index_server.storage.interface import Store
from index_server.storage.repository import Blob, Repository
from index_server.storage.spool import Spool
from index_server.upstream.listing import Listing, upstream_repository
from index_server.upstream.notes import Notebook
from tierwheel.console import progress


@dataclass
class Copied(Outcome):
    files: int = 0
    bytes: int = 0


class Copier:
    def __init__(self, source: Store, target: Store) -> None:
        self._source, self._target = source, target
        self._manifests = hosted_repository(target)
        self._listings = upstream_repository(target)
        self._copied = Copied()

    def copy(self) -> Copied:
        """What is damaged or in conflict is reported and skipped; the rest is still copied."""
        with self._copied.noting_problems():
            Tokens(self._target).merge(Tokens(self._source).read())
        with self._copied.noting_problems():
            Trust(self._target).merge(Trust(self._source).read())
        manifests, listings = hosted_repository(self._source), upstream_repository(self._source)
        for name in manifests.names():
            problems = len(self._copied.problems)
            with self._copied.noting_problems():
                self._copy_hosted(name, manifests.read(name))
            if len(self._copied.problems) > problems:
                with self._copied.noting_problems():
                    self._manifests.update(name, _closed_to_upstream)
        for name in listings.names():
            with self._copied.noting_problems():
                self._copy_upstream(name, listings.read(name))
                Notebook(self._target).copy_from(Notebook(self._source), name)
        return self._copied

    def _copy_hosted(self, name: NormalizedName, document: Snapshot[Manifest]) -> None:
        source = document.value
        # Yanks and deletions go first: they need no bytes, and must not wait for any.
        target = self._manifests.update(name, lambda manifest: changes.merge(manifest, source, []))
        known = _hashes(target)
        releases = defaultdict(list)
        for file in source.files:
            if known.get(identity(file.filename)) != file.content.sha256:
                releases[Version(file.version)].append(file)
        for batch in batches(releases.values(), lambda file: file.content.size, growing=True):
            self._copy_releases(name, source, batch)
        # What is said of the source's file does not hold for other bytes of that name.
        clashes = {f.filename for f in chain(*releases.values()) if identity(f.filename) in known}
        unknown = {path: each for path, each in document.unknown.items() if not clashes & {*path}}
        _copy_unknown(self._manifests, name, unknown)

    def _copy_releases(
        self, name: NormalizedName, source: Manifest, releases: list[list[HostedFile]]
    ) -> None:
        seen = self._manifests.read(name)
        known, moved = _hashes(seen.value), list[HostedFile]()
        for files in releases:
            with self._copied.noting_problems():
                moved += [self._copy_file(name, file) for file in _lacking(known, files)]
        self._manifests.commit(
            name, seen, lambda old: changes.merge(old, source, _lacking(_hashes(old), moved))
        )

    def _copy_file(self, name: NormalizedName, file: HostedFile) -> HostedFile:
        if file.deleted:
            return file
        metadata = self._copy_blob(self._manifests, name, file.metadata)
        content = self._copy_blob(self._manifests, name, file.content)
        self._count(file.filename, content)
        return replace(file, content=content, metadata=metadata)

    def _copy_upstream(self, name: NormalizedName, document: Snapshot[Listing]) -> None:
        source = document.value
        target = self._listings.update(
            name,
            lambda ours: replace(
                ours,
                files=ours.files or source.files,
                # One that has ended is lifted at the next look at upstream.
                quarantine=ours.quarantine or source.quarantine,
            ),
        )
        lacking = ([item] for item in source.cached.items() if item[0] not in target.cached)
        for batch in batches(lacking, lambda item: item[1].size, growing=True):
            self._copy_cached(name, dict(chain(*batch)))
        _copy_unknown(self._listings, name, document.unknown)

    def _copy_cached(self, name: NormalizedName, blobs: dict[str, Blob]) -> None:
        seen = self._listings.read(name)
        # An evicted name has no bytes, but keeps its hash.
        moved = {filename: blob for filename, blob in blobs.items() if blob.evicted}
        for filename in sorted(blobs.keys() - moved.keys()):
            with self._copied.noting_problems():
                moved[filename] = self._copy_blob(self._listings, name, blobs[filename])
                self._count(filename, moved[filename])
        self._listings.commit(name, seen, lambda old: replace(old, cached=moved | old.cached))

    def _copy_blob(self, repository: Repository[Any], name: NormalizedName, blob: Blob) -> Blob:
        with Spool(self._target) as spool:
            spool.fill(blob.chunks_from(self._source))
            return repository.put(name, spool.path, spool.sha256)

    def _count(self, filename: str, blob: Blob) -> None:
        progress(f"copied {filename}")
        self._copied.files += 1
        self._copied.bytes += blob.size


def _copy_unknown(target: Repository[Any], name: NormalizedName, unknown: UnknownFields) -> None:
    if unknown:
        target.update(name, lambda document: document, unknown)
    if f"{target.blob_prefix}{name}/" in str([*unknown.values()]):
        raise NeedsUpgrade(name, "a field whose blob could not be copied")


def _hashes(manifest: Manifest) -> dict[Hashable, str]:
    return {identity(file.filename): file.content.sha256 for file in manifest.files}


def _closed_to_upstream(manifest: Manifest) -> Manifest:
    """A hosted name stays ours in the copy, even if none of its files could be copied."""
    is_open = manifest.overlay is None and not manifest.files
    return replace(manifest, overlay=False) if is_open else manifest


def _lacking(known: dict[Hashable, str], files: list[HostedFile]) -> list[HostedFile]:
    for file in files:
        if known.get(identity(file.filename), file.content.sha256) != file.content.sha256:
            raise Conflict(
                f"{file.filename} has other bytes in the target, which keeps its own release. "
                "Publish the source's under a new version"
            )
    return [file for file in files if identity(file.filename) not in known]
