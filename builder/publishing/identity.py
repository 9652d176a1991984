"""Publishing from CI with no secret: trades the job's identity token for one of the index's."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.http.network import Network, is_web_url
from tierwheel.http.session import NoAnswer, Request, Session
from tierwheel.index.access import IndexAccess
from tierwheel.index.client import IndexClient, IndexRequestFailed, TokenRefused

_OURS = "TIERWHEEL_ID_TOKEN"
_GITHUB_URL, _GITHUB_TOKEN = "ACTIONS_ID_TOKEN_REQUEST_URL", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"
# Ours, or the one that uv reads on GitLab, which is named after the audience.
_VARIABLE = re.compile(r"TIERWHEEL_(\w+_)?ID_TOKEN")
# How a job gets an identity, by the variable that tells its service.
_WAYS = {
    "GITHUB_ACTIONS": "`permissions: id-token: write`",
    "GITLAB_CI": f"{_OURS} under `id_tokens`",
}


@contextmanager
def as_this_job(client: IndexClient) -> Iterator[IndexClient]:
    """A client with a minted token, where the job has an identity and no token to publish with.

    A job often has a token that reads as well, for its other commands.
    """
    minted = _mint(client) if _should_mint(client) else None
    try:
        yield minted or client
    except TokenRefused as error:
        way = next((way for service, way in _WAYS.items() if os.environ.get(service)), None)
        if minted:
            raise TierwheelError(
                "the index no longer accepts this job's token: it has expired, or its rule was "
                "removed. Run the job again, which sends only what is missing"
            ) from error
        if way and not client.access.token:
            raise TokenRefused(f"{error}; or, under a trust rule, give this job {way}") from error
        raise
    finally:
        if minted:
            with suppress(IndexRequestFailed):  # It expires in minutes anyway.
                minted.call("POST", "_/oidc/burn-token", "success", {"token": minted.access.token})


def _should_mint(client: IndexClient) -> bool:
    names = (name for name, value in os.environ.items() if value.strip())
    has_identity = any(name == _GITHUB_URL or _VARIABLE.fullmatch(name) for name in names)
    return has_identity and (not client.access.token or client.whoami()["scope"] == "read")


def _mint(usual: IndexClient) -> IndexClient:
    client = IndexClient(IndexAccess(usual.access.root), usual.network, usual.flags)
    audience = str(client.call("GET", "_/oidc/audience", "audience")["audience"])
    identity = _identity_token(audience, client.network)
    minted = str(client.call("POST", "_/oidc/mint-token", "token", {"token": identity})["token"])
    client.access = IndexAccess.parse(client.access.root, minted)
    progress("publishing with this job's identity")
    return client


def _identity_token(audience: str, network: Network) -> str:
    if not audience.startswith("tierwheel-"):
        # Or a server could collect identities that are good at a cloud provider.
        raise TierwheelError(f"the index asks for the foreign audience {audience!r}. Check its URL")
    for name in (re.sub(r"\W", "_", audience).upper() + "_ID_TOKEN", _OURS):
        if token := os.environ.get(name, "").strip():
            return token
    if url := os.environ.get(_GITHUB_URL, "").strip():
        return _from_github(url, audience, network)
    raise TierwheelError(f"this job has no identity token for {audience}. Put one in {_OURS}")


def _from_github(url: str, audience: str, network: Network) -> str:
    secret = os.environ.get(_GITHUB_TOKEN, "").strip()
    session = Session(network)
    session.logins[url] = f"Bearer {secret}"
    try:
        if not is_web_url(url) or not re.fullmatch(r"[!-~]+", secret):
            raise NoAnswer(f"{_GITHUB_URL} or {_GITHUB_TOKEN} is wrong")
        query = ("&" if "?" in url else "?") + urlencode({"audience": audience})
        answer = session.send(Request(url + query))
        if answer.status != 200:
            raise NoAnswer(f"status {answer.status}")
        return str(json.loads(answer.body)["value"])
    except (NoAnswer, ValueError, KeyError, TypeError) as error:
        cause = error if isinstance(error, NoAnswer) else "its answer has none"
        raise TierwheelError(
            f"GitHub gave this job no identity token ({cause}). "
            "Check that the job has `permissions: id-token: write`, and run it again"
        ) from None
