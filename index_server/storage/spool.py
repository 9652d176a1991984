"""A file on its way into the store: on disk, never in memory, and hashed as it grows."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from index_server.storage.disk import disk_errors
from index_server.storage.interface import Store

_PLACE = "the index's folder for incoming files"


class Spool:
    def __init__(self, store: Store) -> None:
        self.size = 0
        self._hash = hashlib.sha256()
        with disk_errors(_PLACE):
            if store.spool_folder:
                store.spool_folder.mkdir(exist_ok=True)
                self.path = store.spool_folder / uuid.uuid4().hex
                self._file = self.path.open("xb")
            else:
                descriptor, name = tempfile.mkstemp(prefix="tierwheel-")
                self.path = Path(name)
                self._file = os.fdopen(descriptor, "wb")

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
