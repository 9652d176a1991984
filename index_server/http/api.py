"""The JSON routes under /api/v1/ that describe releases, withdraw them and take their results."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from packaging.utils import NormalizedName
from packaging.version import InvalidVersion, Version
from starlette.requests import Request
from starlette.responses import Response

from index_server.access.tokens import Scope
from index_server.catalog.changes import Selection, withdraw
from index_server.catalog.manifest import Action, HostedFile, Manifest
from index_server.catalog.results import add_results, results_of
from index_server.errors import BadRequest, NotFound, TooLarge
from index_server.names import parse_project, path_of
from index_server.projects import Projects
from tierwheel.results import MAX_RESULTS_BYTES, Results
from tierwheel.tiers import parse_tier

T = TypeVar("T")

MAX_BODY_BYTES = 1024**2
MAX_REASON_LENGTH = 1000


class _Withdrawal(msgspec.Struct, forbid_unknown_fields=True):
    tier: str | None = None
    file: str | None = None
    reason: Annotated[str, msgspec.Meta(max_length=MAX_REASON_LENGTH)] = ""


class _Overlay(msgspec.Struct, forbid_unknown_fields=True):
    enabled: bool


class Api:
    def __init__(self, projects: Projects, max_file_size: int) -> None:
        self._projects = projects
        self._max_file_size = max_file_size

    async def whoami(self, request: Request) -> Response:
        token = request["caller"].token
        return json_response(
            {
                "name": token and token.name,
                "scope": token.scope if token else Scope.READ,
                "projects": token.projects if token else [],
                "expires": token and token.expires_at,
                "max_file_size": self._max_file_size,
            }
        )

    async def names(self, request: Request) -> Response:
        return json_response({"projects": await self._projects.names(request["caller"])})

    async def details(self, request: Request) -> Response:
        """Of a project, or of one release."""
        name = parse_project(request.path_params["name"])
        manifest = await self._projects.manifest(name, request["caller"])
        selection = Selection(_version_in(request)) if "version" in request.path_params else None
        if selection and not any(map(selection.includes, manifest.files)):
            raise NotFound(f"{name} has no {selection}. See: tierwheel list {name}")
        return json_response(_details(name, manifest, selection))

    async def withdraw(self, request: Request, action: Action) -> Response:
        name = parse_project(request.path_params["name"])
        scope = Scope.ADMIN if action is Action.DELETE else Scope.PUBLISH
        by = request["caller"].require(scope, name)
        body = await read_json(request, _Withdrawal)
        tier = None if body.tier is None else parse_tier(body.tier)
        selection = Selection(_version_in(request), tier, body.file)
        # A reason is shown in terminals, where control characters are commands.
        reason = " ".join("".join(c if c.isprintable() else " " for c in body.reason).split())
        change = partial(withdraw, action=action, selection=selection, by=by, reason=reason)
        return await self._apply(name, change, selection)

    async def results(self, request: Request) -> Response:
        name = parse_project(request.path_params["name"])
        by = request["caller"].require(Scope.PUBLISH, name)
        selection = Selection(_version_in(request))
        results = await read_json(request, Results, MAX_RESULTS_BYTES)
        if (results.project, Version(results.version)) != (name, selection.version):
            raise BadRequest(
                f"these results are of {results.project} {results.version}. "
                "Send them to that release"
            )

        def change(manifest: Manifest) -> Manifest:
            if not any(map(selection.includes, manifest.files)):
                raise NotFound(f"{name} has no {selection}. Publish its wheels first")
            return add_results(manifest, results, by)

        return await self._apply(name, change, selection)

    async def overlay(self, request: Request) -> Response:
        name = parse_project(request.path_params["name"])
        by = request["caller"].require(Scope.PUBLISH, name)
        enabled = (await read_json(request, _Overlay)).enabled
        update = partial(self._projects.hosted.set_overlay, name, enabled, by)
        await self._projects.write(name, update)
        return json_response({"name": name, "overlay": enabled})

    async def _apply(
        self, name: NormalizedName, change: Callable[[Manifest], Manifest], selection: Selection
    ) -> Response:
        update = partial(self._projects.hosted.repository.update, name, change)
        return json_response(_details(name, await self._projects.write(name, update), selection))


def json_response(content: object) -> Response:
    headers = {"cache-control": "private, no-cache"}
    return Response(msgspec.json.encode(content), media_type="application/json", headers=headers)


async def read_json(request: Request, kind: type[T], limit: int = MAX_BODY_BYTES) -> T:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise TooLarge(f"the request is above the limit of {limit:,} bytes")
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f"the request's JSON is wrong ({error}). Correct it") from error


def _version_in(request: Request) -> Version:
    typed = request.path_params["version"][:200]
    try:
        return Version(typed)
    except InvalidVersion:
        raise BadRequest(f"{typed!r} is not a version. Write one such as 1.17.3") from None


def _details(name: NormalizedName, manifest: Manifest, selection: Selection | None) -> object:
    """Deleted files are described too: their names stay taken."""
    files = selection.among(manifest.served_files) if selection else manifest.served_files
    filenames = {file.filename for file in files}
    return {
        "name": name,
        "overlay": manifest.overlay,
        "files": [_file_details(file) for file in files],
        "history": [
            msgspec.structs.asdict(change)
            for change in manifest.history
            if not change.files or not filenames.isdisjoint(change.files)
        ],
        "results": [
            msgspec.structs.asdict(stored.results)
            | {"added_at": stored.added_at, "added_by": stored.added_by}
            for stored in results_of(manifest, *{Version(file.version) for file in files})
        ],
    }


def _file_details(file: HostedFile) -> object:
    return {
        "filename": file.filename,
        "version": file.version,
        "tier": file.tier,
        "sha256": file.content.sha256,
        "size": file.content.size,
        "path": path_of(file.listed),
        "uploaded_at": file.uploaded_at,
        "uploaded_by": file.uploaded_by,
        "yanked": file.yanked is not None,
        "yank_reason": file.yanked or None,
        "deleted": file.deleted,
        "marker": file.marker,
    }
