"""The signing keys of the issuers that rules name, found by OpenID Connect Discovery.

`jwt.PyJWKClient` does no discovery, has no limit on an answer's size or total time, and has no keys
while an issuer is down.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import msgspec
from jwt import PyJWK, PyJWTError

from index_server.access.rules import is_private_channel
from index_server.cache import Cache
from index_server.errors import UpstreamFailed
from index_server.lanes import ISSUER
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


class Keys(NamedTuple):
    # As the issuer itself spells it, which is how its tokens must.
    issuer: str
    keys: list[PyJWK]
    fetched: float

    def named(self, key_id: str | None) -> PyJWK | None:
        """A token may leave the id out only where there is one key."""
        found = [key for key in self.keys if key_id in (None, key.key_id)]
        return found[0] if found and (key_id or len(found) == 1) else None


class Issuers:
    def __init__(self) -> None:
        self._keys: dict[str, Keys] = {}
        # Why each recent fetch failed. Empty for one that did not.
        self._failures = Cache[tuple[str, bool], str](MAX_DOCUMENT_BYTES)

    async def keys_of(self, url: str, key_id: str | None) -> Keys:
        """Fetched again when they are old, or lack that key. Callers share one fetch."""
        fresh = self._kept(url, KEEP_SECONDS)
        if fresh and fresh.named(key_id):
            return fresh
        # The two reasons pause apart, so that a key which is newer than a routine fetch is found.
        reason, fetch = (url, fresh is None), partial(ISSUER.run, partial(self._refresh, url))
        try:
            fetching = self._failures.get(reason, fetch, PAUSE_SECONDS)
            failure = await asyncio.wait_for(fetching, DEADLINE_SECONDS)
        except TimeoutError:
            failure = f"no answer within {DEADLINE_SECONDS} seconds"
        if (keys := self._kept(url, STALE_SECONDS)) and (keys.named(key_id) or not failure):
            return keys
        raise UpstreamFailed(
            f"the issuer {url} did not give its keys ({failure}). "
            "Try again; if it lasts, check that the index's servers can reach it"
        )

    def _kept(self, url: str, max_age: float) -> Keys | None:
        keys = self._keys.get(url)
        return keys if keys and monotonic() - keys.fetched < max_age else None

    def _refresh(self, url: str) -> str:
        try:
            self._keys[url] = _fetch(url)
        except (NoAnswer, TierwheelError) as error:
            return str(error)
        return ""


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
    if (answer := session.send(request, MAX_DOCUMENT_BYTES)).status != 200:
        raise NoAnswer(f"status {answer.status}")
    try:
        return msgspec.json.decode(answer.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise NoAnswer("not the JSON of an OpenID Connect issuer") from None
