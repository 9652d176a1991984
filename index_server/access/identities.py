"""Checks an identity token: the signed statement of a CI service about one of its jobs.

No message here quotes the token itself.
"""

import json
from collections.abc import Container
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import jwt

from index_server.access.issuers import ALGORITHMS, PAUSE_SECONDS, Issuers, Keys
from index_server.access.rules import Claims, claim_text
from index_server.access.tokens import digest_of
from index_server.errors import BadRequest, Forbidden

LEEWAY_SECONDS = 30
# GitLab's last as long as the job may. This bounds how long a spent one must be remembered.
MAX_AGE_SECONDS = 24 * 3600
_MAX_QUOTED = 200


@dataclass(frozen=True)
class Identity:
    issuer: str
    claims: Claims
    # The same for each use of one identity token.
    fingerprint: str
    valid_until: datetime

    def __str__(self) -> str:
        """Who, at which service, and in which of GitHub's runs or GitLab's jobs."""
        runs = (name for name in ("run_id", "job_id") if name in self.claims)
        where = f"{self.quote('sub')} at {urlsplit(self.issuer).netloc}"
        return ", ".join([where, *(f"{name} {self.quote(name)}" for name in runs)])

    def quote(self, name: str) -> str:
        return _as_text(claim_text(self.claims, name) or "none")


def stated_issuer(token: str) -> str:
    """What a token says of itself: enough to choose the keys, and to be trusted no further."""
    try:
        header = jwt.get_unverified_header(token)
        issuer = jwt.decode(token, options={"verify_signature": False}).get("iss")
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise BadRequest(
            "this is not an identity token. Send the JWT that the CI service gave the job"
        ) from None
    if header.get("alg") not in ALGORITHMS:
        raise _refusal(
            "is not signed with an issuer's private key", "Send it as the CI service gave it"
        )
    if not isinstance(issuer, str):
        raise _refusal("lacks the claim iss", "Use an OpenID Connect identity token")
    return issuer.rstrip("/")


async def verify(token: str, audience: str, trusted: Container[str], issuers: Issuers) -> Identity:
    if (issuer := stated_issuer(token)) not in trusted:
        raise _refusal(
            f"is from {_as_text(issuer)}, which no rule of this index names",
            "An admin adds one with: tierwheel trust add",
        )
    key_id = jwt.get_unverified_header(token).get("kid")
    claims = _decode(token, audience, await issuers.keys_of(issuer, key_id), key_id)
    valid_until = min(int(claims["exp"]), int(claims["iat"]) + MAX_AGE_SECONDS) + LEEWAY_SECONDS
    if valid_until <= datetime.now(UTC).timestamp():
        raise _refusal(f"is more than {MAX_AGE_SECONDS // 3600} hours old", "Run the job again")
    # Never the signature: it has other spellings, which verify just as well.
    unique = json.dumps([issuer, claims.get("jti") or token.rpartition(".")[0]])
    until = datetime.fromtimestamp(valid_until, UTC)
    return Identity(issuer, claims, digest_of(unique.encode()), until)


def _decode(token: str, audience: str, keys: Keys, key_id: str | None) -> dict[str, Any]:
    if (key := keys.named(key_id)) is None:
        raise _refusal(
            "is signed with a key that its issuer does not list",
            f"If the key is new, try again in {PAUSE_SECONDS} seconds",
        )
    try:
        claims = jwt.decode(
            token,
            key.key,
            [key.algorithm_name],
            options={"require": ["iss", "sub", "aud", "iat", "exp"]},
            audience=audience,
            issuer=keys.issuer,
            leeway=LEEWAY_SECONDS,
        )
        if claims["aud"] not in (audience, [audience]):
            raise jwt.InvalidAudienceError  # Each of the others could spend it here.
        return claims
    except jwt.ExpiredSignatureError:
        raise _refusal("has expired", "Run the job again, or check the server's clock") from None
    except jwt.ImmatureSignatureError:
        raise _refusal("is not valid yet", "Check the server's clock") from None
    except jwt.InvalidAudienceError:
        raise _refusal("is for another audience", f"Ask for one for {audience} alone") from None
    except jwt.MissingRequiredClaimError as error:
        way_out = "Use an OpenID Connect identity token"
        raise _refusal(f"lacks the claim {error.claim}", way_out) from None
    except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
        raise _refusal("has a wrong signature", "Send it as the CI service gave it") from None
    except (jwt.PyJWTError, TypeError, ValueError, OverflowError):
        raise _refusal("has a malformed claim", "Use an OpenID Connect identity token") from None


def _refusal(cause: str, way_out: str) -> Forbidden:
    return Forbidden(f"this identity token {cause}. {way_out}")


def _as_text(claim: str) -> str:
    """A branch's name is anyone's text, and ends up in terminals."""
    return "".join(c if c.isprintable() else "\ufffd" for c in claim[:_MAX_QUOTED])
