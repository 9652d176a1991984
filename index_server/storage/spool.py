"""A file on its way into the store: on disk, never in memory, and hashed as it grows."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from index_server.storage.disk import disk_errors, try_lock
from index_server.storage.interface import CHUNK_BYTES, Chunks, Store

_PLACE = "the index's folder for incoming files"
# The owner of such a file holds its lock.
_PREFIX = "tierwheel-spool-"


class Spool:
    def __init__(self, store: Store) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        with disk_errors(_PLACE):
            folder = _folder_of(store)
            folder.mkdir(exist_ok=True)
            # In a store it becomes a blob. Elsewhere it is nobody else's to read.
            opener = partial(os.open, mode=0o666 if store.spool_folder else 0o600)
            while True:
                self.path = folder / f"{_PREFIX}{uuid.uuid4().hex}"
                self._file = open(self.path, "xb", opener=opener)  # noqa: SIM115
                if try_lock(self._file) and self.path.exists():
                    break
                self._file.close()  # `remove_abandoned` came between the two steps.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.path.unlink(missing_ok=True)
        # Closing the raw file drops what a full disk left in the buffer.
        self._file.raw.close()

    @property
    def sha256(self) -> str:
        return self._hash.hexdigest()

    def write(self, chunk: bytes) -> None:
        with disk_errors(_PLACE):
            self._file.write(chunk)
            self._file.flush()
        self._hash.update(chunk)
        self.size += len(chunk)

    def fill(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self.write(chunk)

    def matches(self, algorithm: str, digest: str) -> bool:
        """`algorithm` is one of hashlib's, or `blake2_256` as uploaders name it."""
        if algorithm == "sha256":
            return self.sha256 == digest.lower()
        hashed = (
            hashlib.blake2b(digest_size=32)
            if algorithm == "blake2_256"
            else hashlib.new(algorithm, usedforsecurity=False)
        )
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashed).hexdigest() == digest.lower()


def chunks_of_file(path: Path) -> Chunks:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def remove_abandoned(store: Store) -> None:
    """The spools of processes that were killed."""
    with suppress(OSError):
        for path in _folder_of(store).glob(f"{_PREFIX}*"):
            # Anyone may leave a pipe in the temporary folder, and opening one would wait.
            flags = os.O_RDONLY | os.O_NONBLOCK
            with suppress(OSError), os.fdopen(os.open(path, flags), "rb") as file:
                if try_lock(file):
                    path.unlink()


def _folder_of(store: Store) -> Path:
    return store.spool_folder or Path(tempfile.gettempdir())
