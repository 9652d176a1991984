"""One HTTP request, made with the standard library alone."""

import http.client
import ssl
import urllib.request
from base64 import b64encode
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from client_plugin.index.network import Network
from tierwheel import __version__
from tierwheel.errors import UsageError
from tierwheel.index_access import IndexAccess

MAX_ANSWER_BYTES = 64 * 1024**2
HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, */*;q=0.1",
    "User-Agent": f"tierwheel/{__version__}",
}


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes


class NoAnswer(Exception):
    pass


class Untrusted(NoAnswer):
    """The server's certificate does not verify."""


def get(url: str, access: IndexAccess, network: Network, timeout: float) -> Answer:
    proxies = dict.fromkeys(("http", "https"), network.proxy) if network.proxy else None
    handlers = (urllib.request.ProxyHandler(proxies), _Https(network), _Authorise(access))
    try:
        try:
            response = urllib.request.build_opener(*handlers).open(_request(url), timeout=timeout)
        except HTTPError as refusal:
            response = refusal
        with response:
            body = response.read(MAX_ANSWER_BYTES + 1)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        if isinstance(reason, ssl.SSLCertVerificationError):
            raise Untrusted(reason.verify_message) from error
        raise NoAnswer(reason) from error
    if len(body) > MAX_ANSWER_BYTES:
        raise NoAnswer(f"the answer is above the limit of {MAX_ANSWER_BYTES >> 20} MiB")
    return Answer(response.status, response.headers.get("Content-Type", ""), body)


def _request(url: str) -> urllib.request.Request:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), headers=HEADERS)
    if credentials:
        basic = b64encode(unquote(credentials).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    return request


class _Https(urllib.request.HTTPSHandler):
    """Loads certificates at the first use: that takes longer than a request on plain HTTP."""

    def __init__(self, network: Network) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)
        self.network = network

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        url = urlsplit(request.full_url)
        is_trusted = not {url.hostname, url.netloc}.isdisjoint(self.network.trusted_hosts)
        context = _tls_context(self.network, verify=not is_trusted)
        return self.do_open(http.client.HTTPSConnection, request, context=context)


@cache
def _tls_context(network: Network, *, verify: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if path := network.cert:
            is_folder = Path(path).is_dir()
            context.load_verify_locations(*((None, path) if is_folder else (path,)))
        if path := network.client_cert:
            context.load_cert_chain(path)
    except OSError as error:
        raise UsageError(
            f"cannot load the certificate {path} ({error.strerror}). Name a file in PEM format"
        ) from error
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class _Authorise(urllib.request.BaseHandler):
    """Gives the token to the index alone, wherever a redirect may lead."""

    def __init__(self, access: IndexAccess) -> None:
        self.access = access

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if request.full_url.startswith(self.access.root):
            for name, value in self.access.headers.items():
                request.add_unredirected_header(name, value)
        return request

    https_request = http_request
