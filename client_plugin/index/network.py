"""How to reach the index from here: a private CA, a client certificate, a proxy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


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
