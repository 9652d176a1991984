"""Reads a file as views of the kernel's own cache: no copy, and the same pages for every reader."""

import mmap
from collections.abc import Iterator
from typing import IO

_WINDOW_BYTES = 2 * 1024**2
# Populating reads the disk in the caller's thread, so that the event loop never waits for it.
_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)


def mapped(file: IO[bytes], start: int, stop: int) -> Iterator[memoryview]:
    """For sockets alone: if Python itself touches a page that the disk fails to give, it dies."""
    for offset in range(start - start % _WINDOW_BYTES, stop, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, stop - offset)
        window = mmap.mmap(file.fileno(), length, _FLAGS, mmap.PROT_READ, offset=offset)
        yield memoryview(window)[max(start - offset, 0) :]
