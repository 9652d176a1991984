"""The JSON routes under /api/v1/ that describe, withdraw and block releases, and take results."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from packaging.utils import NormalizedName
from packaging.version import InvalidVersion, Version
from starlette.requests import Request
from starlette.responses import Response

from index_server.access.tokens import Scope
from index_server.catalog import blocks
from index_server.catalog.changes import Selection, withdraw
from index_server.catalog.manifest import Action, HostedFile, Manifest, StoredDecline
from index_server.catalog.overlays import Origin, Publisher, needs_a_person
from index_server.catalog.results import add_declined, add_results, results_of
from index_server.errors import BadRequest, NotFound, TooLarge
from index_server.lanes import UPSTREAM_PAGE
from index_server.names import parse_project, path_of
from index_server.projects import Project, Projects, no_such_project
from tierwheel.index.blocks import parse_versions
from tierwheel.index.pages import one_line
from tierwheel.results import MAX_RESULTS_BYTES, Results
from tierwheel.tiers import parse_tier

T = TypeVar("T")
_Word = Annotated[str, msgspec.Meta(pattern=r"^[\w.]{1,64}\Z")]
_Change = Callable[[Manifest], Manifest]

MAX_BODY_BYTES = 1024**2
MAX_REASON_LENGTH = 1000


class _Explained(msgspec.Struct, forbid_unknown_fields=True):
    reason: Annotated[str, msgspec.Meta(max_length=MAX_REASON_LENGTH)] = ""

    def __post_init__(self) -> None:
        self.reason = one_line(self.reason)


class _Withdrawal(_Explained):
    tier: str | None = None
    file: str | None = None
    files: Annotated[list[str], msgspec.Meta(min_length=1)] = []


class _Blocking(_Explained):
    versions: str = ""


class _Overlay(msgspec.Struct, forbid_unknown_fields=True):
    # None leaves it to the index.
    enabled: bool | None


class _Decline(_Explained, kw_only=True):
    python: _Word
    settings: _Word
    tiers: Annotated[tuple[_Word, ...], msgspec.Meta(max_length=16)]


class _Preview(msgspec.Struct, forbid_unknown_fields=True):
    files: list[Origin]
    overlay: bool | None = None


class Api:
    def __init__(self, projects: Projects) -> None:
        self._projects, self._overlays = projects, projects.hosted.overlays

    async def whoami(self, request: Request) -> Response:
        token = request["caller"].token
        return json_response(
            {
                "name": token and token.name,
                "scope": token.scope if token else Scope.READ,
                "projects": token.projects if token else [],
                "expires": token and token.expires_at,
                "max_file_size": self._projects.options.max_file_size,
            }
        )

    async def names(self, request: Request) -> Response:
        names = {"projects": await self._projects.names(request["caller"])}
        if request.query_params.get("upstream") == "true":
            names["upstream"] = await self._projects.mirrored_names(request["caller"])
        return json_response(names)

    async def details(self, request: Request) -> Response:
        """Of a project, or of one release."""
        name = _name_in(request)
        project = await self._projects.stored(name, request["caller"])
        if not project.hosted.version and not project.blocks:
            raise no_such_project(name)
        selection = Selection(_version_in(request)) if "version" in request.path_params else None
        if selection and not any(map(selection.includes, project.hosted.value.files)):
            raise NotFound(f"{name} has no {selection}. See: tierwheel list {name}")
        return json_response(details_of(project, selection))

    async def withdraw(self, request: Request, action: Action) -> Response:
        name = _name_in(request)
        scope = Scope.ADMIN if action is Action.DELETE else Scope.PUBLISH
        by = request["caller"].require(scope, name)
        body = await read_json(request, _Withdrawal)
        tier = None if body.tier is None else parse_tier(body.tier)
        if action is Action.RECALL and not body.reason:
            raise BadRequest("a recall needs a reason. Say why, for those whose installs will fail")
        named = body.files if body.file is None else [body.file, *body.files]
        selection = Selection(_version_in(request), tier, frozenset(named))
        change = partial(withdraw, action=action, selection=selection, by=by, reason=body.reason)
        return await self._apply(request, change, selection)

    async def block(self, request: Request) -> Response:
        by = request["caller"].require(Scope.ADMIN, _name_in(request))
        body = await read_json(request, _Blocking)
        versions = parse_versions(body.versions)
        if not body.reason:
            raise BadRequest("a block needs a reason. Say why, for those whose installs will fail")
        return await self._apply(request, lambda old: blocks.block(old, versions, body.reason, by))

    async def unblock(self, request: Request) -> Response:
        name = _name_in(request)
        by = request["caller"].require(Scope.ADMIN, name)
        body = await read_json(request, _Blocking)
        versions = parse_versions(body.versions)
        return await self._apply(
            request, lambda old: blocks.unblock(old, name, versions, body.reason, by)
        )

    async def allow(self, request: Request) -> Response:
        by = request["caller"].require(Scope.ADMIN, _name_in(request))
        version, body = _version_in(request), await read_json(request, _Explained)
        return await self._apply(request, lambda old: blocks.allow(old, version, body.reason, by))

    async def results(self, request: Request) -> Response:
        name = _name_in(request)
        by = request["caller"].require(Scope.UPLOAD, name)
        selection = Selection(_version_in(request))
        results = await read_json(request, Results, MAX_RESULTS_BYTES)
        if (results.project, Version(results.version)) != (name, selection.version):
            raise BadRequest(
                f"these results are of {results.project} {results.version}. "
                "Send them to that release"
            )
        return await self._apply(request, lambda old: add_results(old, results, by), selection)

    async def decline(self, request: Request) -> Response:
        request["caller"].require(Scope.UPLOAD, _name_in(request))
        version, body = _version_in(request), await read_json(request, _Decline)
        declined = StoredDecline(str(version), body.python, body.settings, body.tiers, body.reason)
        return await self._apply(request, lambda old: add_declined(old, [declined]))

    async def overlay(self, request: Request) -> Response:
        name, caller = _name_in(request), request["caller"]
        caller.require(Scope.UPLOAD, name)
        enabled = (await read_json(request, _Overlay)).enabled
        # Turning it off withdraws files from hosts, as a yank does.
        author = caller.require(Scope.PUBLISH if enabled is False else Scope.UPLOAD, name)
        by = Publisher(author, enabled, caller.is_minted)
        settled = await self._update(name, partial(self._overlays.settle, name, new=(), by=by))
        if enabled and not settled.overlay:
            raise needs_a_person(name, by, "this index has no upstream to ask")
        return json_response({"name": name, "overlay": settled.overlay})

    async def preview(self, request: Request) -> Response:
        """The overlay that a publish of these files would leave, or its refusal."""
        name, caller = _name_in(request), request["caller"]
        author, body = caller.require(Scope.UPLOAD, name), await read_json(request, _Preview)
        by = Publisher(author, body.overlay, caller.is_minted)
        stored = (await self._projects.stored(name, caller)).hosted.value
        settle = partial(self._overlays.settle, name, stored, body.files, by)
        return json_response({"name": name, "overlay": (await UPSTREAM_PAGE.run(settle)).overlay})

    async def hidden(self, request: Request) -> Response:
        name = _name_in(request)
        manifest = await self._projects.manifest(name, request["caller"])
        found = await UPSTREAM_PAGE.run(partial(self._overlays.hidden, name, manifest))
        files = [{"filename": f.filename, "requires_python": f.requires_python} for f in found]
        return json_response({"name": name, "files": files})

    async def _update(self, name: NormalizedName, change: _Change) -> Manifest:
        update = partial(self._projects.hosted.repository.update, name, change)
        return await self._projects.write(name, update)

    async def _apply(
        self, request: Request, change: _Change, selection: Selection | None = None
    ) -> Response:
        await self._update(name := _name_in(request), change)
        project = await self._projects.stored(name, request["caller"])
        return json_response(details_of(project, selection))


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


def _name_in(request: Request) -> NormalizedName:
    return parse_project(request.path_params["name"])


def _version_in(request: Request) -> Version:
    typed = request.path_params["version"][:200]
    try:
        return Version(typed)
    except InvalidVersion:
        raise BadRequest(f"{typed!r} is not a version. Write one such as 1.17.3") from None


def details_of(project: Project, selection: Selection | None) -> object:
    """Deleted files are described too: their names stay taken."""
    manifest = project.hosted.value
    files = selection.among(manifest.served_files) if selection else manifest.served_files
    filenames = {file.filename for file in files}
    details = {
        "name": project.name,
        "overlay": manifest.overlay,
        "files": [_file_details(file) for file in files],
        "history": [
            {"files": (), "reason": ""} | msgspec.to_builtins(change)
            for change in manifest.history
            if not change.files or not filenames.isdisjoint(change.files)
        ],
        "results": [
            msgspec.structs.asdict(stored.results)
            | {"added_at": stored.added_at, "added_by": stored.added_by}
            for stored in results_of(manifest, *{Version(file.version) for file in files})
        ],
    }
    rare = {"blocks": project.blocks, "allowed": manifest.allowed, "declined": manifest.declined}
    return details | {key: value for key, value in rare.items() if value}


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
        "recalled": file.recalled,
        "deleted": file.deleted,
        "marker": file.marker,
    }
