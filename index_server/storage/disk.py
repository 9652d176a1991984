"""The server's own disk: what its failures mean, and the room that is kept for a full one."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from index_server.errors import DiskFull, Unavailable

SPARE_BYTES = 1024**2
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BLOCK_BYTES = 64 * 1024


@contextmanager
def disk_errors(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_full(error):
            raise DiskFull(f"there is no room left in {place}. Free some, and try again") from error
        raise Unavailable(
            f"{place} cannot be used ({error.strerror}). Check its disk and its permissions"
        ) from error


def is_full(error: OSError) -> bool:
    return error.errno in _FULL


def try_lock(file: IO[Any]) -> bool:
    """The kernel drops the lock when the file is closed, or its process killed."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Reserve:
    """A file that only holds room. Freeing a disk takes a write, such as that of a deletion."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def cover(self, document_bytes: int) -> None:
        """Grow, as far as the disk allows, until a document of this size can be written."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            if (lacking := SPARE_BYTES + document_bytes - file.tell()) > 0:
                for _ in range(0, lacking, _BLOCK_BYTES):
                    file.write(os.urandom(_BLOCK_BYTES))  # Some file systems compress.

    def release(self, size: int) -> bool:
        """No more than is needed, since whatever filled the disk may still be writing."""
        try:
            if (left := self._path.stat().st_size - size - _BLOCK_BYTES) > 0:
                os.truncate(self._path, left)
            else:
                self._path.unlink()
        except OSError:
            return False
        return True
