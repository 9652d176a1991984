"""The one client of our own index: a method for each route, and one line for each failure.

What is slow to import is imported late, so that `install` can load it while pip is starting.
"""

import argparse
import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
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
    from tierwheel.index.published import PublishedProject
    from tierwheel.ranking import ListedFile

Json = dict[str, Any]

# For a command that can go on without the index: a container may be waiting to start.
BRIEF_SECONDS = 5
# The answer to an upload waits until gigabytes are checked and stored.
_UPLOAD_SECONDS = 1800
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, application/json"}
_NOT_OUR_JSON = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class IndexRequestFailed(TierwheelError):
    """The index could not be reached, or it refused. Then `code` is the index's own."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Unreachable(IndexRequestFailed):
    """No answer came."""


class TokenRefused(IndexRequestFailed):
    """The index answered 401."""


class NotOnIndex(IndexRequestFailed):
    """The index itself says that it has no such thing. A wrong URL is never taken for this."""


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
    network = replace(network, timeout=BRIEF_SECONDS) if briefly else network
    return IndexClient(access, network, ["--index", access.root] if args.index else [])


class IndexClient:
    def __init__(self, access: IndexAccess, network: Network, flags: Sequence[str] = ()) -> None:
        self.access = access
        self.network = network
        self.flags = flags

    def command(self, *words: str) -> str:
        """One to print, which reaches this index as the running command did."""
        return shlex.join(["tierwheel", *words, *self.flags])

    def whoami(self) -> Json:
        """The token's name, scope, projects and expiry. It proves that index and token work."""
        return self.call("GET", api_path("whoami"), "scope")

    def project_names(self) -> list[str]:
        """Those that are hosted or blocked."""
        return list(self.call("GET", api_path("projects"), "projects")["projects"])

    def mirrored_names(self) -> list[str]:
        """Those that the index has served from upstream."""
        return list(self.call("GET", "api/v1/projects?upstream=true", "upstream")["upstream"])

    def offered(self, project: str) -> list["ListedFile"]:
        """Of every tier, with upstream's where the index serves those. An unknown one has none."""
        from tierwheel.index.pages import read_page

        with suppress(NotOnIndex), self.reading():
            answer = self.ask(f"all/simple/{quote(project, '')}/")
            return read_page(project, "application/json", answer.body, answer.url).files
        return []

    def details(self, project: str) -> Json:
        return self.call("GET", api_path("projects", project), "files")

    def published(self, project: str) -> "PublishedProject":
        """An unknown project has nothing."""
        from tierwheel.index.published import PublishedProject

        with suppress(NotOnIndex), self.reading():
            return PublishedProject.from_json(self.details(project))
        return PublishedProject(project)

    def change(self, project: str, *route: str, body: object) -> "PublishedProject":
        """Any route below a project's that takes a POST, such as releases/1.0/yank."""
        from tierwheel.index.published import PublishedProject

        details = self.call("POST", api_path("projects", project, *route), "files", body)
        with self.reading():
            return PublishedProject.from_json(details)

    def set_overlay(self, project: str, enabled: bool | None) -> None:
        """None leaves it to the index."""
        self.call("PUT", api_path("projects", project, "overlay"), "overlay", {"enabled": enabled})

    def upload(self, files: Mapping[Path, str], **fields: str) -> list[str]:
        """One project's files, with their sha256, as one commit. Returns the new ones' names."""
        from tierwheel.index.form import UploadForm

        form = UploadForm(files, fields)
        request = {"method": "POST", "body": form, "timeout": _UPLOAD_SECONDS}
        answer = self.ask("api/v1/publish", form.headers, **request)
        with self.reading():
            return list(json.loads(answer.body)["added"])

    def is_damaged(self, file: "ListedFile") -> bool:
        """Has the index hold its own copy of a published file to the hash."""
        url = f"{self.access.root}files/{file.name.project}/{file.sha256}/{quote(file.filename)}"
        request = {"headers": {"Cache-Control": "no-cache"}, "timeout": _UPLOAD_SECONDS}
        # A 4xx is no damage: an sdist has no metadata, and a blocked file is forbidden.
        worst = max(self._send(url + s, method="HEAD", **request).status for s in ("", ".metadata"))
        if worst > 500:
            raise Unreachable(f"the index cannot check {file.filename} (status {worst}). Try again")
        return worst == 500

    def tokens(self) -> Json:
        return self.call("GET", api_path("tokens"), "tokens")

    def create_token(self, fields: Json) -> Json:
        return self.call("POST", api_path("tokens"), "token", fields)

    def revoke_token(self, name: str, cascade: bool) -> Json:
        query = "?cascade=true" if cascade else ""
        return self.call("DELETE", api_path("tokens", name) + query, "revoked")

    def rules(self) -> Json:
        return self.call("GET", api_path("trust"), "rules")

    def add_rule(self, fields: Json) -> Json:
        return self.call("POST", api_path("trust"), "audience", fields)

    def remove_rule(self, name: str) -> Json:
        return self.call("DELETE", api_path("trust", name), "name")

    def fetch_file(self, url: str) -> bytes:
        """A requirements file that the user named by its URL, on any server."""
        try:
            if (answer := self._send(url)).status == 200:
                return answer.body
            reason = f"status {answer.status}"
        except IndexRequestFailed as error:
            reason = str(error.__cause__)
        raise IndexRequestFailed(f"cannot read {url} ({reason}). Download it, and pass the file")

    def call(self, method: str, path: str, expected: str, body: object = None) -> Json:
        """Sends JSON and returns JSON. The `expected` key tells that it is the index's."""
        content = None if body is None else json.dumps(body).encode()
        answer = self.ask(path, {"Content-Type": "application/json"}, method=method, body=content)
        with self.reading():
            found: Json = json.loads(answer.body)
            return found | {expected: found[expected]}

    def ask(self, path: str, headers: Mapping[str, str] = {}, **request: Any) -> "Answer":
        """`request` holds the other fields of a `Request`. Only a success is returned."""
        answer = self._send(self.access.root + path, headers={**headers, **_ACCEPT}, **request)
        wants_token = answer.status == 401 and not self.access.token
        if wants_token and (login := keyring_login(self.access.root)) and login[1]:
            self.access = IndexAccess.parse(self.access.root, login[1])
            return self.ask(path, headers, **request)
        if answer.status != 200:
            raise self._refusal(answer)
        return answer

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around the parsing of an answer, which may be a sign-in page or another server's."""
        try:
            yield
        except _NOT_OUR_JSON as error:
            raise self._not_an_index() from error

    def token_refused(self) -> TokenRefused:
        cause = "does not accept this token" if self.access.token else "needs a token"
        return TokenRefused(
            f"the index at {self.access.root} {cause}. "
            "Set TIERWHEEL_TOKEN to one from `tierwheel token create`"
        )

    @cached_property
    def _session(self) -> "Session":
        from tierwheel.http.session import Session

        return Session(self.network)

    def _send(self, url: str, **request: Any) -> "Answer":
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
        """The index explains itself in JSON, with a code. A proxy's page is left out."""
        if answer.status == 401:
            return self.token_refused()
        with suppress(*_NOT_OUR_JSON):
            error = json.loads(answer.body)
            if (code := error["code"]) != "no_route":
                kind = NotOnIndex if code == "not_found" else IndexRequestFailed
                return kind(f"the index answered {answer.status}: {error['message'][:2000]}", code)
        return self._not_an_index(f" (status {answer.status})")

    def _not_an_index(self, detail: str = "") -> IndexRequestFailed:
        return IndexRequestFailed(
            f"{self.access.root} does not answer as a Tierwheel index does{detail}. "
            "Check that it is the index's root URL, and that the index is upgraded"
        )


def api_path(*segments: str) -> str:
    return "/".join(["api/v1", *(quote(each, safe="", errors="replace") for each in segments)])
