"""Makes the client's few requests, and turns each failure into one line."""

import argparse
import json
import ssl
from base64 import b64encode
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request

from client_plugin.index.credentials import find_access, with_keyring_token
from client_plugin.index.network import Network
from tierwheel import __version__
from tierwheel.index_access import IndexAccess, IndexRequestFailed

MAX_ANSWER_BYTES = 64 * 1024**2
ACCEPT = "application/vnd.pypi.simple.v1+json, application/json;q=0.9"


class NotOnIndex(IndexRequestFailed):
    """The index answered 404."""


class Unreachable(IndexRequestFailed):
    """No answer came."""


class IndexClient:
    def __init__(self, access: IndexAccess, network: Network, timeout: float = 30) -> None:
        self.access = access
        self.network = network
        self.timeout = timeout

    @classmethod
    def from_arguments(
        cls, args: argparse.Namespace, pip_settings: Mapping[str, str], timeout: float = 30
    ) -> "IndexClient":
        return cls(find_access(args), Network.from_settings(pip_settings), timeout)

    def whoami(self) -> dict[str, Any]:
        """The token's name, scope, projects and expiry. It proves that index and token work."""
        return self.get_json("api/v1/whoami")

    def get_json(self, path: str) -> dict[str, Any]:
        try:
            answer = json.loads(self._get(path))
        except (ValueError, RecursionError):
            answer = None
        if not isinstance(answer, dict):
            raise self.not_an_index()
        return answer

    def not_an_index(self) -> IndexRequestFailed:
        return IndexRequestFailed(
            f"{self.access.root} does not answer as a Tierwheel index does. "
            "Check that it is the index's root URL"
        )

    def fetch_file(self, url: str) -> bytes:
        """A requirements file that the user named by its URL, on any server."""
        parts = urlsplit(url)
        credentials, _, host = parts.netloc.rpartition("@")
        try:
            request = Request(parts._replace(netloc=host).geturl())
            if credentials:
                basic = b64encode(unquote(credentials).encode()).decode()
                request.add_unredirected_header("Authorization", f"Basic {basic}")
            return self._open(request)
        except (OSError, HTTPException, ValueError) as error:
            raise IndexRequestFailed(
                f"cannot read {url} ({error}). Download it, and pass the file"
            ) from error

    def _get(self, path: str) -> bytes:
        try:
            return self._open(Request(self.access.root + path, headers={"Accept": ACCEPT}))
        except HTTPError as error:
            with error:
                body = error.read(4096).decode(errors="replace")
            if error.code == 401 and not self.access.token:
                self.access = with_keyring_token(self.access)
                if self.access.token:
                    return self._get(path)
            refusal = self.access.refusal(error.code, error.headers.get("Content-Type", ""), body)
            if error.code == 404:
                raise NotOnIndex(str(self.not_an_index())) from error
            raise refusal from error
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, ssl.SSLCertVerificationError):
                raise IndexRequestFailed(
                    f"the certificate of {self.access.root} is not trusted "
                    f"({reason.verify_message}). For a private CA, set PIP_CERT to its PEM file"
                ) from error
            raise Unreachable(str(self.access.unreachable(reason))) from error

    def _open(self, request: Request) -> bytes:
        request.add_header("User-Agent", f"tierwheel/{__version__}")
        with self.network.opener(self.access).open(request, timeout=self.timeout) as response:
            body: bytes = response.read(MAX_ANSWER_BYTES + 1)
        if len(body) > MAX_ANSWER_BYTES:
            raise HTTPException(f"the answer is above {MAX_ANSWER_BYTES >> 20} MiB")
        return body
