"""The routes for operators."""

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from index_server.access.callers import Authenticator
from index_server.access.tokens import TOKENS_KEY
from index_server.errors import Damaged, Forbidden, Unavailable
from index_server.freshness import FreshReads
from index_server.http.recorder import Recorder
from index_server.storage.documents import Documents
from index_server.storage.interface import FORMAT_KEY, Store
from index_server.storage.opening import Format


class Operations:
    def __init__(self, store: Store, authenticator: Authenticator, recorder: Recorder) -> None:
        # Anyone may ask, so askers share one read a second.
        self._format = FreshReads(Documents(store, Format(0)).read)
        self._tokens, self._recorder = authenticator.tokens, recorder

    async def health(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(self, request: Request) -> Response:
        try:
            if not (await self._format.get(FORMAT_KEY)).version:
                raise Unavailable(f"the store has lost its {FORMAT_KEY}. Check that it is in place")
            await self._tokens.get(TOKENS_KEY)
        except Damaged as error:
            raise Unavailable(str(error)) from error
        return PlainTextResponse("ready\n")

    async def metrics(self, request: Request) -> Response:
        if not request["caller"].sees_everything:
            raise Forbidden("metrics count every project. Use a token that is not limited to some")
        return Response(await self._recorder.metrics(), media_type=CONTENT_TYPE_LATEST)
