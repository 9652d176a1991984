"""Drops clients that keep the server waiting, which uvicorn does only between two requests."""

import asyncio
import logging
from time import monotonic
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 20.0
# For a client to send the next part of a body, or to take some of an answer.
STALL_SECONDS = 50.0
PART_BYTES = 16 * 1024
# Longer than load balancers keep theirs, so that they never reuse one that is being closed.
KEEP_ALIVE_SECONDS = 75
MAX_HEAD_BYTES = 64 * 1024
SWEEP_SECONDS = 1.0

_HEAD_TOO_LARGE = f"the URL and headers are above the limit of {MAX_HEAD_BYTES:,} bytes. Send less"

logger = logging.getLogger(__name__)


class Connections:
    """Those of one process. One timer serves them all, so that a request needs none."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: set[Connection] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._dropped = 0

    def protocol(self, **arguments: Any) -> "Connection":
        return Connection(self, **arguments)

    def add(self, connection: "Connection") -> None:
        if len(self._open) >= self._limit:
            self._make_room()
        self._open.add(connection)
        self._sweep = self._sweep or connection.loop.call_later(SWEEP_SECONDS, self._drop_overdue)

    def discard(self, connection: "Connection") -> None:
        self._open.discard(connection)

    def _make_room(self) -> None:
        """For many at once, since each time takes a look at all of them."""
        waiting = sorted(filter(Connection.awaits_client, self._open), key=lambda each: each.since)
        for connection in waiting[: self._limit // 8 + 1]:
            self._drop(connection)

    def _drop_overdue(self) -> None:
        self._sweep = asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._drop_overdue)
        now, count = monotonic(), len(self._open)
        between_requests = HEAD_SECONDS if count > self._limit // 2 else KEEP_ALIVE_SECONDS + 5
        for connection in list(self._open):
            if not connection.awaits_client():
                connection.since = now
            elif now - connection.since > (connection.patience or between_requests):
                self._drop(connection)
        if self._dropped:
            message = "dropped %d idle or stalled connections; %d are open, and %d may be"
            logger.warning(message, self._dropped, len(self._open), self._limit)
            self._dropped = 0

    def _drop(self, connection: "Connection") -> None:
        self._dropped += 1
        self._open.discard(connection)
        connection.transport.abort()  # `close` would wait for the client to read.


class Connection(HttpToolsProtocol):
    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._connections = connections
        # The client's last step, and how long the next may take. None between two requests.
        self.since = monotonic()
        self._patience: float | None = HEAD_SECONDS
        self._is_in_body = False
        self._head_bytes = self._body_bytes = self._unsent_bytes = 0

    @property
    def patience(self) -> float | None:
        return STALL_SECONDS if self._unsent_bytes else self._patience

    def awaits_client(self) -> bool:
        """False while it is the server that takes its time."""
        unsent, before = self.transport.get_write_buffer_size(), self._unsent_bytes
        self._unsent_bytes = unsent
        if unsent != before:
            self.since = monotonic()
        if unsent or not self.cycle or self.cycle.response_complete:
            return True
        is_held_up = self.flow.read_paused or self.cycle.waiting_for_100_continue
        return self._is_in_body and not is_held_up

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)  # Until the parser finds a head's end, or a body, in them.
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(_HEAD_TOO_LARGE)

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def resume_writing(self) -> None:
        self.since = monotonic()
        super().resume_writing()

    def on_message_begin(self) -> None:
        self._step(HEAD_SECONDS)
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # One read can bring a whole head that is several times the limit.
        lines = (len(name) + len(value) + len(": \r\n") for name, value in self.headers)
        if len(self.url) + sum(lines) > MAX_HEAD_BYTES:
            self.send_400_response(_HEAD_TOO_LARGE)
            raise ValueError(_HEAD_TOO_LARGE)  # This stops the parser.
        self._is_in_body, self._head_bytes, self._patience = True, 0, STALL_SECONDS
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes, self._body_bytes = 0, self._body_bytes + len(body)
        if self._body_bytes >= PART_BYTES:
            self._body_bytes, self.since = 0, monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._step(STALL_SECONDS if self._is_in_body or self.pipeline else None)
        super().on_response_complete()

    def _step(self, patience: float | None) -> None:
        self.since, self._patience = monotonic(), patience
