"""Downloads: immutable bytes at one URL for all views."""

import asyncio
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from functools import partial

from packaging.utils import NormalizedName
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from index_server.errors import Forbidden, NotFound
from index_server.http.downloads import Download, is_download
from index_server.http.headers import matches_etag, requested_range
from index_server.lanes import within
from index_server.names import parse_project
from index_server.projects import Projects
from index_server.storage.blob_cache import CHUNK_SECONDS, SMALL_BYTES, BlobCache
from index_server.storage.interface import DamagedBlob
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.upstream.download import UpstreamDownload
from index_server.upstream.usage import Usage

# A download from upstream that takes longer is passed on as it arrives, or installers time out.
PATIENCE_SECONDS = 2
# For a HEAD that asks for the whole file to be checked.
CHECK_SECONDS = 120.0
# Of a refusal, so that its URL stays within what proxies take.
MAX_SPELLED_LENGTH = 300

_BYTES = {"content-type": "application/octet-stream", "x-content-type-options": "nosniff"}


class Files:
    def __init__(self, projects: Projects) -> None:
        self._projects, self._options = projects, projects.options
        self._blobs = BlobCache(projects.store, self._options.cache_size)
        self._usage = Usage(projects.store)
        self._cache_control = f"{self._options.audience}, max-age=31536000, immutable"

    async def download(self, request: Request) -> Response:
        name, digest, filename = map(request.path_params.__getitem__, ("name", "digest", "file"))
        project = parse_project(name)
        try:
            found = await self._projects.locate(project, digest, filename, request["caller"])
        except Forbidden as refusal:
            agent = request.headers.get("user-agent", "")
            if request["query_string"] or not agent.startswith(("pip/", "uv/")):
                raise
            return _spelled_in_url(refusal)
        if is_download(request):
            await self._note_download(request, project, filename)
        if isinstance(found, Blob):
            if found.key.startswith("upstream/"):
                self._usage.note(project, filename.removesuffix(METADATA_SUFFIX))
            try:
                return await self._stored(request, found, filename)
            except DamagedBlob:
                if (again := await self._projects.refetch(project, filename, found)) is None:
                    raise
                found = again
        if not await found.ends_within(PATIENCE_SECONDS) and found.size is not None:
            return _arriving(request, found)
        return await self._stored(request, await found.result(), filename)

    async def _note_download(self, request: Request, name: NormalizedName, filename: str) -> None:
        """The recorder counts it, if it is sent."""
        with suppress(NotFound):
            if (manifest := await self._projects.manifest(name, request["caller"])).files:
                agent = request["header_map"].get(b"user-agent", b"")
                request.scope["download"] = Download(name, manifest.is_tiered, filename, agent)

    async def _stored(self, request: Request, blob: Blob, filename: str) -> Response:
        etag = f'"{blob.sha256}"'
        headers = {"etag": etag, "cache-control": self._cache_control}
        if matches_etag(request["header_map"].get(b"if-none-match", b""), etag.encode()):
            return Response(status_code=304, headers=headers)
        headers |= _BYTES | {"accept-ranges": "bytes", "content-length": str(blob.size)}
        if request.method == "HEAD":  # Never redirected: a URL signed for GET refuses HEAD.
            if "no-cache" in request.headers.get("cache-control", "").lower():
                await within(CHECK_SECONDS, self._blobs.check(blob).result())
            else:
                await self._blobs.look(blob)
            return Response(headers=headers)
        if self._options.redirect_downloads:
            await self._blobs.look_closely(blob)
            sign = partial(self._projects.store.signed_url, public_url=self._options.s3_public_url)
            if url := await within(CHUNK_SECONDS, asyncio.to_thread(sign, blob.key, filename)):
                return RedirectResponse(url, 302, {"cache-control": "no-store"})

        status, part = 200, range(blob.size)
        asked = requested_range(request.headers.get("range", ""), blob.size)
        if asked is not None and request.headers.get("if-range", etag) == etag:
            if not asked:
                return Response(status_code=416, headers={"content-range": f"bytes */{blob.size}"})
            status, part = 206, asked
            headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{blob.size}"
            headers["content-length"] = str(len(part))

        if blob.size <= SMALL_BYTES:
            content = await self._blobs.small(blob)
            return Response(content[part.start : part.stop], status, headers)
        chunks = self._blobs.large(blob, part)
        # Read before the status is sent, so that a store's failure can still be told.
        return _Stream(await anext(chunks), chunks, status, headers)


class _Stream(StreamingResponse):
    """Closes its source when a client leaves, to free the store's connection."""

    def __init__(
        self, first: bytes, rest: AsyncGenerator[bytes, None], status: int, headers: dict[str, str]
    ) -> None:
        super().__init__(_joined(first, rest), status, headers)
        self._rest = rest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._rest.aclose()


async def _joined(chunk: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    while chunk:
        yield chunk
        chunk = await anext(rest, b"")


def _spelled_in_url(refusal: Forbidden) -> Response:
    """Of a refusal, pip and uv print the last URL alone. So they are refused at one that tells."""
    words = re.findall(r"[\w.,:=()-]+", str(refusal)[:MAX_SPELLED_LENGTH])
    return RedirectResponse("?" + "_".join(words), 302, {"cache-control": "no-store"})


def _arriving(request: Request, download: UpstreamDownload) -> Response:
    """Whole, whatever range was asked for, and not to be cached before its hash is checked."""
    headers = _BYTES | {"content-length": str(download.size), "cache-control": "no-store"}
    if request.method == "HEAD":
        return Response(headers=headers)
    return StreamingResponse(download.follow(), headers=headers)
