"""Talks to the upstream index. Every call blocks."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import pypi_simple
import requests
import urllib3
from packaging.utils import NormalizedName
from requests.auth import HTTPBasicAuth

from index_server.catalog.distributions import parse_filename
from index_server.errors import UpstreamFailed
from index_server.storage.interface import CHUNK_BYTES
from index_server.upstream.listing import UpstreamFile
from tierwheel import __version__
from tierwheel.errors import InvalidDistribution, UsageError

# To connect, and between bytes. The stored page must be served before pip gives up.
_PAGE_TIMEOUT = (3, 7)
_FILE_TIMEOUT = (5, 60)
_DIGEST_LENGTHS = {"md5": 32, "sha1": 40, "sha224": 56, "sha256": 64, "sha384": 96, "sha512": 128}


class Remote:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(pypi_simple.PYPI_SIMPLE_ENDPOINT if url.lower() == "pypi" else url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError("--upstream is `pypi`, or a URL such as https://example.com/simple/")
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"tierwheel/{__version__}"
        if parts.username or parts.password:
            credentials = (
                unquote(text or "").encode() for text in (parts.username, parts.password)
            )
            self._basic = HTTPBasicAuth(*credentials)
            self._session.auth = self._authorise
        self._index = pypi_simple.PyPISimple(
            self.url, session=self._session, accept=pypi_simple.ACCEPT_JSON_PREFERRED
        )

    def files_of(self, project: NormalizedName) -> tuple[UpstreamFile, ...]:
        """Empty when upstream says that it has no such project."""
        with _failures(f"the page of {project}"):
            try:
                page = self._index.get_project_page(project, timeout=_PAGE_TIMEOUT)
            except pypi_simple.NoSuchProjectError:
                return ()
        files = tuple(filter(None, (_adopt(project, package) for package in page.packages)))
        if not files and page.repository_version is None:
            # A proxy's sign-in or maintenance page comes with status 200 too.
            raise UpstreamFailed(
                f"upstream answered for {project} with a page that lists none of its files. "
                "Check the index's --upstream"
            )
        return files

    @contextmanager
    def download(self, url: str, filename: str) -> Iterator[tuple[int | None, Iterator[bytes]]]:
        """A file's stated size and its bytes as sent: some servers label a .tar.gz as encoded."""
        headers = {"Accept-Encoding": "identity"}
        with (
            _failures(filename),
            self._session.get(url, headers=headers, stream=True, timeout=_FILE_TIMEOUT) as response,
        ):
            response.raise_for_status()
            chunks = response.raw.stream(CHUNK_BYTES, decode_content=False)
            yield response.raw.length_remaining, chunks

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """A page may link anywhere. The session applies this same test to redirects."""
        if not self._session.should_strip_auth(self.url, request.url):  # type: ignore[no-untyped-call]
            self._basic(request)
        return request


def _adopt(project: NormalizedName, found: pypi_simple.DistributionPackage) -> UpstreamFile | None:
    """None for eggs, installers and stray links."""
    try:
        owner, version = parse_filename(found.filename)
    except InvalidDistribution:
        return None
    if owner != project:
        return None
    return UpstreamFile(
        filename=found.filename,
        version=str(version),
        url=found.url,
        digests=_checkable(found.digests),
        size=found.size,
        uploaded_at=found.upload_time,
        requires_python=found.requires_python or "",
        metadata_digests=_checkable(found.metadata_digests or {}) if found.has_metadata else None,
        yanked=(found.yanked_reason or "") if found.is_yanked else None,
    )


def _checkable(digests: dict[str, str]) -> dict[str, str]:
    return {
        algorithm: digests[algorithm].lower()
        for algorithm, length in _DIGEST_LENGTHS.items()
        if re.fullmatch(f"[0-9a-fA-F]{{{length}}}", digests.get(algorithm, ""))
    }


@contextmanager
def _failures(subject: str) -> Iterator[None]:
    """Names the kind of failure alone: a URL in a library's message may hold a secret."""
    try:
        yield
    except (
        requests.RequestException,
        urllib3.exceptions.HTTPError,
        pypi_simple.UnsupportedContentTypeError,
        pypi_simple.UnsupportedRepoVersionError,
        ValueError,
    ) as error:
        cause = type(error).__name__
        if isinstance(error, requests.HTTPError) and error.response is not None:
            cause = f"status {error.response.status_code}"
        raise UpstreamFailed(
            f"upstream did not give {subject} ({cause}). "
            "Try again; if it lasts, check the index's --upstream and its credentials"
        ) from None
