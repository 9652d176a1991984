"""A client of the index's /api/v1/ routes."""

import uuid
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from builder.dist import LocalFile
from tierwheel.index.client import IndexClient, NotOnIndex
from tierwheel.ranking import ListedFile
from tierwheel.results import Results
from tierwheel.status.published import PublishedFile, PublishedProject
from tierwheel.wheels.archive import CHUNK_BYTES

T = TypeVar("T")

# The answer to an upload waits until gigabytes are checked and stored.
_UPLOAD_SECONDS = 1800


class Identity(msgspec.Struct):
    name: str | None
    scope: str
    projects: list[str]
    max_file_size: int


class _Names(msgspec.Struct):
    projects: list[str]


class _Published(msgspec.Struct):
    added: list[str]


class IndexApi:
    def __init__(self, client: IndexClient) -> None:
        self.client = client

    def whoami(self) -> Identity:
        return self.call("GET", "whoami", Identity)

    def project_names(self) -> list[str]:
        return self.call("GET", "projects", _Names).projects

    def details(self, project: str) -> dict[str, Any]:
        return self.call("GET", project_path(project), dict[str, Any])

    def published(self, project: str) -> PublishedProject:
        """An unknown project has nothing."""
        try:
            return self.call("GET", project_path(project), PublishedProject)
        except NotOnIndex:
            self.whoami()  # A wrong URL gives 404 too.
            return PublishedProject(project, [])

    def publish(self, files: Sequence[LocalFile], overlay: bool | None = None) -> list[str]:
        """One project's files, as one commit. Returns the names of those that were new."""
        form = _Form(files, overlay)
        request = {"body": form, "headers": form.headers, "timeout": _UPLOAD_SECONDS}
        return self._ask("POST", "publish", _Published, **request).added

    def is_damaged(self, file: LocalFile) -> bool:
        """Has the index hold its own copy of a published file to the hash."""
        return self.client.is_damaged(file.listed)

    def add_results(self, results: Results) -> PublishedProject:
        path = f"{_release_path(results.project, results.version)}/results"
        return self.call("POST", path, PublishedProject, results)

    def withdraw(
        self, action: str, project: str, version: str, choice: dict[str, str]
    ) -> list[PublishedFile]:
        path = f"{_release_path(project, version)}/{action}"
        return self.call("POST", path, PublishedProject, choice).files

    def change_blocks(
        self, action: str, project: str, versions: str, reason: str
    ) -> PublishedProject:
        body = {"versions": versions, "reason": reason}
        return self.call("POST", f"{project_path(project)}/{action}", PublishedProject, body)

    def allow(self, project: str, version: str, reason: str) -> PublishedProject:
        path = f"{_release_path(project, version)}/allow"
        return self.call("POST", path, PublishedProject, {"reason": reason})

    def offered(self, project: str) -> list[ListedFile]:
        """What its pages list, upstream's files included. An unknown project has nothing."""
        try:
            return self.client.files_of(project)
        except NotOnIndex:
            return []

    def set_overlay(self, project: str, enabled: bool) -> None:
        self.call("PUT", f"{project_path(project)}/overlay", dict, {"enabled": enabled})

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        content = None if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": "application/json"}
        return self._ask(method, path, answer, headers=headers, body=content)

    def _ask(self, method: str, path: str, answer: type[T], **request: Any) -> T:
        body = self.client.ask(f"api/v1/{path}", method=method, **request).body
        with self.client.reading():
            return msgspec.json.decode(body, type=answer)


class _Form:
    """Read from the disk as it is sent. A file's name was parsed, so it needs no quoting."""

    def __init__(self, files: Sequence[LocalFile], overlay: bool | None) -> None:
        self._files, self._overlay, self._boundary = files, overlay, uuid.uuid4().hex
        size = sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in self._parts())
        kind = f"multipart/form-data; boundary={self._boundary}"
        self.headers = {"Content-Type": kind, "Content-Length": str(size)}

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts():
            with BytesIO(part) if isinstance(part, bytes) else part.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    yield chunk

    def _parts(self) -> Iterator[bytes | Path]:
        field = f"\r\n--{self._boundary}\r\nContent-Disposition: form-data; name="
        if self._overlay is not None:
            yield f'{field}"overlay"\r\n\r\n{str(self._overlay).lower()}'.encode()
        for file in self._files:
            yield f'{field}"sha256_digest"\r\n\r\n{file.sha256}'.encode()
            yield f'{field}"content"; filename="{file.name}"\r\n\r\n'.encode()
            yield file.path
        yield f"\r\n--{self._boundary}--\r\n".encode()


def project_path(project: str) -> str:
    return f"projects/{quote(project, safe='')}"


def _release_path(project: str, version: str) -> str:
    return f"{project_path(project)}/releases/{quote(version, safe='')}"
