"""Tokens as the store holds them: hashes alone, and revoked ones for ever."""

import hashlib
import re
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum

from msgspec.structs import replace

from index_server.errors import NameInUse, NotFound
from index_server.storage.documents import Documents, Record, Snapshot
from index_server.storage.interface import Store
from tierwheel.console import TOKEN_PREFIX
from tierwheel.errors import UsageError

TOKENS_KEY = "tokens.json"


class Scope(StrEnum):
    """Each scope includes those before it."""

    READ = "read"
    # Of minted tokens alone.
    UPLOAD = "upload"
    PUBLISH = "publish"
    ADMIN = "admin"

    def includes(self, other: "Scope") -> bool:
        order = list(Scope)
        return order.index(self) >= order.index(other)


class Token(Record, frozen=True):
    name: str
    scope: Scope
    created_at: datetime
    created_by: str
    # Empty is every project.
    projects: tuple[str, ...] = ()
    expires_at: datetime | None = None
    revoked_at: datetime | None = None
    revoked_by: str | None = None

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if is_past(self.expires_at) else "active"

    @property
    def author(self) -> str:
        """What the history records. A minted token is named after its rule, which jobs share."""
        return f"{self.name} ({self.created_by})" if self.scope is Scope.UPLOAD else self.name


class TokenTable(Record, frozen=True):
    by_sha256: dict[str, Token] = {}  # noqa: RUF012 - msgspec copies a default.

    def token(self, digest: str) -> Token | None:
        return self.by_sha256.get(digest)


def is_past(moment: datetime | None) -> bool:
    return moment is not None and moment <= datetime.now(UTC)


def check_name(name: str, kind: str) -> None:
    if not re.fullmatch(r"\w[\w.@+-]{0,63}", name):
        raise UsageError(f"a {kind}'s name is up to 64 letters, digits and . _ @ + -")


def new_secret() -> str:
    return TOKEN_PREFIX + secrets.token_hex(32)


def digest_of(secret: bytes) -> str:
    """Tokens are 256 random bits, so a slow password hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


class Tokens:
    def __init__(self, store: Store) -> None:
        self._documents = Documents(store, TokenTable())

    def read(self) -> Snapshot[TokenTable]:
        return self._documents.read(TOKENS_KEY)

    def all(self) -> list[Token]:
        return sorted(self.read().value.by_sha256.values(), key=lambda token: token.created_at)

    def create(self, token: Token) -> str:
        """Returns the secret, which is kept nowhere."""
        check_name(token.name, "token")
        secret = new_secret()
        digest = digest_of(secret.encode())

        def add(table: TokenTable) -> TokenTable:
            for other_digest, other in table.by_sha256.items():
                if other.name == token.name and other.state == "active" and other_digest != digest:
                    raise NameInUse(
                        f"a token named {token.name} exists. Choose another name, "
                        f"or run: tierwheel token revoke {token.name}"
                    )
            return TokenTable({digest: token} | table.by_sha256)

        self._documents.update(TOKENS_KEY, add)
        return secret

    def revoke(self, name: str, by: str, among: Callable[[Token], bool] = lambda _: True) -> None:
        def mark(table: TokenTable) -> TokenTable:
            named = {key: t for key, t in table.by_sha256.items() if t.name == name and among(t)}
            if not named:
                raise NotFound(f"there is no token named {name!r}. See: tierwheel token list")
            revoked = {
                digest: replace(token, revoked_at=datetime.now(UTC), revoked_by=by)
                for digest, token in named.items()
                if not token.revoked_at
            }
            return TokenTable(table.by_sha256 | revoked)

        self._documents.update(TOKENS_KEY, mark)

    def merge(self, others: Snapshot[TokenTable]) -> None:
        """A token that either side has revoked stays revoked."""

        def union(table: TokenTable) -> TokenTable:
            revoked = {key: token for key, token in table.by_sha256.items() if token.revoked_at}
            return TokenTable(table.by_sha256 | others.value.by_sha256 | revoked)

        self._documents.update(TOKENS_KEY, union)
