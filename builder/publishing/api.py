"""A client of the index's /api/v1/ routes."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2
import msgspec

from builder.artifacts.files import LocalFile
from tierwheel import __version__
from tierwheel.index_access import IndexAccess, IndexRequestFailed
from tierwheel.results import Results

T = TypeVar("T")

# Every request is safe to repeat, so a replica's restart need not fail a CI job.
RETRY_PAUSES = (0.5, 1, 2)
_TRY_AGAIN = (502, 503, 504)
# The answer to an upload waits until gigabytes are checked and stored.
_TIMEOUT = httpx2.Timeout(60, connect=10)
_UPLOAD_TIMEOUT = httpx2.Timeout(1800, connect=10)


class Identity(msgspec.Struct):
    name: str | None
    scope: str
    projects: list[str]
    max_file_size: int


class PublishedFile(msgspec.Struct):
    filename: str
    version: str
    tier: str
    sha256: str
    size: int
    uploaded_at: datetime
    uploaded_by: str
    yanked: bool
    yank_reason: str | None
    deleted: bool
    marker: dict[str, Any] | None


class PublishedResults(Results, frozen=True):
    added_at: datetime
    added_by: str


class PublishedProject(msgspec.Struct):
    # Deleted ones too, since their names stay taken.
    files: list[PublishedFile]
    results: list[PublishedResults] = []


class _Names(msgspec.Struct):
    projects: list[str]


class _Files(msgspec.Struct):
    files: list[PublishedFile]


class _Published(msgspec.Struct):
    added: list[str]


class IndexApi:
    def __init__(self, access: IndexAccess) -> None:
        self.access = access
        self._http = httpx2.Client(
            base_url=f"{access.root}api/v1/",
            headers=access.headers | {"User-Agent": f"tierwheel/{__version__}"},
            timeout=_TIMEOUT,
        )

    def whoami(self) -> Identity:
        return self.call("GET", "whoami", Identity)

    def project_names(self) -> list[str]:
        return self.call("GET", "projects", _Names).projects

    def details(self, project: str) -> dict[str, Any]:
        return self.call("GET", project_path(project), dict[str, Any])

    def published_files(self, project: str) -> list[PublishedFile]:
        return self.published(project).files

    def published(self, project: str) -> PublishedProject:
        """An unknown project has nothing."""
        response = self._send(lambda: self._http.get(project_path(project)))
        if response.status_code == 404:
            self.whoami()  # A wrong URL gives 404 too.
            return PublishedProject([])
        return self._read(response, PublishedProject)

    def publish(self, files: Sequence[LocalFile], overlay: bool | None = None) -> list[str]:
        """One project's files, as one commit. Returns the names of those that were new."""
        fields = {"sha256_digest": [file.sha256 for file in files]}
        if overlay is not None:
            fields["overlay"] = [str(overlay).lower()]

        def upload() -> httpx2.Response:
            with ExitStack() as stack:
                parts = [("content", stack.enter_context(file.path.open("rb"))) for file in files]
                return self._http.post("publish", data=fields, files=parts, timeout=_UPLOAD_TIMEOUT)

        return self._read(self._send(upload), _Published).added

    def add_results(self, results: Results) -> PublishedProject:
        path = f"{_release_path(results.project, results.version)}/results"
        return self.call("POST", path, PublishedProject, msgspec.to_builtins(results))

    def withdraw(
        self, action: str, project: str, version: str, choice: dict[str, str]
    ) -> list[PublishedFile]:
        path = f"{_release_path(project, version)}/{action}"
        return self.call("POST", path, _Files, choice).files

    def set_overlay(self, project: str, enabled: bool) -> None:
        self.call("PUT", f"{project_path(project)}/overlay", dict, {"enabled": enabled})

    def call(self, method: str, path: str, answer: type[T], body: object = None) -> T:
        return self._read(self._send(lambda: self._http.request(method, path, json=body)), answer)

    def _send(self, request: Callable[[], httpx2.Response]) -> httpx2.Response:
        try:
            for pause in RETRY_PAUSES:
                with suppress(httpx2.NetworkError, httpx2.RemoteProtocolError):
                    if (response := request()).status_code not in _TRY_AGAIN:
                        return response
                time.sleep(pause)
            return request()
        except httpx2.RequestError as error:
            raise self.access.unreachable(str(error) or type(error).__name__) from error

    def _read(self, response: httpx2.Response, answer: type[T]) -> T:
        if not response.is_success:
            content_type = response.headers.get("content-type", "")
            raise self.access.refusal(response.status_code, content_type, response.text)
        try:
            return msgspec.json.decode(response.content, type=answer)
        except msgspec.DecodeError as error:
            raise IndexRequestFailed(
                f"{self.access.root} does not answer as a Tierwheel index. Check the URL"
            ) from error


def project_path(project: str) -> str:
    return f"projects/{quote(project, safe='')}"


def _release_path(project: str, version: str) -> str:
    return f"{project_path(project)}/releases/{quote(version, safe='')}"
