"""Makes a request: with which credentials, through which proxy, and how often."""

import math
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from ssl import SSLCertVerificationError
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from tierwheel import __version__
from tierwheel.http import pacing
from tierwheel.http.credentials import netrc_login
from tierwheel.http.network import Network
from tierwheel.http.pure_urllib3 import urllib3

MAX_ANSWER_BYTES = 64 * 1024**2
MAX_REDIRECTS = 10
CONNECT_SECONDS = 10
# A replica's restart need not fail a deploy. The pauses are 0, 1 and 2 seconds.
_RETRY_POLICY: dict[str, Any] = {
    "status_forcelist": (502, 503, 504),
    "allowed_methods": None,
    "other": 0,
    "backoff_factor": 0.5,
    "respect_retry_after_header": False,
    "raise_on_status": False,
}


class Request(NamedTuple):
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = {}
    # Iterated again for each attempt.
    body: bytes | Iterable[bytes] | None = None
    # In place of the network's.
    timeout: float | None = None
    # The seconds for all of it: redirects, headers and body.
    deadline: float = math.inf
    follows_redirects: bool = True


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes
    # After any redirects.
    url: str


class NoAnswer(Exception):
    """The message is the reason alone. It holds no URL, and so no secret."""


class Untrusted(NoAnswer):
    """The server's certificate does not verify."""


class Session:
    """Threads may share one. Every request must be safe to repeat."""

    def __init__(self, network: Network) -> None:
        self._network = network
        # The Authorization header for each prefix of URLs, wherever a link or redirect may lead.
        self.logins: dict[str, str] = {}

    def without_credentials(self, url: str) -> str:
        """They are kept for that server's other URLs, as pip keeps them."""
        parts = urlsplit(url)
        for scheme in (parts.scheme, "https") if "@" in parts.netloc else ():
            self.logins[f"{scheme}://{parts.netloc.rpartition('@')[2]}/"] = _basic_in(url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    def send(self, request: Request, limit: int = MAX_ANSWER_BYTES) -> Answer:
        headers = {"Accept-Encoding": "gzip", **request.headers}
        with self.stream(request._replace(headers=headers)) as response:
            body = response.read(limit + 1, decode_content=True)
            if len(body) > limit:
                raise NoAnswer(f"the answer is above the limit of {limit >> 20} MiB")
        content_type = response.headers.get("Content-Type", "")
        return Answer(response.status, content_type, body, response.url or "")

    @contextmanager
    def stream(self, request: Request) -> Iterator[urllib3.BaseHTTPResponse]:
        """It gives the bytes as they were sent: some servers label a .tar.gz as encoded."""
        ends_at = monotonic() + request.deadline
        try:
            for _ in range(MAX_REDIRECTS + 1):
                url = self.without_credentials(request.url)
                pacing.ends_at.set(ends_at)
                with self._open(request._replace(url=url)) as response:
                    follows = request.follows_redirects and request.method == "GET"
                    if not follows or not (to := response.get_redirect_location()):
                        response.url = url
                        yield response
                        return
                request = request._replace(url=urljoin(url, to))
            raise NoAnswer(f"more than {MAX_REDIRECTS} redirects")
        except urllib3.exceptions.HTTPError as error:
            cause: BaseException = error
            while cause.__cause__ or cause.__context__:
                cause = cause.__cause__ or cause.__context__ or cause
            if isinstance(cause, SSLCertVerificationError):
                raise Untrusted(cause.verify_message) from error
            raise NoAnswer(cause if isinstance(cause, OSError) else type(cause).__name__) from error

    def _open(self, request: Request) -> urllib3.BaseHTTPResponse:
        network, url = self._network, request.url
        headers = {"User-Agent": f"tierwheel/{__version__}", **request.headers}
        if prefix := max(filter(url.startswith, list(self.logins)), key=len, default=None):
            headers["Authorization"] = self.logins[prefix]
        elif login := netrc_login(urlsplit(url).hostname or ""):
            headers["Authorization"] = basic(*login)
        seconds = request.timeout or network.timeout
        # urllib3 sends a body under the limit for connecting.
        connect = seconds if request.body else min(seconds, CONNECT_SECONDS)
        return _pools(network, network.proxy_for(url), network.verifies(url)).urlopen(
            request.method,
            url,
            body=request.body,
            headers=headers,
            redirect=False,
            retries=_Retry(network.retries, **_RETRY_POLICY),
            timeout=urllib3.Timeout(connect=connect, read=seconds),
            preload_content=False,
            decode_content=False,
        )


class _Retry(urllib3.Retry):
    def increment(self, *arguments: Any, **details: Any) -> "_Retry":
        timeouts = (urllib3.exceptions.ConnectTimeoutError, urllib3.exceptions.ReadTimeoutError)
        if type(details.get("error")) in timeouts:
            raise details["error"]  # A timeout is waited for only once.
        return super().increment(*arguments, **details)


def basic(user: str, password: str) -> str:
    return "Basic " + b64encode(f"{user}:{password}".encode()).decode()


def _basic_in(url: str) -> str:
    return basic(unquote(urlsplit(url).username or ""), unquote(urlsplit(url).password or ""))


@cache
def _pools(network: Network, proxy: str | None, verify: bool | None) -> urllib3.PoolManager:
    # The user has asked for a trusted host.
    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    options: dict[str, Any] = {"maxsize": 32}
    if verify is not None:
        options["ssl_context"] = network.tls_context(verify)
    if proxy and "@" in proxy:
        options["proxy_headers"] = {"Proxy-Authorization": _basic_in(proxy)}
    pools = urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)
    pools.pool_classes_by_scheme = pacing.POOLS
    return pools
