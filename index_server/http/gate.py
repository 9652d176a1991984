"""The layer that every request passes: who asks, what a failure becomes, and its record."""

import logging
from collections.abc import Awaitable, Sequence
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server.access.callers import Authenticator
from index_server.errors import Forbidden, ServerError, Unauthorized, Unavailable
from index_server.http.access_log import AccessLog
from index_server.http.metrics import Metrics
from tierwheel.console import printable
from tierwheel.errors import TierwheelError

# Each is told of every request.
Recorders = Sequence[AccessLog | Metrics]

OPEN_PATHS = ("/healthz", "/readyz")
_CLIENT_LEFT = 499

logger = logging.getLogger(__name__)


class Gate:
    """Private by default: a route is reached only after its caller is known to be a reader.

    Adds `caller` and `header_map` to the scope. A route sets `label`, its name in the metrics.
    """

    def __init__(
        self, app: ASGIApp, authenticator: Authenticator, recorders: Recorders, prefix: str
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._recorders = recorders
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, sent = perf_counter(), 0, 0
        scope["label"], scope["caller"] = "other", None

        def counting_send(message: Message) -> Awaitable[None]:
            nonlocal status, sent
            if "status" in message:
                status = message["status"]
            else:
                sent += len(message["body"])
            return send(message)

        try:
            app = await self._admit(scope)
            await app(scope, receive, counting_send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except TierwheelError as error:
            failure = _explain(error)
            if failure.status_code >= 500:
                logger.error("%s", error)
            # Once a body has begun, all that is left is to end the connection short of its length.
            if not status:
                await failure(scope, receive, counting_send)
        finally:
            sent = 0 if scope["method"] == "HEAD" else sent
            for recorder in self._recorders:
                recorder.record(scope, status or 500, sent, perf_counter() - started)
        return None

    async def _admit(self, scope: Scope) -> ASGIApp:
        if self._prefix:
            if scope["path"] == self._prefix:
                return RedirectResponse(f"./{self._prefix.rpartition('/')[2]}/", status_code=301)
            if scope["path"].startswith(f"{self._prefix}/"):
                scope["path"] = scope["path"].removeprefix(self._prefix)
        headers = scope["header_map"] = dict(scope["headers"])
        if scope["path"] not in OPEN_PATHS:
            scope["caller"] = await self._authenticator.identify(headers.get(b"authorization"))
        if b"origin" in headers and scope["method"] not in ("GET", "HEAD"):
            # A browser repeats a saved password on a form that any other site submits.
            raise Forbidden("a web page may not change this index. Use the tierwheel command")
        return self._app


def _explain(error: TierwheelError) -> Response:
    headers = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
    if isinstance(error, Unauthorized):
        headers["www-authenticate"] = 'Basic realm="Tierwheel"'
    if isinstance(error, Unavailable):
        headers["retry-after"] = "1"
    status = error.status if isinstance(error, ServerError) else 400
    return PlainTextResponse(printable(" ".join(str(error).split())) + "\n", status, headers)
