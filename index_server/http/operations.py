"""The routes for operators."""

import asyncio

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from index_server.errors import Forbidden, Unavailable
from index_server.freshness import FreshCache
from index_server.http.journal import Journal
from index_server.storage.documents import Snapshot
from index_server.storage.interface import FORMAT_KEY, Store


class Operations:
    def __init__(self, store: Store, journal: Journal) -> None:
        self._journal = journal
        # Anyone may ask, so askers share one read a second.
        self._reachable = FreshCache[str, bool](
            lambda key, _: asyncio.to_thread(lambda: Snapshot(store.read(key) is not None))
        )

    async def health(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(self, request: Request) -> Response:
        if not (await self._reachable.get(FORMAT_KEY)).value:
            raise Unavailable(f"the store has lost its {FORMAT_KEY}. Check that it is in place")
        return PlainTextResponse("ready\n")

    async def metrics(self, request: Request) -> Response:
        if not request["caller"].sees_everything:
            raise Forbidden("metrics count every project. Use a token that is not limited to some")
        return Response(await self._journal.metrics(), media_type=CONTENT_TYPE_LATEST)
