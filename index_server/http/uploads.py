"""The two ways in: one file as twine sends it, and a release's files as one commit."""

from packaging.utils import canonicalize_name, canonicalize_version
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from index_server.access.callers import Caller
from index_server.access.tokens import Scope
from index_server.catalog.distributions import inspect, parse_filename
from index_server.catalog.overlays import Publisher
from index_server.errors import BadRequest
from index_server.http.forms import MAX_FIELD_BYTES, Form, file_too_large, read_form
from index_server.projects import Projects

_DIGESTS = ("sha256", "md5", "blake2_256")
_OVERLAY_CHOICES = {(): None, ("true",): True, ("false",): False}


class Uploads:
    def __init__(self, projects: Projects) -> None:
        self._projects, self._max_file_size = projects, projects.options.max_file_size

    async def legacy(self, request: Request) -> Response:
        request["caller"].require(Scope.UPLOAD)
        if int(request.headers.get("content-length", 0)) > self._max_file_size + MAX_FIELD_BYTES:
            raise file_too_large("the upload", self._max_file_size)
        async with read_form(request, self._projects.store, self._max_file_size) as form:
            _check_legacy_fields(form)
            await self._commit(form, request["caller"])
        return PlainTextResponse("OK\n")

    async def publish(self, request: Request) -> Response:
        request["caller"].require(Scope.UPLOAD)
        async with read_form(request, self._projects.store, self._max_file_size) as form:
            added = await self._commit(form, request["caller"])
        existing = [filename for filename, _ in form.files if filename not in added]
        return JSONResponse({"added": added, "existing": existing})

    async def _commit(self, form: Form, caller: Caller) -> list[str]:
        project, _ = parse_filename(form.files[0][0])
        author = caller.require(Scope.UPLOAD, project)
        if (asked := tuple(form.values("overlay"))) not in _OVERLAY_CHOICES:
            raise BadRequest("the field `overlay` is true or false")
        by = Publisher(author, _OVERLAY_CHOICES[asked], caller.is_minted)

        def check_and_publish() -> list[str]:
            _check_digests(form)
            uploads = [inspect(name, spool.path, spool.sha256) for name, spool in form.files]
            return self._projects.hosted.publish(uploads, by)

        return await self._projects.write(project, check_and_publish)


def _check_legacy_fields(form: Form) -> None:
    if form.values(":action") not in ([], ["file_upload"]):
        raise BadRequest("the only :action is file_upload. Upload with twine, uv or poetry")
    for filename, _ in form.files:
        project, version = parse_filename(filename)
        names = {project, *map(canonicalize_name, form.values("name"))}
        versions = set(map(canonicalize_version, [str(version), *form.values("version")]))
        if len(names) > 1 or len(versions) > 1:
            raise BadRequest(f"the form's name or version is not that of {filename}. Correct it")


def _check_digests(form: Form) -> None:
    for algorithm in _DIGESTS:
        digests = form.values(f"{algorithm}_digest")
        if len(digests) not in (0, len(form.files)):
            raise BadRequest(f"give one {algorithm}_digest for each file, in the files' order")
        for (filename, spool), digest in zip(form.files, digests, strict=False):
            if not spool.matches(algorithm, digest):
                raise BadRequest(
                    f"{filename} does not match its {algorithm}_digest, so it changed on the way. "
                    "Send it again"
                )
