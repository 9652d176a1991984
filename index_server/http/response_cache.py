"""Keeps the answers for pages for half a second, ahead of every other layer.

A fleet that deploys asks for the same few pages with the same token, thousands of times a second.
"""

import asyncio
from collections.abc import Container, Hashable
from functools import partial
from time import monotonic

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server.access.callers import Caller
from index_server.cache import Cache, Flight
from index_server.http.headers import is_uv
from index_server.http.recorder import Recorder

# On top of FRESH_SECONDS, this is still within the two seconds that a change may take to show.
CACHE_SECONDS = 0.5
MAX_ANSWERS = 4096
# While one request renews an answer, its twins wait this long before they go the long way too.
RENEWAL_SECONDS = 0.25


class ResponseCache:
    """A route offers its answer by putting its two messages in the scope, as `cacheable`."""

    def __init__(self, app: ASGIApp, recorder: Recorder) -> None:
        self._app = app
        self._record = recorder.record
        self._answers: dict[Hashable, tuple[Message, Message, Caller]] = {}
        self._expires = 0.0
        self._expired: Container[Hashable] = ()
        self._renewals = Cache[Hashable, None]()

    def forget(self) -> None:
        """A request that is still running adds its answer to the old table, and so to none."""
        self._expired, self._answers, self._renewals = self._answers, {}, Cache()
        self._expires = monotonic() + CACHE_SECONDS

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "GET":
            return await self._app(scope, receive, send)
        started = monotonic()
        if started >= self._expires:
            self.forget()
        answers, header = self._answers, dict(scope["headers"]).get
        # All that an answer depends on.
        key = (
            scope["path"],
            header(b"authorization"),
            header(b"accept"),
            header(b"accept-encoding"),
            header(b"if-none-match"),
            is_uv(header(b"user-agent", b"")),
        )
        renewed: asyncio.Future[None] | None = None
        if key not in answers and key in self._expired:
            # The first to ask renews it in its own task, since a new task would cost it a turn.
            renewed = asyncio.Future()
            renewal = self._renewals.start(key, partial(Flight, renewed))
            if renewal.task is not renewed:
                await renewal.ends_within(renewal.started + RENEWAL_SECONDS - started)
        if answer := answers.get(key):
            start, body, scope["caller"] = answer
            scope["label"] = "simple"
            await send(start)
            await send(body)
            self._record(scope, start["status"], len(body["body"]), monotonic() - started)
            return None
        try:
            await self._app(scope, receive, send)
        finally:
            if renewed:
                renewed.set_result(None)
        if "cacheable" in scope and len(answers) < MAX_ANSWERS:
            answers[key] = (*scope["cacheable"], scope["caller"])
        return None
