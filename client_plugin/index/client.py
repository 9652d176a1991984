"""Makes the client's few requests, and turns each failure into one line."""

import argparse
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from client_plugin.index.credentials import find_access, with_keyring_token
from client_plugin.index.network import Network
from tierwheel.index_access import IndexAccess, IndexRequestFailed

if TYPE_CHECKING:
    from client_plugin.index.transport import Answer


class Unreachable(IndexRequestFailed):
    """No answer came."""


class TokenRefused(IndexRequestFailed):
    """The index answered 401."""


class NotOnIndex(IndexRequestFailed):
    """The index answered 404."""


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
        status, content_type, body = self._get(self.access.root + path)
        if status == 404:
            raise NotOnIndex(str(self.not_an_index()))
        if status != 200:
            refusal = self.access.refusal(status, content_type, body.decode(errors="replace"))
            raise TokenRefused(str(refusal)) if status == 401 else refusal
        try:
            return {**json.loads(body)}
        except (ValueError, TypeError, RecursionError) as error:
            raise self.not_an_index() from error

    def not_an_index(self) -> IndexRequestFailed:
        return IndexRequestFailed(
            f"{self.access.root} does not answer as a Tierwheel index does. "
            "Check that it is the index's root URL"
        )

    def fetch_file(self, url: str) -> bytes:
        """A requirements file that the user named by its URL, on any server."""
        from client_plugin.index import transport

        try:
            answer = transport.get(url, self.access, self.network, self.timeout)
            if answer.status == 200:
                return answer.body
            reason = f"status {answer.status}"
        except transport.NoAnswer as error:
            reason = str(error)
        raise IndexRequestFailed(f"cannot read {url} ({reason}). Download it, and pass the file")

    def _get(self, url: str) -> "Answer":
        # Imported here so that `install` can load it while pip is starting.
        from client_plugin.index import transport

        try:
            answer = transport.get(url, self.access, self.network, self.timeout)
        except transport.Untrusted as error:
            raise IndexRequestFailed(
                f"the certificate of {self.access.root} is not trusted ({error}). "
                "For a private CA, set PIP_CERT to its PEM file"
            ) from error
        except transport.NoAnswer as error:
            raise Unreachable(str(self.access.unreachable(error))) from error
        if answer.status == 401 and not self.access.token:
            self.access = with_keyring_token(self.access)
            return self._get(url) if self.access.token else answer
        return answer
