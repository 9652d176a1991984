"""Talks to the upstream index. Every call blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from packaging.utils import NormalizedName
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from index_server.errors import UpstreamFailed
from index_server.storage.interface import CHUNK_BYTES
from index_server.upstream.listing import UpstreamFile
from tierwheel.errors import UsageError
from tierwheel.http.network import Network, is_web_url
from tierwheel.http.session import NoAnswer, Request, Session
from tierwheel.index.pages import ACCEPT, read_page
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.wheels.name import SUFFIXES

# To connect, and between bytes. The stored page must be served before pip gives up.
_PAGE_SECONDS = 7
_FILE_SECONDS = 60


class Remote:
    def __init__(self, url: str) -> None:
        url = PYPI_SIMPLE_ENDPOINT if url.lower() == "pypi" else url
        if not is_web_url(url):
            raise UsageError("--upstream is `pypi`, or a URL such as https://example.com/simple/")
        # A whole fleet trusts what is fetched here, so pip's trusted hosts have no say.
        network = replace(Network.from_settings(read_pip_settings()), trusted_hosts=())
        self._session = Session(replace(network, timeout=_PAGE_SECONDS, retries=0))
        self._url = self._session.without_credentials(url).rstrip("/")

    def files_of(self, project: NormalizedName) -> list[UpstreamFile]:
        """Empty when upstream says that it has no such project."""
        with _failures(f"the page of {project}"):
            answer = self._session.send(Request(f"{self._url}/{project}/", headers=ACCEPT))
            if answer.status == 404:
                return []
            if answer.status != 200:
                raise NoAnswer(f"status {answer.status}")
            page = read_page(project, answer.content_type, answer.body, answer.url)
            if not page.files and not page.states_api_version:
                raise NoAnswer("its page lists none of the project's files")
            return [
                UpstreamFile.of(file, self._session.without_credentials(file.url))
                for file in page.files
                if file.filename.endswith(SUFFIXES)
            ]

    @contextmanager
    def download(self, url: str, filename: str) -> Iterator[tuple[int | None, Iterator[bytes]]]:
        """A file's stated size, and its bytes."""
        request = Request(url, timeout=_FILE_SECONDS)
        with _failures(filename), self._session.stream(request) as response:
            if response.status != 200:
                raise NoAnswer(f"status {response.status}")
            yield response.length_remaining, response.stream(CHUNK_BYTES)


@contextmanager
def _failures(subject: str) -> Iterator[None]:
    try:
        yield
    except (NoAnswer, ValueError) as error:
        # A parser's message may quote a URL, which may hold a secret.
        cause = error if isinstance(error, NoAnswer) else "not a page of the simple API"
        raise UpstreamFailed(
            f"upstream did not give {subject} ({cause}). "
            "Try again; if it lasts, check the index's --upstream and its credentials"
        ) from None
