"""Every command's way to the index, which turns each failure into one line."""

import argparse
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from tierwheel.errors import TierwheelError
from tierwheel.http.credentials import keyring_login, netrc_login
from tierwheel.http.network import Network
from tierwheel.index.access import IndexAccess
from tierwheel.index.options import chosen_index
from tierwheel.python.pip_settings import read_pip_settings

if TYPE_CHECKING:
    from tierwheel.http.session import Answer, Session
    from tierwheel.ranking import ListedFile

# For a command that can go on without the index: a container may be waiting to start.
BRIEF_SECONDS = 5


class IndexRequestFailed(TierwheelError):
    """The index could not be reached, or it refused."""


class Unreachable(IndexRequestFailed):
    """No answer came."""


class TokenRefused(IndexRequestFailed):
    """The index answered 401."""


class IndexFault(IndexRequestFailed):
    """The index answered 500."""


class NotOnIndex(IndexRequestFailed):
    """The index answered 404."""


def connect(
    args: argparse.Namespace,
    pip_settings: Mapping[str, str] | None = None,
    *,
    briefly: bool = False,
) -> "IndexClient":
    """Tierwheel's own settings come first, then netrc. The keyring waits for a 401."""
    access = chosen_index(args)
    if login := None if access.token else netrc_login(access.host):
        access = IndexAccess.parse(access.root, login[1])
    network = Network.from_settings(read_pip_settings() if pip_settings is None else pip_settings)
    return IndexClient(access, replace(network, timeout=BRIEF_SECONDS) if briefly else network)


class IndexClient:
    def __init__(self, access: IndexAccess, network: Network) -> None:
        self.access = access
        self.network = network

    def whoami(self) -> dict[str, Any]:
        """The token's name, scope, projects and expiry. It proves that index and token work."""
        with self.reading():
            return {**json.loads(self.ask("api/v1/whoami").body)}

    def files_of(self, project: str) -> list["ListedFile"]:
        """Of every tier, with upstream's where the index serves those."""
        from tierwheel.index.pages import ACCEPT, read_page

        _, content_type, body, url = self.ask(f"all/simple/{quote(project, '')}/", headers=ACCEPT)
        with self.reading():
            if "json" not in content_type:
                raise ValueError(content_type)
            return read_page(project, content_type, body, url).files

    def ask(self, path: str, **request: Any) -> "Answer":
        """`request` holds the other fields of a `Request`. Only a success is returned."""
        answer = self._send(self.access.root + path, request)
        wants_token = answer.status == 401 and not self.access.token
        if wants_token and (login := keyring_login(self.access.root)) and login[1]:
            self.access = IndexAccess.parse(self.access.root, login[1])
            return self.ask(path, **request)
        if answer.status != 200:
            raise self._refusal(answer)
        return answer

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around the parsing of an answer, which may be a sign-in page or another server's."""
        try:
            yield
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise IndexRequestFailed(self._not_an_index()) from error

    def fetch_file(self, url: str) -> bytes:
        """A requirements file that the user named by its URL, on any server."""
        try:
            if (answer := self._send(url, {})).status == 200:
                return answer.body
            reason = f"status {answer.status}"
        except IndexRequestFailed as error:
            reason = str(error.__cause__)
        raise IndexRequestFailed(f"cannot read {url} ({reason}). Download it, and pass the file")

    def token_refused(self) -> TokenRefused:
        cause = "does not accept this token" if self.access.token else "needs a token"
        return TokenRefused(
            f"the index at {self.access.root} {cause}. "
            "Set TIERWHEEL_TOKEN to one from `tierwheel token create`"
        )

    @cached_property
    def _session(self) -> "Session":
        # Imported here so that `install` can load it while pip is starting.
        from tierwheel.http.session import Session

        return Session(self.network)

    def _send(self, url: str, request: dict[str, Any]) -> "Answer":
        from tierwheel.http.session import NoAnswer, Request, Untrusted

        root = self.access.root
        self._session.logins |= self.access.logins
        try:
            return self._session.send(Request(url, **request))
        except Untrusted as error:
            raise IndexRequestFailed(
                f"the certificate of {root} is not trusted ({error}). "
                "For a private CA, set PIP_CERT to its PEM file"
            ) from error
        except NoAnswer as error:
            raise Unreachable(
                f"cannot reach the index at {root} ({error}). "
                "Check the URL, and that `tierwheel serve` is running"
            ) from error

    def _refusal(self, answer: "Answer") -> IndexRequestFailed:
        """The index explains itself in one line of plain text; a proxy's page is left out."""
        if answer.status == 401:
            return self.token_refused()
        kind = {404: NotOnIndex, 500: IndexFault}.get(answer.status, IndexRequestFailed)
        text = " ".join(answer.body[:1000].decode(errors="replace").split())
        if answer.content_type.startswith("text/plain") and text not in ("", "Not Found"):
            return kind(f"the index answered {answer.status}: {text}")
        return kind(self._not_an_index(f" (status {answer.status})"))

    def _not_an_index(self, detail: str = "") -> str:
        return (
            f"{self.access.root} does not answer as a Tierwheel index does{detail}. "
            "Check that it is the index's root URL"
        )
