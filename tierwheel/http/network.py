"""How to reach a server from here: a private CA, a client certificate, a proxy, patience."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tierwheel.errors import UsageError
from tierwheel.settings import is_on

if TYPE_CHECKING:
    from ssl import SSLContext


def is_web_url(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_whole = parts.hostname and parts.port != 0 and not re.search(r"\s", url)
        return parts.scheme in ("http", "https") and bool(is_whole)
    return False


@dataclass(frozen=True)
class Network:
    """pip's own settings decide, so that whatever lets pip in lets Tierwheel and uv in too."""

    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    reads_proxy_variables: bool = True
    trusted_hosts: tuple[str, ...] = ()
    # The seconds that a server may stay silent.
    timeout: float = 60
    retries: int = 3

    @classmethod
    def from_settings(cls, settings: Mapping[str, str]) -> "Network":
        hosts = f"{settings.get('trusted-host', '')} {os.environ.get('UV_INSECURE_HOST', '')}"
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        cert = settings.get("cert") or bundle
        timeout = settings.get("timeout") or settings.get("default-timeout") or cls.timeout
        try:
            return cls(
                cert=str(Path(cert).expanduser()) if cert else None,
                client_cert=settings.get("client-cert"),
                proxy=settings.get("proxy"),
                # To pip, an empty --proxy means none at all.
                reads_proxy_variables=not is_on(settings.get("no-proxy-env"))
                and settings.get("proxy") != "",
                trusted_hosts=tuple(hosts.split()),
                timeout=float(timeout),
                retries=int(settings.get("retries", cls.retries)),
            )
        except ValueError:
            raise UsageError("pip's `timeout` or `retries` is not a number. Correct it") from None

    def proxy_for(self, url: str) -> str | None:
        from urllib.request import getproxies, proxy_bypass

        parts, found = urlsplit(url), getproxies() if self.reads_proxy_variables else {}
        usual = found.get(parts.scheme) or found.get("all")
        proxy = self.proxy or (usual if usual and not proxy_bypass(parts.netloc) else None)
        return proxy and (proxy if "://" in proxy else f"http://{proxy}")

    def verifies(self, url: str) -> bool | None:
        """Whether the server's certificate is checked. None where there is none."""
        parts = urlsplit(url)
        is_trusted = not {parts.hostname, parts.netloc}.isdisjoint(self.trusted_hosts)
        return not is_trusted if parts.scheme == "https" else None

    def tls_context(self, verify: bool) -> "SSLContext":
        import ssl

        context = ssl.create_default_context()
        try:
            if path := self.cert:
                context.load_verify_locations(*((None, path) if Path(path).is_dir() else (path,)))
            if path := self.client_cert:
                context.load_cert_chain(path)
        except OSError as error:
            raise UsageError(
                f"cannot load the certificate {path} ({error.strerror}). Name a file in PEM format"
            ) from error
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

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
            "NO_PROXY": None if self.reads_proxy_variables or self.proxy else "*",
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
        }
        return {name: value for name, value in wanted.items() if value}
