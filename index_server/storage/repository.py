"""A document for each project, and the blobs that it names.

A blob is written first, under a new key, and exists for readers once the document names it.
"""

import hashlib
import re
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Set
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace
from packaging.utils import NormalizedName

from index_server.errors import Unavailable
from index_server.storage.documents import Documents, Record, Snapshot
from index_server.storage.interface import (
    ChangedBlob,
    Chunks,
    DamagedBlob,
    MissingBlob,
    Store,
    StoreEntry,
)
from index_server.storage.spool import Spool

METADATA_SUFFIX = ".metadata"

_BLOB_KEY = re.compile(r"(upstream/)?files/[a-z0-9-]+/[0-9a-f]{32}")
_SHA256 = re.compile(r"[0-9a-f]{64}")


class Blob(Record, frozen=True):
    key: str
    sha256: str
    size: int
    # gc has taken the bytes, which upstream can give again. The name keeps this hash.
    evicted: bool = msgspec.field(default=False, name="evicted!")

    def validate(self) -> None:
        # A repair writes to this key.
        if not (_BLOB_KEY.fullmatch(self.key) and _SHA256.fullmatch(self.sha256)) or self.size < 0:
            raise ValueError(f"no blob has the key {self.key!r} with that hash and size")

    def chunks_from(self, store: Store) -> Chunks:
        """Raises ChangedBlob in place of the last one, unless they all match the hash."""
        digest, size = hashlib.sha256(), 0
        with closing(store.chunks(self.key)) as chunks:
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                if size >= self.size:
                    if digest.hexdigest() != self.sha256 or size > self.size or any(chunks):
                        raise ChangedBlob(self.key)
                    yield chunk
                    return
                yield chunk
        if self.size or digest.hexdigest() != self.sha256:
            raise ChangedBlob(self.key)

    def check(self, store: Store) -> None:
        deque(self.chunks_from(store), maxlen=0)

    def is_whole(self, store: Store) -> bool:
        try:
            self.check(store)
        except DamagedBlob:
            return False
        return True


class ProjectDocument(Record, frozen=True):
    # How often gc has taken blobs of this project.
    sweeps: int = 0

    @property
    def blobs(self) -> dict[str, Blob]:
        """By the name that each is served under."""
        raise NotImplementedError

    def validate(self) -> None:
        for blob in self.blobs.values():
            blob.validate()


D = TypeVar("D", bound=ProjectDocument)


class Repository(Documents[D]):
    def __init__(self, store: Store, empty: D, prefix: str = "") -> None:
        super().__init__(store, empty, prefix + "projects/{}.json")
        self._prefix, self.blob_prefix = prefix, f"{prefix}files/"

    def within(self, store: Store) -> "Repository[D]":
        return Repository(store, self._empty.value, self._prefix)

    def names(self) -> list[NormalizedName]:
        pattern = re.compile(rf"{self._prefix}projects/([a-z0-9-]+)\.json")
        keys = (entry.key for entry in self.store.entries(f"{self._prefix}projects/"))
        return sorted(NormalizedName(found[1]) for found in map(pattern.fullmatch, keys) if found)

    def versions(self) -> dict[str, str] | None:
        """Those of the documents, by key, if one look at the store can tell them."""
        return self.store.versions(f"{self._prefix}projects/")

    def stored(self, project: NormalizedName) -> dict[str, StoreEntry]:
        """The project's blobs that are in the store, named or not, by key."""
        return {entry.key: entry for entry in self.store.entries(f"{self.blob_prefix}{project}/")}

    def put_chunks(self, project: NormalizedName, chunks: Iterable[bytes]) -> Blob:
        with Spool(self.store) as spool:
            spool.fill(chunks)
            return self.put(project, spool.path, spool.sha256)

    def put(self, project: NormalizedName, spooled: Path, sha256: str) -> Blob:
        key = f"{self.blob_prefix}{project}/{uuid.uuid4().hex}"
        blob = Blob(key, sha256, spooled.stat().st_size)
        self.store.put(key, spooled)
        return blob

    def restore(self, blob: Blob, chunks: Iterable[bytes]) -> bool:
        """False unless the chunks have the blob's hash. It keeps its key: no document changes."""
        with Spool(self.store) as spool:
            for chunk in chunks:
                if spool.size + len(chunk) > blob.size:
                    return False
                spool.write(chunk)
            if spool.sha256 != blob.sha256:
                return False
            self.store.put(blob.key, spool.path)
        return True

    def owner_of(self, key: str) -> NormalizedName | None:
        """None for a key that `put` cannot have made."""
        found = re.fullmatch(rf"{self.blob_prefix}([a-z0-9-]+)/[0-9a-f]{{32}}", key)
        return NormalizedName(found[1]) if found else None

    def commit(self, project: NormalizedName, seen: Snapshot[D], change: Callable[[D], D]) -> D:
        """An update that names new blobs. `seen` is the document as read before they were put."""

        def unless_swept(document: D) -> D:
            changed = change(document)
            if document.sweeps != seen.value.sweeps and changed != document:
                raise Unavailable("`store gc` swept this project during the write. Try again")
            return changed

        return self.update(project, unless_swept, seen)

    def unnamed(self, project: NormalizedName, keys: Set[str]) -> set[str]:
        """Those of `keys` that the project's document does not name."""
        document = self.read(project)
        if document.version is None:
            return set()  # If it was lost, these blobs are all that is left of the project.
        named = {blob.key for blob in document.value.blobs.values()}
        unnamed = set(keys) - named
        # A manifest from another store names other keys, so every blob would look unused.
        if unnamed and (absent := named - self.stored(project).keys()):
            raise MissingBlob(min(absent))
        return unnamed

    def release(self, project: NormalizedName, keys: Set[str]) -> set[str]:
        """Those of `keys` that are not named, and that no commit can name from now on."""
        self.update(project, lambda document: replace(document, sweeps=document.sweeps + 1))
        return self.unnamed(project, keys)
