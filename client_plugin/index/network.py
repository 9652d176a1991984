"""How to reach the index from here: a private CA, a client certificate, a proxy."""

import http.client
import os
import ssl
import urllib.request
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from tierwheel.errors import UsageError
from tierwheel.index_access import IndexAccess


class Network(NamedTuple):
    """pip's own settings decide, so that whatever lets pip in lets Tierwheel and uv in too."""

    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> "Network":
        hosts = f"{settings.get('trusted-host', '')} {os.environ.get('UV_INSECURE_HOST', '')}"
        cert = settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
        return cls(
            cert=str(Path(cert).expanduser()) if cert else None,
            client_cert=settings.get("client-cert"),
            proxy=settings.get("proxy"),
            trusted_hosts=tuple(hosts.split()),
        )

    @property
    def pip_variables(self) -> dict[str, str]:
        """Not every pip reads SSL_CERT_FILE, as Python and uv do."""
        cert = self.cert or os.environ.get("SSL_CERT_FILE")
        return {"PIP_CERT": cert} if cert else {}

    @property
    def uv_variables(self) -> dict[str, str]:
        """Most programs obey these, so they are for uv's own process alone."""
        wanted = {
            "SSL_CERT_DIR" if Path(self.cert or "").is_dir() else "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            "HTTP_PROXY": self.proxy,
            "HTTPS_PROXY": self.proxy,
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
        }
        return {name: value for name, value in wanted.items() if value}

    def opener(self, access: IndexAccess) -> urllib.request.OpenerDirector:
        proxies = dict.fromkeys(("http", "https"), self.proxy) if self.proxy else None
        return urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), _Https(self), _Authorise(access)
        )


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
