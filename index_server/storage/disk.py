"""The server's own disk: what its failures mean."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from index_server.errors import DiskFull, Unavailable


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
