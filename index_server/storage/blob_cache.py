"""Reads blobs for downloads, and never gives all of one unless its bytes are right.

SHA-256 is slower than a network. So a large blob is held to its hash once, which gives a quick
checksum for each of its chunks, and every later read is held to those.
"""

import io
import os
import tempfile
import threading
from array import array
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from time import monotonic

from cachetools import LRUCache
from xxhash import xxh3_64_intdigest

from index_server.cache import ENTRY_BYTES, Cache, Flight
from index_server.lanes import CHECK, DOWNLOAD, within
from index_server.storage.interface import CHUNK_BYTES, ChangedBlob, Chunks, DamagedBlob, Store
from index_server.storage.repository import Blob

SMALL_BYTES = 1024**2
MEMORY_BYTES = 24 * 1024**2
# For a download's first chunk, and for each next one.
CHUNK_SECONDS = 10.0
# A whole download waits this long for a blob's first check, and then checks as it goes.
PATIENCE_SECONDS = 2.0

_PRESENT_SECONDS = 1
_FULL_SECONDS = 60
_MAX_BLOBS = 32_000
# Each copy on disk is an open file, and a process may have only so many.
_MAX_COPIES = 256


class _Copy:
    """A file with no name. It goes once the cache and its last reader drop it, or at a crash."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.is_damaged = False
        self.file: io.FileIO = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


class BlobCache:
    """Small blobs stay in memory. Large ones of a remote store get a copy on this disk."""

    def __init__(self, store: Store, disk_bytes: int) -> None:
        self._store = store
        self._small = Cache[str, bytes](MEMORY_BYTES, len)
        self._checksums = Cache[str, "array[int]"](_MAX_BLOBS * ENTRY_BYTES, lambda s: 8 * len(s))
        self._last_bytes = Cache[str, bytes](_MAX_BLOBS * ENTRY_BYTES)
        self._disk_bytes = 0 if store.spool_folder else disk_bytes
        self._copies: LRUCache[str, _Copy] = LRUCache(
            self._disk_bytes, lambda copy: max(copy.size, disk_bytes // _MAX_COPIES)
        )
        self._copying_bytes = 0
        self._full_until = 0.0
        # Found damaged. None of these is sent again before all of it has passed a check.
        self._suspects: LRUCache[str, bool] = LRUCache(_MAX_BLOBS)

    async def small(self, blob: Blob) -> bytes:
        return await self._small.get(blob.key, partial(self._read_whole, blob))

    async def large(self, blob: Blob, part: range) -> AsyncGenerator[bytes, None]:
        """Raises, in place of a chunk that is wrong. Close it, to free the store's connection."""
        is_whole = len(part) == blob.size
        if (copy := self._copies.get(blob.key)) and copy.is_damaged:
            del self._copies[blob.key]
        lacks_copy = is_whole and blob.key not in self._copies and self._has_room_for(blob)
        if lacks_copy or not self._checksums.peek(blob.key):
            await self._first_check(blob, may_go_ahead=is_whole, may_copy=True)
        if checksums := self._checksums.peek(blob.key):
            chunks = self._read(blob, part, checksums, self._copies.get(blob.key))
        else:
            chunks = blob.chunks_from(self._store)
        # A generator cannot be closed while a thread is in it.
        turn = threading.Lock()

        def step() -> bytes:
            with turn:
                return next(chunks, b"")

        try:
            with self._watching(blob):
                while chunk := await _in_time(step):
                    yield chunk
        finally:
            if turn.acquire(blocking=False):
                chunks.close()
                turn.release()

    async def look(self, blob: Blob) -> None:
        """For an answer with no body: raises if the blob is gone, cut, or known to be damaged."""
        if blob.key in self._suspects:
            await within(CHUNK_SECONDS, self.check(blob).result())
        elif blob.key not in self._copies and not self._small.peek(blob.key):
            last_byte = self._store.chunks(blob.key, max(blob.size - 1, 0), blob.size)
            read = partial(_in_time, partial(b"".join, last_byte))
            await self._last_bytes.get(blob.key, read, _PRESENT_SECONDS)

    async def look_closely(self, blob: Blob) -> None:
        """For a client that will read the store itself: this process checks each blob once."""
        if self._checksums.peek(blob.key):
            await self.look(blob)
        else:
            await self._first_check(blob, may_go_ahead=True, may_copy=False)

    def check(self, blob: Blob, *, may_copy: bool = False) -> "Flight[array[int]]":
        """Hold the store's bytes to the hash. Callers share one check, which outlasts them."""
        return self._checksums.start(blob.key, lambda: Flight(self._check(blob, may_copy)))

    async def _first_check(self, blob: Blob, *, may_go_ahead: bool, may_copy: bool) -> None:
        check = self.check(blob, may_copy=may_copy)
        may_go_ahead = may_go_ahead and blob.key not in self._suspects
        if not may_go_ahead or await check.ends_within(PATIENCE_SECONDS):
            await within(CHUNK_SECONDS, check.result())

    async def _read_whole(self, blob: Blob) -> bytes:
        with self._watching(blob):
            content = await _in_time(partial(b"".join, blob.chunks_from(self._store)))
        self._suspects.pop(blob.key, None)
        return content

    async def _check(self, blob: Blob, may_copy: bool) -> "array[int]":
        copied_bytes = blob.size if may_copy and self._has_room_for(blob) else 0
        self._copying_bytes += copied_bytes
        try:
            with self._watching(blob):
                checksums, copy = await CHECK.run(partial(self._read_all, blob, copied_bytes > 0))
        finally:
            self._copying_bytes -= copied_bytes
        self._suspects.pop(blob.key, None)
        if copy:
            self._copies[blob.key] = copy
        elif copied_bytes:
            self._full_until = monotonic() + _FULL_SECONDS
        return checksums

    def _has_room_for(self, blob: Blob) -> bool:
        return (
            blob.size + self._copying_bytes <= self._disk_bytes and monotonic() > self._full_until
        )

    @contextmanager
    def _watching(self, blob: Blob) -> Iterator[None]:
        try:
            yield
        except DamagedBlob:
            self._suspects[blob.key] = True
            self._checksums.forget(blob.key)
            raise

    def _read_all(self, blob: Blob, makes_copy: bool) -> "tuple[array[int], _Copy | None]":
        """A full disk costs the copy, and not the download."""
        checksums, copy = array("Q"), None
        with suppress(OSError):
            copy = _Copy(blob.size) if makes_copy else None
        for chunk in blob.chunks_from(self._store):
            checksums.append(xxh3_64_intdigest(chunk))
            try:
                if copy and copy.file.write(chunk) < len(chunk):
                    copy = None
            except OSError:
                copy = None
        return checksums, copy

    def _read(self, blob: Blob, part: range, checksums: "array[int]", kept: _Copy | None) -> Chunks:
        """From the copy for as long as that is right, and then from the store."""
        at = part.start - part.start % CHUNK_BYTES
        stop = min(part.stop + -part.stop % CHUNK_BYTES, blob.size)
        for copy in (kept, None) if kept else (None,):
            source = _chunks_of(copy, at, stop) if copy else self._store.chunks(blob.key, at, stop)
            with closing(source):
                for chunk in source:
                    if xxh3_64_intdigest(chunk) != checksums[at // CHUNK_BYTES]:
                        break
                    yield chunk[max(part.start - at, 0) : part.stop - at]
                    at += len(chunk)
            if at == stop:
                return
            if copy:
                copy.is_damaged = True
        raise ChangedBlob(blob.key)


def _chunks_of(copy: _Copy, start: int, stop: int) -> Chunks:
    with suppress(OSError):
        for offset in range(start, stop, CHUNK_BYTES):
            yield os.pread(copy.file.fileno(), CHUNK_BYTES, offset)


async def _in_time(read: Callable[[], bytes]) -> bytes:
    return await within(CHUNK_SECONDS, DOWNLOAD.run(read))
