"""The trust rules and the tokens minted under them, as the store holds them.

They share one document, so that a single swap checks the rule, spends the identity and mints the
token.
"""

import secrets
import uuid
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from msgspec.structs import replace

from index_server.access.presets import PRESETS
from index_server.access.rules import Rule, check_rule
from index_server.access.tokens import Scope, Token, digest_of, is_past, new_secret
from index_server.errors import Conflict, Forbidden, NameInUse, NotFound
from index_server.storage.documents import Documents, Record, Snapshot
from index_server.storage.interface import Store

if TYPE_CHECKING:
    from index_server.access.identities import Identity

TRUST_KEY = "trust.json"
# Tells a server which document to look in.
MINTED_SUFFIX = "_ci"
MINTED_LIFE = timedelta(minutes=15)
MAX_RULES = 1000
MAX_GRANTS_PER_RULE = 1000
# So that a replica whose clock is ahead does not forget what another would still accept.
_CLOCK_MARGIN = timedelta(minutes=5)


class Grant(Record, frozen=True):
    token: Token
    # The ids of the rules that it was minted under.
    rules: tuple[str, ...]
    # The fingerprint of the identity token that was spent on it.
    identity: str
    # Until the token and that identity token have both expired.
    keep_until: datetime


class TrustTable(Record, frozen=True):
    # Drawn with the first rule, so that an identity token for another index is of no use here.
    audience: str = ""
    # By a random id, since a name is free again once its rule is removed.
    rules: dict[str, Rule] = {}  # noqa: RUF012 - msgspec copies a default.
    # By the hash of the token.
    grants: dict[str, Grant] = {}  # noqa: RUF012

    def __post_init__(self) -> None:
        """Each of these would grant too much, so the document is read as damaged."""
        if not all(rule.claims and rule.projects for rule in self.rules.values()):
            raise ValueError("a rule lacks its claims or its projects")
        for grant in self.grants.values():
            if not (grant.token.projects and grant.token.expires_at and grant.rules):
                raise ValueError("a minted token lacks its limits")
            if not all(key in self.rules for key in grant.rules):
                raise ValueError("a minted token's rule is missing")

    @property
    def active_rules(self) -> dict[str, Rule]:
        return {key: rule for key, rule in self.rules.items() if rule.state == "active"}

    @property
    def issuers(self) -> set[str]:
        return {rule.issuer for rule in self.active_rules.values()}

    def token(self, digest: str) -> Token | None:
        """Removing a rule revokes what was minted under it."""
        if (grant := self.grants.get(digest)) is None:
            return None
        removals = filter(None, (self.rules[key].removed_at for key in grant.rules))
        return replace(grant.token, revoked_at=next(removals, grant.token.revoked_at))


