"""Trust rules: which CI jobs may publish which projects. Pure functions."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from fnmatch import translate
from ipaddress import ip_address
from urllib.parse import urlsplit

from index_server.access.presets import GITHUB, PRESETS, check_branches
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
    # Allowed beside the safe ones.
    events: tuple[str, ...] = ()

    @property
    def state(self) -> str:
        if self.removed_at:
            return "removed"
        return "expired" if is_past(self.expires_at) else "active"

    @property
    def has_known_issuer(self) -> bool:
        return any(f"{self.issuer}/".startswith(f"{preset.issuer}/") for preset in PRESETS)

    @property
    def ids(self) -> list[str]:
        """Those of its claims that tie it to one repository."""
        subjects = tuple(preset.subject_prefix for preset in PRESETS)
        is_a_name = self.has_known_issuer or self.claims.get("sub", "").startswith(subjects)
        names = _ID_CLAIMS if is_a_name else (*_ID_CLAIMS, "sub")
        return [name for name in names if "*" not in self.claims.get(name, "*")]

    def unmet(self, claims: Claims) -> list[str]:
        """The names of the claims that keep a job out."""
        names = [name for name, wanted in self.claims.items() if not _fits(claims, name, wanted)]
        for name, safe in self._safe_values(claims).items():
            value = claim_text(claims, name)
            # A rule's claim lets another value in only by its name, never by a *.
            if name in claims and not (value and value in (*safe, self.claims.get(name))):
                names.append(name)
        return names

    def _safe_values(self, claims: Claims) -> dict[str, tuple[str | None, ...]]:
        """With any other, a job that bears a trusted id and branch may be a stranger's doing."""
        # On GitLab, `project_id` is a merge request's source, though its target runs the job.
        own_project = {"job_project_id": (claim_text(claims, "project_id"),)}
        return {**own_project, **{p.event: p.safe_events + self.events for p in PRESETS}}


def check_rule(rule: Rule) -> None:
    check_name(rule.name, "rule")
    if not rule.projects:
        raise UsageError("a rule must name what it may publish. Add --project NAME")
    if max(len(rule.claims), len(rule.events)) > MAX_CLAIMS:
        raise UsageError(f"a rule has at most {MAX_CLAIMS} claims, and as many events. Name fewer")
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
    if not all(re.fullmatch(r"[a-z_]{1,64}", event) for event in rule.events):
        raise UsageError("--allow-event names one event, such as workflow_run. Repeat it for more")
    # Another service may use the same name for its id, and have no branches.
    is_of_a_preset = "environment" in rule.claims or rule.has_known_issuer
    if is_of_a_preset and any(preset.repository_id in rule.claims for preset in PRESETS):
        check_branches(rule.claims)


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


def _fits(claims: Claims, name: str, wanted: str) -> bool:
    text, pattern = claim_text(claims, name), translate(re.sub(r"[?\[]", r"[\g<0>]", wanted))
    # GitHub takes Release and release for one environment. To GitLab they are two.
    ignores_case = name == "environment" and GITHUB.repository_id in claims
    flags = re.IGNORECASE | re.ASCII if ignores_case else re.NOFLAG
    return text is not None and bool(re.match(pattern, text, flags))
