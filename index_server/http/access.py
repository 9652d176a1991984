"""The routes that give and take access: an admin's, and those of a CI job with no secret."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from index_server import lanes
from index_server.access.administration import Administration, Json
from index_server.access.callers import Authenticator
from index_server.access.identities import stated_issuer, verify
from index_server.access.issuers import Issuers
from index_server.access.tokens import Scope, digest_of
from index_server.access.trust import TRUST_KEY, Trust, TrustTable
from index_server.errors import NotFound
from index_server.http.api import json_response, read_json
from index_server.projects import Projects

T = TypeVar("T")

MAX_IDENTITY_BYTES = 64 * 1024


class _Presented(msgspec.Struct):
    token: str


class Access:
    def __init__(self, projects: Projects, authenticator: Authenticator) -> None:
        self._projects = projects
        self._authenticator = authenticator
        self._trust = Trust(projects.store)
        self._issuers = Issuers()

    async def show(self, request: Request, what: Callable[[Administration], Json]) -> Response:
        return json_response(await asyncio.to_thread(what, self._administration(request)))

    async def add(self, request: Request, how: Callable[[Administration, Json], Json]) -> Response:
        work = partial(how, self._administration(request), await read_json(request, Json))
        return _unstored(await self._write(work))

    async def end(self, request: Request, how: Callable[[Administration, str], Json]) -> Response:
        work = partial(how, self._administration(request), request.path_params["name"][:200])
        return json_response(await self._write(work))

    async def revoke(self, request: Request) -> Response:
        cascade = request.query_params.get("cascade") == "true"
        return await self.end(request, partial(Administration.revoke_token, cascade=cascade))

    async def audience(self, request: Request) -> Response:
        table = await self._table_with(lambda table: bool(table.audience))
        if not table.audience:
            raise NotFound(
                "this index trusts no CI identity yet. An admin adds one with: tierwheel trust add"
            )
        return json_response({"audience": table.audience})

    async def mint(self, request: Request) -> Response:
        presented = (await read_json(request, _Presented, MAX_IDENTITY_BYTES)).token.strip()
        issuer = stated_issuer(presented)
        table = await self._table_with(lambda table: issuer in table.issuers)
        identity = await verify(presented, table.audience, table.issuers, self._issuers)
        secret, token = await self._write(partial(self._trust.mint, identity))
        expires = token.expires_at and int(token.expires_at.timestamp())
        return _unstored({"success": True, "token": secret, "expires": expires})

    async def burn(self, request: Request) -> Response:
        """The answer is the same for any token, so that it tells nothing."""
        presented = (await read_json(request, _Presented, MAX_IDENTITY_BYTES)).token
        digest = digest_of(presented.encode())
        if digest in (await self._table_with(lambda table: digest in table.grants)).grants:
            await self._write(partial(self._trust.burn, digest))
        return json_response({"success": True})

    def _administration(self, request: Request) -> Administration:
        caller = request["caller"]
        return Administration(self._projects.store, caller.require(Scope.ADMIN), caller.token)

    async def _table_with(self, wanted: Callable[[TrustTable], bool]) -> TrustTable:
        """Read again if it lacks something, which another process may just have written."""
        table = (await self._authenticator.trust.get(TRUST_KEY)).value
        if not wanted(table):
            table = (await self._authenticator.trust.recheck(TRUST_KEY)).value
        return table

    async def _write(self, work: Callable[[], T]) -> T:
        result = await lanes.ACCESS.write(work)
        self._authenticator.forget()
        self._projects.on_write()
        return result


def _unstored(content: object) -> Response:
    """For an answer that may hold a secret."""
    response = json_response(content)
    response.headers["cache-control"] = "no-store"
    return response
