"""The layer that every request passes: who asks, what a failure becomes, and its record."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import perf_counter

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server.access.callers import Authenticator
from index_server.errors import Forbidden, ServerError
from index_server.http.recorder import Recorder
from tierwheel.console import printable
from tierwheel.errors import TierwheelError

# Takes a status and a message. It blocks.
ErrorPage = Callable[[Request, int, str], Response]

OPEN_PATHS = ("/healthz", "/readyz", "/_/oidc/audience", "/_/oidc/mint-token", "/_/oidc/burn-token")
_CLIENT_LEFT = 499

logger = logging.getLogger(__name__)


class Gate:
    """Private by default: a route is reached only after its caller is known to be a reader.

    Adds `caller`, `header_map` and the `prefix` that it took off the path to the scope.
    A route sets `label`, its name in the metrics.
    """

    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        recorder: Recorder,
        prefix: str,
        error_page: ErrorPage,
    ) -> None:
        self._app = app
        self._authenticator = authenticator
        self._record = recorder.record
        self._prefix = prefix
        self._error_page = error_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, sent = perf_counter(), 0, 0
        scope["label"], scope["caller"], scope["prefix"] = "other", None, ""
        # With an app in the scope, the router raises its 404 and 405 and leaves the answer to us.
        scope["app"] = self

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
        except Exception as error:
            # Once a body has begun, all that is left is to end the connection short of its length.
            if not status:
                failure = await self._explain(error, scope)
                await failure(scope, receive, counting_send)
            if not isinstance(error, TierwheelError | HTTPException):
                raise
            if isinstance(error, ServerError) and error.status >= 500:
                logger.error("%s", error)
        finally:
            sent = 0 if scope["method"] == "HEAD" else sent
            self._record(scope, status or 500, sent, perf_counter() - started)
        return None

    async def _admit(self, scope: Scope) -> ASGIApp:
        if self._prefix:
            if scope["path"] == self._prefix:
                return RedirectResponse(f"./{self._prefix.rpartition('/')[2]}/", status_code=301)
            if scope["path"].startswith(f"{self._prefix}/"):
                scope["path"] = scope["path"].removeprefix(self._prefix)
                scope["prefix"] = self._prefix
        headers = scope["header_map"] = dict(scope["headers"])
        if scope["path"] not in OPEN_PATHS:
            scope["caller"] = await self._authenticator.identify(headers.get(b"authorization"))
        if b"origin" in headers and scope["method"] not in ("GET", "HEAD"):
            # A browser repeats a saved password on a form that any other site submits.
            raise Forbidden("a web page may not change this index. Use the tierwheel command")
        return self._app

    async def _explain(self, error: Exception, scope: Scope) -> Response:
        """A browser gets a page, a client that asks for JSON a code, and any other one line."""
        status, code, message = _describe(error)
        accept = scope["header_map"].get(b"accept", b"")
        response: Response = PlainTextResponse(message + "\n", status)
        if b"application/json" in accept:
            response = JSONResponse({"code": code, "message": message}, status)
        elif b"text/html" in accept and b"vnd.pypi" not in accept:
            response = await asyncio.to_thread(self._error_page, Request(scope), status, message)
        response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
        if isinstance(error, ServerError | HTTPException):
            response.headers.update(error.headers or {})
        return response


def _describe(error: Exception) -> tuple[int, str, str]:
    if isinstance(error, HTTPException):
        if allowed := (error.headers or {}).get("Allow"):
            return 405, "wrong_method", f"this address takes only {allowed}"
        return 404, "no_route", "there is nothing at this address"
    if not isinstance(error, TierwheelError):
        return 500, ServerError.code, "the server failed to answer this. Its log has the cause"
    status = error.status if isinstance(error, ServerError) else 400
    # A lone surrogate, which JSON can spell, could not be sent back.
    message = " ".join(str(error).encode(errors="replace").decode().split())
    return status, error.code, printable(message)
