"""The signing keys of the issuers that rules name, found by OpenID Connect Discovery."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic
from typing import Any, TypeVar

import msgspec
from jwt import PyJWK, PyJWTError

from index_server.access.rules import is_private_channel
from index_server.errors import UpstreamFailed
from tierwheel.errors import TierwheelError
from tierwheel.http.network import Network
from tierwheel.http.session import NoAnswer, Request, Session
from tierwheel.python.pip_settings import read_pip_settings

T = TypeVar("T")

# Public-key algorithms alone: with a shared secret, whoever can read the keys could sign.
ALGORITHMS = (
    *(f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)),
    "EdDSA",
)
DEADLINE_SECONDS = 8
KEEP_SECONDS = 300
# While the issuer does not answer.
STALE_SECONDS = 3600
# Anyone can send an unknown key's id, and must not make the index flood the issuer.
PAUSE_SECONDS = 5
MAX_DOCUMENT_BYTES = 1024**2


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


@dataclass(frozen=True)
class Keys:
    # As the issuer itself spells it, which is how its tokens must.
    issuer: str = ""
    keys: list[PyJWK] = field(default_factory=list)
    fetched: float = -inf

    def named(self, key_id: str | None) -> PyJWK | None:
        """A token may leave the id out only where there is one key."""
        found = [key for key in self.keys if key_id in (None, key.key_id)]
        return found[0] if found and (key_id or len(found) == 1) else None


@dataclass
class _Issuer:
    keys: Keys = field(default_factory=Keys)
    # Why the last fetch failed, if it did.
    failure: str | None = None
    quiet_until: float = -inf
    fetching: "asyncio.Future[None] | None" = None


class Issuers:
    def __init__(self) -> None:
        self._known: dict[str, _Issuer] = {}
        # A silent issuer must not take the threads that reads of the store need.
        self._threads = ThreadPoolExecutor(8, "issuer")

    async def keys_of(self, url: str, key_id: str | None) -> Keys:
        """Fetched again when they are old, or lack that key. Callers share one fetch."""
        issuer = self._known.setdefault(url, _Issuer())
        is_fresh = monotonic() - issuer.keys.fetched < KEEP_SECONDS
        if is_fresh and issuer.keys.named(key_id):
            return issuer.keys
        if (not issuer.fetching or issuer.fetching.done()) and monotonic() >= issuer.quiet_until:
            issuer.quiet_until = monotonic() + PAUSE_SECONDS if is_fresh else -inf
            loop = asyncio.get_running_loop()
            issuer.fetching = loop.run_in_executor(self._threads, _refresh, issuer, url)
        assert issuer.fetching
        ended, _ = await asyncio.wait([issuer.fetching], timeout=DEADLINE_SECONDS)
        failure = issuer.failure if ended else f"no answer within {DEADLINE_SECONDS} seconds"
        is_usable = monotonic() - issuer.keys.fetched < STALE_SECONDS and issuer.keys.named(key_id)
        if failure and not is_usable:
            raise UpstreamFailed(
                f"the issuer {url} did not give its keys ({failure}). "
                "Try again; if it lasts, check that the index's servers can reach it"
            )
        return issuer.keys


def _refresh(issuer: _Issuer, url: str) -> None:
    try:
        issuer.keys, issuer.failure = _fetch(url), None
    except (NoAnswer, TierwheelError) as error:
        issuer.failure, issuer.quiet_until = str(error), monotonic() + PAUSE_SECONDS


def _fetch(url: str) -> Keys:
    started = monotonic()
    # These keys decide who publishes, so pip's trusted hosts have no say.
    network = replace(Network.from_settings(read_pip_settings()), trusted_hosts=(), retries=0)
    session, ends_at = Session(network), started + DEADLINE_SECONDS
    found = _get(session, f"{url}/.well-known/openid-configuration", _Discovery, ends_at)
    if found.issuer.rstrip("/") != url:
        raise NoAnswer(f"it calls itself {found.issuer[:200]!r}")
    is_downgrade = url.startswith("https:") and not found.jwks_uri.startswith("https:")
    if is_downgrade or not is_private_channel(found.jwks_uri):
        raise NoAnswer("its jwks_uri is not an https:// URL")
    keys = []
    for fields in _get(session, found.jwks_uri, _KeySet, ends_at).keys:
        with suppress(PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
            key = PyJWK(fields)
            if key.algorithm_name in ALGORITHMS and key.public_key_use in (None, "sig"):
                keys.append(key)
    return Keys(found.issuer, keys, started)


def _get(session: Session, url: str, kind: type[T], ends_at: float) -> T:
    request = Request(url, deadline=ends_at - monotonic(), follows_redirects=False)
    with session.stream(request) as response:
        if response.status != 200:
            raise NoAnswer(f"status {response.status}")
        if len(body := response.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
            raise NoAnswer(f"an answer above {MAX_DOCUMENT_BYTES >> 20} MiB")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise NoAnswer("not the JSON of an OpenID Connect issuer") from None
