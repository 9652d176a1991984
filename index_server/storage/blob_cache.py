"""Keeps the blobs that were asked for lately close at hand. A blob never changes."""

import asyncio
import hashlib
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import IO

from cachetools import LRUCache

from index_server.storage.disk import mapped
from index_server.storage.interface import Store
from index_server.storage.repository import Blob

SMALL_BYTES = 1024**2
MEMORY_BYTES = 24 * 1024**2
_ENTRY_BYTES = 256
# Each copy on disk is an open file, and a process may have only so many.
_MAX_COPIES = 256


class BlobCache:
    """Small blobs stay in memory. Large ones of a remote store get a copy on this disk."""

    def __init__(self, store: Store, disk_bytes: int) -> None:
        self._store = store
        self._small: LRUCache[str, bytes] = LRUCache(
            MEMORY_BYTES, lambda content: _ENTRY_BYTES + len(content)
        )
        self._disk_bytes = 0 if store.spool_folder else disk_bytes
        # A copy has no name. It goes once the cache and its last reader drop it, or at a crash.
        self._copies: LRUCache[str, IO[bytes]] = LRUCache(
            self._disk_bytes, lambda copy: max(copy.tell(), disk_bytes // _MAX_COPIES)
        )
        self._copying: dict[str, int] = {}
        # Reentrant, since the collector may close an abandoned download at any moment.
        self._lock = threading.RLock()

    async def small(self, blob: Blob) -> bytes:
        if (content := self._small.get(blob.key)) is None:
            chunks = blob.chunks_from(self._store)
            content = self._small[blob.key] = await asyncio.to_thread(b"".join, chunks)
        return content

    def large(self, blob: Blob, part: range) -> Generator[bytes | memoryview, None, None]:
        """Each step blocks. Close it, or the blob may never get its copy."""
        with self._lock:
            copy = self._copies.get(blob.key)
            makes_copy = (
                copy is None
                and len(part) == blob.size
                and blob.key not in self._copying
                and blob.size + sum(list(self._copying.values())) <= self._disk_bytes
            )
            if makes_copy:
                self._copying[blob.key] = blob.size
        if copy is not None:
            yield from mapped(copy, part.start, part.stop)
        elif not makes_copy:
            yield from self._store.chunks_to_send(blob.key, part.start, part.stop)
        else:
            try:
                yield from self._copy_while_sending(blob)
            finally:
                with self._lock:
                    del self._copying[blob.key]

    def _copy_while_sending(self, blob: Blob) -> Iterator[bytes]:
        """A full disk costs the copy, and not the download."""
        copy, digest = None, hashlib.sha256()
        with suppress(OSError):
            copy = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        for chunk in self._store.chunks(blob.key):
            with suppress(OSError):
                if copy and copy.write(chunk) == len(chunk):
                    digest.update(chunk)
                    if copy.tell() == blob.size and digest.hexdigest() == blob.sha256:
                        with self._lock:
                            self._copies[blob.key] = copy
            yield chunk
