"""Trust rules: which CI jobs may publish which projects. Pure functions."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from ipaddress import ip_address
from urllib.parse import urlsplit

from index_server.access.presets import PRESETS
from index_server.access.tokens import check_name, is_past
from index_server.storage.documents import Record
from tierwheel.errors import UsageError
from tierwheel.http.network import is_web_url

MAX_CLAIMS = 20
MAX_CLAIM_LENGTH = 500

Claims = Mapping[str, object]

# Each names one repository or pipeline for ever. The last two are Buildkite's and CircleCI's.
_ID_CLAIMS = (
    *(preset.repository_id for preset in PRESETS),
    "pipeline_id",
    "oidc.circleci.com/project-id",
)


class Rule(Record, frozen=True):
    name: str
    # With no slash at its end.
    issuer: str
    # All must match. In a value, * stands for any text.
    claims: dict[str, str]
    projects: tuple[str, ...]
    created_at: datetime
    created_by: str
    expires_at: datetime | None = None
    # A removed rule stays, so that `store copy` carries its removal.
    removed_at: datetime | None = None
    removed_by: str | None = None

    @property
    def state(self) -> str:
        if self.removed_at:
            return "removed"
        return "expired" if is_past(self.expires_at) else "active"

    @property
    def ids(self) -> list[str]:
        """Those of its claims that tie it to one repository."""
        subject = self.claims.get("sub", "")
        is_a_name = any(
            f"{self.issuer}/".startswith(f"{preset.issuer}/")
            or subject.startswith(preset.subject_prefix)
            for preset in PRESETS
        )
        names = _ID_CLAIMS if is_a_name else (*_ID_CLAIMS, "sub")
        return [name for name in names if "*" not in self.claims.get(name, "*")]

    def unmet(self, claims: Claims) -> list[str]:
        """The names of the claims that keep a job out."""
        names = [name for name, wanted in self.claims.items() if not _fits(claims, name, wanted)]
        return names + [name for name in _signs_of_a_stranger(claims) if name not in self.claims]


def check_rule(rule: Rule) -> None:
    check_name(rule.name, "rule")
    if not rule.projects:
        raise UsageError("a rule must name what it may publish. Add --project NAME")
    if len(rule.claims) > MAX_CLAIMS:
        raise UsageError(f"a rule has at most {MAX_CLAIMS} claims. Leave some out")
    for text in (*rule.claims, *rule.claims.values()):
        if not 0 < len(text) <= MAX_CLAIM_LENGTH or not text.isprintable():
            raise UsageError(
                f"a claim's name and its value are each 1 to {MAX_CLAIM_LENGTH} printable "
                "characters. Write one as --claim NAME=VALUE"
            )
    if not rule.ids:
        raise UsageError(
            "this rule could match any repository, or whichever takes over a name. Tie it to an "
            f"id: --github ID, --gitlab ID, or a --claim with no * of {', '.join(_ID_CLAIMS)} "
            "or, at other services, sub"
        )


def parse_issuer(typed: str) -> str:
    typed = typed.strip()
    is_plain = re.fullmatch(r"[!-~]{1,500}", typed) and not re.search("[@?#]", typed)
    if not is_plain or not is_private_channel(typed):
        raise UsageError(
            "an issuer is an https:// URL with no query or password, such as "
            "https://gitlab.example.com. Copy the `iss` claim of its identity tokens"
        )
    parts = urlsplit(typed)
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def is_private_channel(url: str) -> bool:
    """Whether nobody on the way can change an answer: HTTPS, or HTTP within this machine."""
    if not is_web_url(url):
        return False
    parts = urlsplit(url)
    with suppress(ValueError):
        if ip_address(parts.hostname or "").is_loopback:
            return True
    return parts.scheme == "https" or parts.hostname == "localhost"


def claim_text(claims: Claims, name: str) -> str | None:
    """A number or a boolean as JSON writes it. None for a list, an object or no value."""
    value = claims.get(name)
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, int) else None


def _signs_of_a_stranger(claims: Claims) -> Iterator[str]:
    """Such a job bears a trusted repository's id and branch, and is let in only on request."""
    # On GitHub, anyone can start one from a fork.
    if claims.get("event_name") == "pull_request_target":
        yield "event_name"
    # On GitLab, `project_id` is a merge request's source, though its target runs the job.
    if claim_text(claims, "job_project_id") not in (None, claim_text(claims, "project_id")):
        yield "job_project_id"


def _fits(claims: Claims, name: str, wanted: str) -> bool:
    text = claim_text(claims, name)
    return text is not None and fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", wanted))