class Trust:
    def __init__(self, store: Store) -> None:
        self._documents = Documents(store, TrustTable())

    def read(self) -> Snapshot[TrustTable]:
        return self._documents.read(TRUST_KEY)

    def add(self, rule: Rule) -> TrustTable:
        check_rule(rule)
        key, audience = uuid.uuid4().hex, f"tierwheel-{secrets.token_hex(6)}"

        def add(table: TrustTable) -> TrustTable:
            others = [other.name for k, other in table.active_rules.items() if k != key]
            if rule.name in others:
                raise NameInUse(
                    f"a rule named {rule.name} exists. Choose another name, "
                    f"or run: tierwheel trust remove {rule.name}"
                )
            if len(others) >= MAX_RULES:
                raise Conflict(f"an index has at most {MAX_RULES:,} rules. Remove some")
            rules = {key: rule} | table.rules
            return replace(table, audience=table.audience or audience, rules=rules)

        return self._update(add)

    def remove(self, name: str, by: str, among: Callable[[Rule], bool]) -> None:
        def mark(table: TrustTable) -> TrustTable:
            named = {key: r for key, r in table.rules.items() if r.name == name and among(r)}
            if not named:
                raise NotFound(f"there is no rule named {name!r}. See: tierwheel trust list")
            removed = {
                key: replace(rule, removed_at=datetime.now(UTC), removed_by=by)
                for key, rule in named.items()
                if not rule.removed_at
            }
            return replace(table, rules=table.rules | removed)

        self._update(mark)

    def mint(self, identity: "Identity") -> tuple[str, Token]:
        """Spends the identity token. Returns the secret, which is kept nowhere."""
        secret = new_secret() + MINTED_SUFFIX
        digest = digest_of(secret.encode())

        def add(table: TrustTable) -> TrustTable:
            if digest in table.grants:
                return table
            return replace(table, grants=table.grants | {digest: _grant(table, identity)})

        return secret, self._update(add).grants[digest].token

    def burn(self, digest: str) -> None:
        def mark(table: TrustTable) -> TrustTable:
            if (grant := table.grants.get(digest)) is None or grant.token.revoked_at:
                return table
            burnt = replace(grant, token=replace(grant.token, revoked_at=datetime.now(UTC)))
            return replace(table, grants=table.grants | {digest: burnt})

        self._update(mark)

    def merge(self, others: Snapshot[TrustTable]) -> None:
        """What either side has removed, spent or burnt stays so."""

        def union(table: TrustTable) -> TrustTable:
            removed = {key: rule for key, rule in table.rules.items() if rule.removed_at}
            burnt = {key: grant for key, grant in table.grants.items() if grant.token.revoked_at}
            return TrustTable(
                table.audience or others.value.audience,
                table.rules | others.value.rules | removed,
                table.grants | others.value.grants | burnt,
            )

        self._update(union)

    def _update(self, change: Callable[[TrustTable], TrustTable]) -> TrustTable:
        """Each write drops the grants that no longer matter."""

        def pruned(table: TrustTable) -> TrustTable:
            table = change(table)
            kept = {key: g for key, g in table.grants.items() if not is_past(g.keep_until)}
            return replace(table, grants=kept)

        return self._documents.update(TRUST_KEY, pruned)


def _grant(table: TrustTable, identity: "Identity") -> Grant:
    rules = _rules_for(table, identity)
    kept = [grant for grant in table.grants.values() if not is_past(grant.keep_until)]
    if any(grant.identity == identity.fingerprint for grant in kept):
        raise Forbidden(
            "this identity token was spent before, and each is good for one use. "
            "Publish all files with one command, or run the job again"
        )
    for key, rule in rules.items():
        if sum(key in grant.rules for grant in kept) >= MAX_GRANTS_PER_RULE:
            raise Forbidden(
                f"the rule {rule.name} has spent {MAX_GRANTS_PER_RULE:,} recent identity tokens, "
                "which is the limit. Try again when some have expired"
            )
    now = datetime.now(UTC)
    expires_at = min([now + MINTED_LIFE, *filter(None, (r.expires_at for r in rules.values()))])
    token = Token(
        name="+".join(sorted(rule.name for rule in rules.values())),
        scope=Scope.UPLOAD,
        created_at=now,
        created_by=str(identity),
        projects=tuple(sorted({project for rule in rules.values() for project in rule.projects})),
        expires_at=expires_at,
    )
    keep_until = max(expires_at, identity.valid_until) + _CLOCK_MARGIN
    return Grant(token, tuple(rules), identity.fingerprint, keep_until)


def _rules_for(table: TrustTable, identity: "Identity") -> dict[str, Rule]:
    rules = {key: r for key, r in table.active_rules.items() if r.issuer == identity.issuer}
    if met := {key: rule for key, rule in rules.items() if not rule.unmet(identity.claims)}:
        return met
    # Anyone with an account at the issuer can ask, so only a repository's own rule is named.
    for rule in rules.values():
        unmet = rule.unmet(identity.claims)
        if set(unmet).isdisjoint(rule.ids):
            claim, way_out = unmet[0], "See: tierwheel trust list"
            if claim in {preset.event for preset in PRESETS} - rule.claims.keys():
                way_out = "A stranger may be able to start it. If not, the rule needs --allow-event"
            raise Forbidden(
                f"the rule {rule.name} does not allow a job whose {claim} is "
                f"{identity.quote(claim)}. {way_out}"
            )
    raise Forbidden(f"no rule trusts {identity}. An admin adds one with: tierwheel trust add")
