"""Gives up on an answer that trickles.

A socket's timeout starts anew with each byte, so a byte now and then would hold a caller for
ever. urllib3 has no deadline for a whole answer, and reads its headers out of our reach.
"""

import http.client
import io
import math
import socket
from contextvars import ContextVar
from time import monotonic
from typing import Any

from tierwheel.http.pure_urllib3 import urllib3

# An answer that falls a whole timeout behind this pace has timed out.
MIN_BYTES_PER_SECOND = 1024

# By `monotonic`, for the request that this thread is making.
ends_at: ContextVar[float] = ContextVar("ends_at", default=math.inf)


class _PacedReader(io.RawIOBase):
    def __init__(self, source: Any, connection: socket.socket) -> None:
        self._source, self._connection, self._ends_at = source, connection, ends_at.get()
        self._credit = self._timeout = connection.gettimeout() or math.inf

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        started = monotonic()
        if (seconds := min(self._credit, self._ends_at - started)) <= 0:
            raise TimeoutError("timed out")
        self._connection.settimeout(seconds if seconds < math.inf else None)
        count: int = self._source.readinto(buffer)
        earned = count / MIN_BYTES_PER_SECOND - (monotonic() - started)
        self._credit = min(self._credit + earned, self._timeout)
        return count

    def close(self) -> None:
        self._source.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, connection: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(connection, *arguments, **options)
        self.fp = io.BufferedReader(_PacedReader(self.fp.detach(), connection))


class _Connection(urllib3.connection.HTTPConnection):
    response_class = _Response


class _SecureConnection(urllib3.connection.HTTPSConnection):
    response_class = _Response


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


POOLS = {"http": _Pool, "https": _SecurePool}
