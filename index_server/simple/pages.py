"""Answers the simple API's routes from pages that are rendered once for each change.

These are nearly all of a fleet's requests, so this is plain ASGI, ahead of Starlette's router.
"""

import asyncio
import gzip
import hashlib
import math
import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from time import time
from typing import NamedTuple

from packaging.utils import NormalizedName
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from index_server.access.callers import Caller
from index_server.cache import Cache, Flight
from index_server.errors import NotFound
from index_server.http.headers import is_uv, matches_etag
from index_server.names import parse_project
from index_server.projects import Project, Projects
from index_server.simple.negotiation import JSON, accepts_gzip, media_type_for
from index_server.simple.rendering import render_project, render_root
from tierwheel import ranking
from tierwheel.errors import UnknownTier
from tierwheel.tiers import BASELINE, TIER_BY_NAME, parse_tier

ALL = "all"
MAX_CACHED_BYTES = 64 * 1024**2
# From here on, the last tenth of a page's size is not worth the first requester's wait.
_QUICK_GZIP_BYTES = 8 * 1024**2

_ROUTE = re.compile(r"/(?:(?P<view>[^/]+)/)??simple(?:/(?P<project>[^/]+))?/?")
# A project may be named "simple".
_NOT_VIEWS = ("project",)


class Variant(NamedTuple):
    """All that a project's page depends on, beside the project."""

    view: str | None
    media_type: str
    compress: bool
    # It needs no Vary: caches ask again each time, and the tag is of the content.
    for_uv: bool


@dataclass(frozen=True, slots=True)
class RenderedPage:
    body: bytes
    etag: bytes
    # For a 304, and for a 200.
    validators: list[tuple[bytes, bytes]]
    headers: list[tuple[bytes, bytes]]
    # When a file comes out of its cooldown.
    expires: float = math.inf
    revision: tuple[str | None, ...] = ()

    def messages(self, if_none_match: bytes) -> tuple[Message, Message]:
        status, headers, body = 200, self.headers, self.body
        if matches_etag(if_none_match, self.etag):
            status, headers, body = 304, self.validators, b""
        return (
            {"type": "http.response.start", "status": status, "headers": headers},
            {"type": "http.response.body", "body": body},
        )


class SimplePages:
    def __init__(self, app: ASGIApp, projects: Projects) -> None:
        self._app = app
        self._projects = projects
        self._cache_control = f"{projects.options.audience}, no-cache".encode()
        self._pages = Cache[Hashable, RenderedPage](MAX_CACHED_BYTES, lambda page: len(page.body))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = _ROUTE.fullmatch(scope["path"]) if scope["type"] == "http" else None
        if not route or route["view"] in _NOT_VIEWS or scope["method"] not in ("GET", "HEAD"):
            return await self._app(scope, receive, send)
        typed_view, typed_name = route.groups()
        view = typed_view and _parse_view(typed_view)
        name = parse_project(typed_name) if typed_name else None
        if name != typed_name or view != typed_view or scope["path"][-1] != "/":
            return await _redirect(scope["path"], view, name)(scope, receive, send)

        scope["label"] = "simple"
        headers = scope["header_map"]
        variant = Variant(
            view,
            media_type_for(headers.get(b"accept", b"")),
            accepts_gzip(headers.get(b"accept-encoding", b"")),
            is_uv(headers.get(b"user-agent", b"")),
        )
        if name is None:
            names = await self._projects.names(scope["caller"])
            page = await asyncio.to_thread(
                lambda: self._prepare(render_root(names, variant.media_type), variant)
            )
        else:
            page = await self._page_of(name, scope["caller"], variant)
        scope["cacheable"] = page.messages(headers.get(b"if-none-match", b""))
        for message in scope["cacheable"]:
            await send(message)
        return None

    async def _page_of(
        self, name: NormalizedName, caller: Caller, variant: Variant
    ) -> RenderedPage:
        key = (name, variant)
        kept = self._kept(key)
        if kept and await self._projects.is_at(name, kept.revision, caller):
            return kept
        project = await self._projects.find(name, caller)
        if (kept := self._kept(key)) and kept.revision == project.revision:
            return kept

        def prepare() -> RenderedPage:
            expires = project.next_change()
            page = self._prepare(_render(project, variant), variant)
            return replace(page, expires=expires, revision=project.revision)

        page = await self._pages.start(key, lambda: Flight(asyncio.to_thread(prepare))).result()
        # It may have joined the rendering of another revision.
        is_right = page.revision == project.revision
        return page if is_right else await self._page_of(name, caller, variant)

    def _kept(self, key: Hashable) -> RenderedPage | None:
        page = self._pages.peek(key)
        return page if page and page.expires > time() else None

    def _prepare(self, plain: bytes, variant: Variant) -> RenderedPage:
        media_type, compress = variant.media_type, variant.compress
        level = 6 if len(plain) < _QUICK_GZIP_BYTES else 1
        body = gzip.compress(plain, level, mtime=0) if compress else plain
        # From the content alone, so that every replica gives the same tag.
        digest = hashlib.sha256(f"{media_type} {compress} ".encode() + plain).hexdigest()
        etag = f'"{digest[:32]}"'.encode()
        validators = [
            (b"etag", etag),
            (b"cache-control", self._cache_control),
            (b"vary", b"Accept, Accept-Encoding"),
        ]
        content_type = media_type if media_type == JSON else f"{media_type}; charset=utf-8"
        headers = [
            *validators,
            (b"content-type", content_type.encode()),
            (b"content-length", b"%d" % len(body)),
        ]
        if compress:
            headers.append((b"content-encoding", b"gzip"))
        return RenderedPage(body, etag, validators, headers)


def _parse_view(typed: str) -> str:
    if typed in TIER_BY_NAME:
        return typed
    try:
        return ALL if typed.lower() == ALL else parse_tier(typed).name
    except UnknownTier as error:
        raise NotFound(str(error)) from error


def _redirect(path: str, view: str | None, name: NormalizedName | None) -> RedirectResponse:
    """Relative, like every link, so that it holds behind any proxy."""
    target = "".join(f"{part}/" for part in (view, "simple", name) if part)
    return RedirectResponse("../" * (path.count("/") - 1) + target, status_code=301)


def _render(project: Project, variant: Variant) -> bytes:
    files, view = project.files(), variant.view
    if view == ALL:
        listed = ranking.best_first(files)
    else:
        listed = ranking.view(files, TIER_BY_NAME[view] if view else BASELINE)
    root = "../../../" if view else "../../"
    spellings = ranking.names_for_uv(listed) if variant.for_uv else {}
    return render_project(
        project.name, listed, root, variant.media_type, project.stated_status, spellings
    )
