"""A store in a folder: written aside, flushed, then renamed into place."""

import errno
import hashlib
import io
import os
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from cachetools import LRUCache

from index_server.errors import Unavailable
from index_server.storage.disk import Reserve, disk_errors, is_full, try_lock
from index_server.storage.interface import (
    CHUNK_BYTES,
    FORMAT_KEY,
    MAX_LISTED,
    ChangedBlob,
    Chunks,
    LostRace,
    MissingBlob,
    Store,
    StoreEntry,
    check_document_size,
)

SPOOL_PREFIX = "incoming/"
LOCK_PREFIX = "locks/"
LOCK_SECONDS = 10.0
_LOCK_FILES = 64
# A file that changed within one tick of its clock could change again, and keep its times.
_SETTLED_SECONDS = 2
# How disks, and file systems with checksums, report a file that has rotted.
_BAD_BLOCKS = (errno.EIO, errno.EBADMSG)
_PLACE = "the store's folder"


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.spool_folder: Path | None = self.root / SPOOL_PREFIX
        self._reserve = Reserve(self.root / LOCK_PREFIX / "reserve")
        self._versions: LRUCache[tuple[int, ...], str] = LRUCache(20_000)
        self._versions_lock = threading.Lock()

    def __str__(self) -> str:
        return str(self.root)

    def read(self, key: str) -> tuple[bytes, str] | None:
        with disk_errors(_PLACE):
            try:
                with io.FileIO(self.root / key) as file:
                    status = os.fstat(file.fileno())
                    check_document_size(key, status.st_size)
                    is_settled = time.time() - status.st_ctime > _SETTLED_SECONDS
                    content = file.readall()
            except FileNotFoundError:
                if key != FORMAT_KEY:
                    self._check_mounted()
                return None
        version = hashlib.sha256(content).hexdigest()
        if is_settled:
            with self._versions_lock:
                self._versions[_identity(status)] = version
        return content, version

    def version_of(self, key: str) -> str | None:
        return self._known_version(self.root / key) or super().version_of(key)

    def versions(self, prefix: str) -> dict[str, str] | None:
        with disk_errors(_PLACE), os.scandir(self.root / prefix) as listing:
            children = list(islice(listing, MAX_LISTED + 1))
        if len(children) > MAX_LISTED:
            return None
        known = {prefix + child.name: self._known_version(child) for child in children}
        return {key: version for key, version in known.items() if version}

    def swap(self, key: str, content: bytes, expected: str | None) -> str:
        with disk_errors(_PLACE):
            while True:
                try:
                    self._swap(key, content, expected)
                    break
                except OSError as error:
                    may_draw = is_full(error) and self._is_housekeeping(key, content, expected)
                    if not (may_draw and self._reserve.release(len(content))):
                        raise
        self._reserve.cover(len(content))
        return hashlib.sha256(content).hexdigest()

    def put(self, key: str, spooled: Path) -> None:
        with disk_errors(_PLACE):
            self._check_mounted()
            self._move_into_place(spooled, key)

    def chunks(self, key: str, start: int = 0, stop: int | None = None) -> Chunks:
        with disk_errors(_PLACE), self._open(key) as file:
            stop = os.fstat(file.fileno()).st_size if stop is None else stop
            for offset in range(start, stop, CHUNK_BYTES):
                length = min(CHUNK_BYTES, stop - offset)
                if len(chunk := os.pread(file.fileno(), length, offset)) < length:
                    raise ChangedBlob(key)
                yield chunk

    def entries(self, prefix: str) -> Iterator[StoreEntry]:
        with disk_errors(_PLACE):
            try:
                children = list(os.scandir(self.root / prefix))
            except FileNotFoundError:
                if prefix:
                    self._check_mounted()
                return
            for child in children:
                if child.name == "lost+found":
                    continue
                if child.is_dir():
                    yield from self.entries(f"{prefix}{child.name}/")
                    continue
                with suppress(FileNotFoundError):  # Moved or collected since the listing.
                    status = child.stat()
                    modified = datetime.fromtimestamp(status.st_mtime, UTC)
                    yield StoreEntry(prefix + child.name, status.st_size, modified)

    def delete(self, key: str) -> None:
        with disk_errors(_PLACE):
            (self.root / key).unlink(missing_ok=True)

    def check_writable(self) -> None:
        with disk_errors(_PLACE):
            self._check_mounted()
            if not os.access(self._folder(self.root / SPOOL_PREFIX), os.W_OK):
                raise PermissionError(errno.EACCES, "it is read-only")
            # A backup that was made with other tools has no reserve.
            sizes = (entry.size for entry in self.entries("projects/"))
            self._folder(self.root / LOCK_PREFIX)
            self._reserve.cover(max(sizes, default=0))

    def _known_version(self, file: Path | os.DirEntry[str]) -> str | None:
        try:
            identity = _identity(file.stat())
        except OSError:
            return None
        with self._versions_lock:
            return self._versions.get(identity)

    def _swap(self, key: str, content: bytes, expected: str | None) -> None:
        with self._locked(key):
            if super().version_of(key) != expected:
                raise LostRace(key)
            draft = self._folder(self.root / SPOOL_PREFIX) / uuid.uuid4().hex
            try:
                draft.write_bytes(content)
                self._move_into_place(draft, key)
            finally:
                draft.unlink(missing_ok=True)

    def _is_housekeeping(self, key: str, content: bytes, expected: str | None) -> bool:
        """Upstream's pages must not use up the reserve. gc adds only a few bytes to one."""
        if not key.startswith("upstream/"):
            return True
        if expected is None:
            return False
        before = (self.root / key).read_bytes()
        is_eviction = content.count(b'"evicted!"') > before.count(b'"evicted!"')
        return is_eviction or len(content) <= len(before) + 16

    @contextmanager
    def _open(self, key: str) -> Iterator[io.FileIO]:
        try:
            with io.FileIO(self.root / key) as file:
                yield file
        except FileNotFoundError:
            self._check_mounted()
            raise MissingBlob(key) from None
        except OSError as error:
            if error.errno not in _BAD_BLOCKS:
                raise
            self._check_mounted()
            raise ChangedBlob(key) from error

    def _check_mounted(self) -> None:
        """On a lost mount every key is absent, and hosted names would fall through to upstream."""
        if not (self.root / FORMAT_KEY).exists():
            raise Unavailable(f"{_PLACE} has lost its {FORMAT_KEY}. Check that it is mounted")

    @contextmanager
    def _locked(self, key: str) -> Iterator[None]:
        if key != FORMAT_KEY:
            self._check_mounted()
        name = str(zlib.crc32(key.encode()) % _LOCK_FILES)
        with (self._folder(self.root / LOCK_PREFIX) / name).open("a") as lock:
            deadline = time.monotonic() + LOCK_SECONDS
            while not try_lock(lock):
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"another process has held {LOCK_PREFIX}{name} in {_PLACE} for "
                        f"{LOCK_SECONDS:.0f} seconds. Try again; if it lasts, end that process"
                    )
                time.sleep(0.002)
            yield

    def _move_into_place(self, source: Path, key: str) -> None:
        folder = self._folder((self.root / key).parent)
        _flush(source)
        source.replace(self.root / key)
        _flush(folder)

    def _folder(self, folder: Path) -> Path:
        if not folder.is_dir():
            self._folder(folder.parent)
            folder.mkdir(exist_ok=True)
            _flush(folder.parent)
        return folder


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
