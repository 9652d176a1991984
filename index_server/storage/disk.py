"""The server's own disk: what its failures mean, and how its files reach a socket."""

import errno
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from index_server.errors import DiskFull, Unavailable

_WINDOW_BYTES = 2 * 1024**2
# Populating reads the disk in the caller's thread, so that the event loop never waits for it.
_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


@contextmanager
def disk_errors(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DiskFull(f"there is no room left in {place}. Free some, and try again") from error
        raise Unavailable(
            f"{place} cannot be used ({error.strerror}). Check its disk and its permissions"
        ) from error


def mapped(file: IO[bytes], start: int, stop: int) -> Iterator[memoryview]:
    """Views of the kernel's own cache: no copy, and the same pages for every reader.

    For sockets alone: if Python itself touches a page that the disk fails to give, it dies.
    """
    for offset in range(start - start % _WINDOW_BYTES, stop, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, stop - offset)
        window = mmap.mmap(file.fileno(), length, _FLAGS, mmap.PROT_READ, offset=offset)
        yield memoryview(window)[max(start - offset, 0) :]
