"""Who sent a request, and what they may do."""

import base64
import binascii
from dataclasses import dataclass

from packaging.utils import NormalizedName

from index_server.access.tokens import TOKENS_KEY, Scope, Token, TokenTable, digest_of
from index_server.access.trust import MINTED_SUFFIX, TRUST_KEY, TrustTable
from index_server.errors import Forbidden, Unauthorized
from index_server.freshness import FreshReads
from index_server.names import matches
from index_server.storage.documents import Documents
from index_server.storage.interface import Store

_NEEDS_TOKEN = "this needs a token, as the password of any user name or as a Bearer token"


@dataclass(slots=True)
class Caller:
    # None is an anonymous reader.
    token: Token | None
    sees_everything: bool

    def sees(self, project: NormalizedName) -> bool:
        """Answer a project that is not seen exactly as one that does not exist."""
        return self.sees_everything or bool(self.token and matches(project, self.token.projects))

    @property
    def is_minted(self) -> bool:
        return self.token is not None and self.token.scope is Scope.UPLOAD

    def has(self, scope: Scope) -> bool:
        return self.token is not None and self.token.scope.includes(scope)

    def require(self, scope: Scope, project: NormalizedName | None = None) -> str:
        """Returns the name to record beside a change."""
        if self.token is None:
            raise Unauthorized(_NEEDS_TOKEN)
        if not self.has(scope):
            scope = Scope.PUBLISH if scope is Scope.UPLOAD else scope
            raise Forbidden(
                f"the token {self.token.name} has the scope {self.token.scope}, and this needs "
                f"{scope}. An admin makes one with: tierwheel token create NAME --scope {scope} "
                "--index URL"
            )
        if project and self.token.projects and not matches(project, self.token.projects):
            raise Forbidden(
                f"the token {self.token.name} is for {', '.join(self.token.projects)} alone. "
                f"Use one that covers {project}"
            )
        return self.token.author


class Authenticator:
    def __init__(self, store: Store, *, anonymous_read: bool) -> None:
        self.tokens = FreshReads(Documents(store, TokenTable()).read)
        self.trust = FreshReads(Documents(store, TrustTable()).read)
        self._anonymous_read = anonymous_read

    async def identify(self, authorization: bytes | None) -> Caller:
        if authorization is None:
            if not self._anonymous_read:
                raise Unauthorized(_NEEDS_TOKEN)
            return Caller(None, sees_everything=True)
        secret = _secret_in(authorization)
        is_minted = secret.endswith(MINTED_SUFFIX.encode())
        tables, key = (self.trust, TRUST_KEY) if is_minted else (self.tokens, TOKENS_KEY)
        digest = digest_of(secret)
        token = (await tables.get(key)).value.token(digest)
        token = token or (await tables.recheck(key)).value.token(digest)
        if token is None or token.state != "active":
            way_out = "An admin makes a new one with `tierwheel token create`"
            raise Unauthorized(
                f"this token is {token.state if token else 'unknown'}. "
                + ("Run the job again" if is_minted else way_out)
            )
        return Caller(token, sees_everything=self._anonymous_read or not token.projects)

    def forget(self) -> None:
        """After a write, so that this process obeys it at once."""
        self.tokens.forget(TOKENS_KEY)
        self.trust.forget(TRUST_KEY)


def _secret_in(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    match scheme.lower():
        case b"bearer":
            return credentials.strip()
        case b"basic":
            try:
                user, _, password = base64.b64decode(credentials).partition(b":")
            except binascii.Error:
                raise Unauthorized(_NEEDS_TOKEN) from None
            # pip sends the token of https://TOKEN@host/ as the user name.
            return password.strip() or user.strip()
    raise Unauthorized(_NEEDS_TOKEN)
