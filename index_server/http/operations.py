"""The routes for operators."""

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from index_server.access.tokens import Tokens, TokenTable
from index_server.errors import Forbidden, Unavailable, Unreadable
from index_server.freshness import FreshReads
from index_server.http.metrics import Metrics
from index_server.storage.documents import Snapshot
from index_server.storage.interface import FORMAT_KEY, Store
from index_server.storage.opening import stored_format


class Operations:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._metrics = metrics
        # Anyone may ask, so askers share one check a second.
        self._tokens = FreshReads[None, TokenTable](lambda _, known: _check(store, known))

    async def health(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(self, request: Request) -> Response:
        await self._tokens.get(None)
        return PlainTextResponse("ready\n")

    async def metrics(self, request: Request) -> Response:
        if not request["caller"].sees_everything:
            raise Forbidden("metrics count every project. Use a token that is not limited to some")
        return Response(await self._metrics.render(), media_type=CONTENT_TYPE_LATEST)


def _check(store: Store, known: Snapshot[TokenTable] | None) -> Snapshot[TokenTable]:
    try:
        if not stored_format(store):
            raise Unavailable(f"the store has lost its {FORMAT_KEY}. Check that it is in place")
        return Tokens(store).read(known)
    except Unreadable as error:
        raise Unavailable(str(error)) from error
