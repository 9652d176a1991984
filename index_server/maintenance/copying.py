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
from index_server.errors import Conflict
from index_server.maintenance.batches import batches
from index_server.maintenance.migrating import migrate, migrated
from index_server.maintenance.problems import Problems
from index_server.storage.interface import Store
from index_server.storage.repository import Blob, Repository
from index_server.upstream.listing import Listing, upstream_repository
from tierwheel.console import progress


@dataclass
class Copied(Problems):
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
        migrate(self._target)
        with self._copied.noting_problems():
            Tokens(self._target).merge(Tokens(self._source).read())
        with self._copied.noting_problems():
            Trust(self._target).merge(Trust(self._source).read())
        manifests, listings = hosted_repository(self._source), upstream_repository(self._source)
        for name in manifests.names():
            problems = len(self._copied.problems)
            with self._copied.noting_problems():
                self._copy_hosted(name, manifests.read(name).value)
            if len(self._copied.problems) > problems:
                with self._copied.noting_problems():
                    self._manifests.update(name, _closed_to_upstream)
        for name in listings.names():
            with self._copied.noting_problems():
                self._copy_upstream(name, migrated(self._source, name, listings.read(name).value))
        return self._copied

    def _copy_hosted(self, name: NormalizedName, source: Manifest) -> None:
        # Yanks and deletions go first: they need no bytes, and must not wait for any.
        target = self._manifests.update(name, lambda manifest: _merged(manifest, source, []))
        self._mend(self._manifests, name, target.blobs, source.blobs)
        known = _hashes(target)
        releases = defaultdict(list)
        for file in source.files:
            if known.get(identity(file.filename)) != file.content.sha256:
                releases[Version(file.version)].append(file)
        for batch in batches(releases.values(), lambda file: file.content.size, growing=True):
            self._copy_releases(name, source, batch)

    def _copy_releases(
        self, name: NormalizedName, source: Manifest, releases: list[list[HostedFile]]
    ) -> None:
        seen = self._manifests.read(name)
        known, moved = _hashes(seen.value), list[HostedFile]()
        for files in releases:
            with self._copied.noting_problems():
                moved += [self._copy_file(name, file) for file in _lacking(known, files)]
        self._manifests.commit(
            name, seen, lambda old: _merged(old, source, _lacking(_hashes(old), moved))
        )

    def _copy_file(self, name: NormalizedName, file: HostedFile) -> HostedFile:
        if file.deleted:
            return file
        metadata = self._manifests.put_chunks(name, file.metadata.chunks_from(self._source))
        content = self._manifests.put_chunks(name, file.content.chunks_from(self._source))
        self._count(file.filename, content)
        return replace(file, content=content, metadata=metadata)

    def _copy_upstream(self, name: NormalizedName, source: Listing) -> None:
        target = self._listings.update(name, lambda ours: ours.merging(source))
        self._mend(self._listings, name, target.blobs, source.blobs)
        lacking = []
        for filename, blob in source.cached.items():
            with self._copied.noting_problems():
                if _lacks(target, filename, blob):
                    lacking.append([(filename, blob)])
        for batch in batches(lacking, lambda item: item[1].size, growing=True):
            self._copy_cached(name, dict(chain(*batch)))

    def _copy_cached(self, name: NormalizedName, blobs: dict[str, Blob]) -> None:
        seen = self._listings.read(name)
        # An evicted name has no bytes, but keeps its hash.
        moved = {filename: blob for filename, blob in blobs.items() if blob.evicted}
        for filename in sorted(blobs.keys() - moved.keys()):
            with self._copied.noting_problems():
                chunks = blobs[filename].chunks_from(self._source)
                moved[filename] = self._listings.put_chunks(name, chunks)
                self._count(filename, moved[filename])

        def keep(old: Listing) -> Listing:
            new = {each: blob for each, blob in moved.items() if _lacks(old, each, blob)}
            return replace(old, cached=old.cached | new)

        self._listings.commit(name, seen, keep)

    def _mend(
        self,
        repository: Repository[Any],
        name: NormalizedName,
        ours: dict[str, Blob],
        theirs: dict[str, Blob],
    ) -> None:
        """Copies again what the target has lost, or holds cut short."""
        stored = repository.stored(name) if ours else {}
        for filename, blob in ours.items():
            is_there = blob.key in stored and stored[blob.key].size == blob.size
            if not is_there and filename in theirs:
                with self._copied.noting_problems():
                    if repository.restore(blob, theirs[filename].chunks_from(self._source)):
                        self._count(filename, blob)

    def _count(self, filename: str, blob: Blob) -> None:
        progress(f"copied {filename}")
        self._copied.files += 1
        self._copied.bytes += blob.size


def _lacks(listing: Listing, filename: str, blob: Blob) -> bool:
    if (ours := listing.cached.get(filename)) and ours.sha256 != blob.sha256:
        raise Conflict(f"upstream's {filename} has other bytes in the target, which keeps its own")
    return not ours or (ours.evicted and not blob.evicted)


def _merged(manifest: Manifest, source: Manifest, new_files: list[HostedFile]) -> Manifest:
    merged = changes.merge(manifest, source, new_files)
    # Files come a release at a time, and keep the source's order.
    places = {file.filename: place for place, file in enumerate(source.files)}
    files = sorted(merged.files, key=lambda file: places.get(file.filename, len(places)))
    return replace(merged, files=tuple(files))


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
