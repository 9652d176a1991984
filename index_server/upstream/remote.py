"""Talks to the upstream index. Every call blocks, and none for ever."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from tempfile import SpooledTemporaryFile
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.utils import NormalizedName
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import InvalidHeader

from index_server.errors import UpstreamBusy, UpstreamFailed
from index_server.storage.disk import disk_errors
from index_server.storage.interface import CHUNK_BYTES
from tierwheel.errors import UsageError
from tierwheel.http.network import Network, is_web_url
from tierwheel.http.session import NoAnswer, Request, Session
from tierwheel.index.pages import ACCEPT, MAX_PAGE_BYTES, Page, PageTooLarge, read_page
from tierwheel.python.pip_settings import pypi_url, read_pip_settings

# How long upstream may be silent, and how long it may take in all.
PAGE_SILENCE_SECONDS, PAGE_SECONDS = 7.0, 60.0
FILE_SILENCE_SECONDS, FILE_SECONDS = 60.0, 2 * 3600.0
# After a 429 that names no time, and whatever time it names.
USUAL_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 5, 3600

_NO_PAGE = Page([], states_api_version=False)


class _Pause(NamedTuple):
    ends_at: float
    status: int
    # What our own clients get meanwhile.
    passed_on: int = UpstreamFailed.status

    def refusal(self, subject: str) -> UpstreamBusy:
        seconds = max(math.ceil(self.ends_at - monotonic()), 1)
        message = f"upstream did not give {subject} (status {self.status})"
        return UpstreamBusy(f"{message}. Try again in {seconds} s", self.passed_on, seconds)


class Remote:
    def __init__(self, url: str) -> None:
        url = pypi_url() if url.lower() == "pypi" else url
        if not is_web_url(url):
            raise UsageError("--upstream is `pypi`, or a URL such as https://example.com/simple/")
        # A whole fleet trusts what is fetched here, so pip's trusted hosts have no say.
        network = replace(Network.from_settings(read_pip_settings()), trusted_hosts=())
        self._session = Session(replace(network, retries=0))
        self.url = self._session.without_credentials(url).rstrip("/")
        self._pauses: dict[str, _Pause] = {}  # By server.
        # A page takes many times its size while it is parsed, and threads would gain nothing.
        self._parsing = threading.Lock()

    def page_of(
        self,
        project: NormalizedName,
        absent: tuple[int, ...] = (404,),
        on_arrival: Callable[[], None] = lambda: None,
    ) -> Page:
        """It has no files when upstream answers with one of the statuses `absent`."""
        headers = {"Accept-Encoding": "gzip", **ACCEPT}
        request = Request(
            f"{self.url}/{project}/", "GET", headers, None, PAGE_SILENCE_SECONDS, PAGE_SECONDS
        )
        with (
            self._open(request, f"the page of {project}", (200, *absent)) as response,
            SpooledTemporaryFile(CHUNK_BYTES) as body,
        ):
            if response.status != 200:
                return _NO_PAGE
            for chunk in response.stream(CHUNK_BYTES, decode_content=True):
                with disk_errors("the index's temporary folder"):
                    body.write(chunk)
                if body.tell() > MAX_PAGE_BYTES:
                    raise PageTooLarge
            on_arrival()
            body.seek(0)
            content_type = response.headers.get("Content-Type", "")
            with self._parsing:
                page = read_page(project, content_type, body.read(), response.url or "")
            if page == _NO_PAGE:
                raise NoAnswer("its page lists none of the project's files")
            hide = self._session.without_credentials
            files = (
                replace(file, url=hide(file.url), provenance=hide(file.provenance))
                if "@" in file.url + file.provenance
                else file
                for file in page.files
            )
            return page._replace(files=list(files))

    @contextmanager
    def download(self, url: str, filename: str) -> Iterator[tuple[int | None, Iterator[bytes]]]:
        """A file's stated size, and its bytes as they come."""
        # To S3, a bare + in a path is a space.
        path, mark, query = url.partition("?")
        url = path.replace("+", "%2B") + mark + query
        request = Request(url, timeout=FILE_SILENCE_SECONDS, deadline=FILE_SECONDS)
        with self._open(request, filename, (200,)) as response:
            yield response.length_remaining, iter(partial(response.read1, CHUNK_BYTES), b"")

    def sha256_of(self, url: str, filename: str) -> str:
        digest = hashlib.sha256()
        with self.download(url, filename) as (_, chunks):
            for chunk in chunks:
                digest.update(chunk)
        return digest.hexdigest()

    @contextmanager
    def _open(
        self, request: Request, subject: str, expected: tuple[int, ...]
    ) -> Iterator[BaseHTTPResponse]:
        try:
            server = urlsplit(request.url).netloc
            if (pause := self._pauses.get(server)) and pause.ends_at > monotonic():
                raise pause.refusal(subject)
            with self._session.stream(request) as response:
                if pause := _pause_asked_by(response):
                    self._pauses[server] = pause
                    raise pause.refusal(subject)
                if response.status not in expected:
                    raise NoAnswer(f"status {response.status}")
                yield response
        except (NoAnswer, ValueError) as error:
            # A parser's message may quote a URL, which may hold a secret.
            is_safe = isinstance(error, NoAnswer | PageTooLarge)
            raise UpstreamFailed(
                f"upstream did not give {subject} ({error if is_safe else 'not a simple page'}). "
                "Try again; if it lasts, check the index's --upstream and its credentials"
            ) from None


def _pause_asked_by(response: BaseHTTPResponse) -> _Pause | None:
    status = response.status
    with suppress(InvalidHeader, ValueError, OverflowError):
        if status in (429, 503) and (asked := Retry().get_retry_after(response)) is not None:
            return _Pause(monotonic() + min(asked, MAX_PAUSE_SECONDS), status, status)
    return _Pause(monotonic() + USUAL_PAUSE_SECONDS, status) if status == 429 else None
