"""What an admin does with tokens and trust rules, over HTTP or on the store itself.

Requests and answers are the JSON of the routes, so that both ways check and show the same.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from index_server.access.rules import Rule, parse_issuer
from index_server.access.tokens import Scope, Token, Tokens, is_past
from index_server.access.trust import Trust
from index_server.errors import Damaged, Forbidden, Unauthorized
from index_server.names import MAX_NAME_LENGTH, parse_patterns
from index_server.storage.interface import Store
from tierwheel.errors import UsageError

MAX_PATTERNS = 1000

Json = dict[str, Any]


class _Request(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    name: str
    projects: list[str] = []
    expires_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _TokenRequest(_Request):
    scope: Literal["read", "publish", "admin"]


class _RuleRequest(_Request):
    issuer: str
    claims: dict[str, str]
    events: tuple[str, ...] = ()


R = TypeVar("R", bound=_Request)


class Administration:
    """`admin` is the token that asks. None is whoever can write to the store, who may do all."""

    def __init__(self, store: Store, by: str, admin: Token | None = None) -> None:
        self._tokens, self._trust = Tokens(store), Trust(store)
        self._by, self._admin = by, admin

    def tokens(self) -> Json:
        return {"tokens": [_shown(token) for token in self._tokens.all() if self._manages(token)]}

    def create_token(self, fields: Json) -> Json:
        asked, now = self._read(fields, _TokenRequest), datetime.now(UTC)
        projects = tuple(asked.projects)
        token = Token(asked.name, Scope(asked.scope), now, self._by, projects, asked.expires_at)
        return _shown(token) | {"token": self._tokens.create(token)}

    def revoke_token(self, name: str, cascade: bool = False) -> Json:
        self._tokens.revoke(name, self._by, self._manages)
        revoked: list[Token | Rule] = []
        # Again until nothing is left, since those tokens may still be making more.
        while (made := self._made_by(name)) and cascade:
            for each in made:
                self._end(each)
            revoked += made
        return {"name": name, "made": _labels(made), "revoked": _labels(revoked)}

    def rules(self) -> Json:
        table = self._trust.read().value
        rules = sorted(filter(self._manages, table.rules.values()), key=lambda r: r.created_at)
        return {"audience": table.audience or None, "rules": list(map(_shown, rules))}

    def add_rule(self, fields: Json) -> Json:
        asked, now = self._read(fields, _RuleRequest), datetime.now(UTC)
        issuer, projects = parse_issuer(asked.issuer), tuple(asked.projects)
        rule = Rule(asked.name, issuer, asked.claims, projects, now, self._by, asked.expires_at)
        rule = msgspec.structs.replace(rule, events=asked.events)
        return _shown(rule) | {"audience": self._trust.add(rule).audience}

    def remove_rule(self, name: str) -> Json:
        self._trust.remove(name, self._by, self._manages)
        return {"name": name}

    def _made_by(self, name: str) -> list[Token | Rule]:
        """What still works of all that the tokens of that name made, directly or not."""
        try:
            tokens, rules = self._tokens.all(), self._trust.read().value.rules.values()
        except Damaged as error:
            unknown = f"{name} is revoked, but what it made is unknown: {error.args[0]}"
            raise Damaged(unknown) from error
        named = {token for token in tokens if token.name == name and self._manages(token)}
        made = descendants(named, tokens, rules)
        return [each for each in made if each.state == "active" and self._manages(each)]

    def _end(self, made: Token | Rule) -> None:
        end = self._trust.remove if isinstance(made, Rule) else self._tokens.revoke
        end(made.name, self._by, lambda namesake: namesake.created_at == made.created_at)

    def _manages(self, other: Token | Rule) -> bool:
        """The rest are hidden: they would give away the names of other projects."""
        return self._admin is None or covers(self._admin.projects, other.projects)

    def _read(self, fields: Json, kind: type[R]) -> R:
        try:
            asked = msgspec.convert(fields, kind)
            asked.expires_at = asked.expires_at and asked.expires_at.astimezone(UTC)
        except (msgspec.ValidationError, OverflowError) as error:
            raise UsageError(f"the request's JSON is wrong ({error}). Correct it") from error
        if is_past(asked.expires_at):
            raise UsageError("--expires is not in the future. Give a later time")
        asked.projects = _patterns(asked.projects)
        if self._admin:
            # A server trusts a token for a moment after its end, which must not make its successor.
            if self._admin not in self._tokens.all():
                raise Unauthorized("this token is revoked. Use another")
            _check_within(self._admin, asked)
        return asked


def descendants(
    makers: set[Token], tokens: Sequence[Token], rules: Iterable[Rule]
) -> list[Token | Rule]:
    """Also those of a token that has ended. `tokens` is all of them, the oldest first."""
    children = defaultdict[Token, list[Token | Rule]](list)
    admins = [token for token in tokens if token.scope is Scope.ADMIN]
    made: list[Token | Rule] = [*tokens, *rules]
    for each in made:
        # A name is used again, so its bearer of that time is meant. If clocks differ, its first.
        if bearers := [t for t in admins if t.name == each.created_by and t is not each]:
            earlier = [token for token in bearers if token.created_at <= each.created_at]
            children[earlier[-1] if earlier else bearers[0]].append(each)
    found = [child for maker in makers for child in children.pop(maker, [])]
    for each in found:  # The list grows as it is read.
        if isinstance(each, Token):
            found += children.pop(each, [])
    return found


def covers(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Whether every project of their patterns is surely one of ours. Empty is every project."""
    return not ours or all(any(_includes(o, t) for o in ours) for t in theirs or ["*"])


def _includes(outer: str, inner: str) -> bool:
    if not re.search(r"[*?\[]", inner):
        return fnmatchcase(inner, outer)
    if "[" in outer + inner:
        return outer in (inner, "*")
    # Read as text, the inner pattern's * can then be matched by a * alone.
    return fnmatchcase(inner, outer.replace("?", "[!*]"))


def _check_within(admin: Token, asked: _Request) -> None:
    if not covers(admin.projects, asked.projects):
        raise Forbidden(
            f"the token {admin.name} is for {', '.join(admin.projects)} alone, and cannot grant "
            "more. Give --project within those"
        )
    if admin.expires_at and (not asked.expires_at or asked.expires_at > admin.expires_at):
        raise Forbidden(
            f"the token {admin.name} expires, and cannot make what outlives it. "
            f"Give --expires {admin.expires_at:%Y-%m-%dT%H:%M:%S}, or sooner"
        )


def _patterns(typed: Iterable[str]) -> list[str]:
    patterns: list[str] = []
    for text in typed:
        if not (found := parse_patterns([text])):
            raise UsageError("--project is empty. Give a name or a pattern, such as 'acme-*'")
        patterns += found
    if len(patterns) > MAX_PATTERNS:
        raise UsageError(f"--project is given more than {MAX_PATTERNS:,} times. Use a pattern")
    for pattern in patterns:
        if len(pattern) > MAX_NAME_LENGTH or not re.fullmatch(r"[a-z0-9*?!\[\]-]+", pattern):
            raise UsageError(
                f"--project {pattern[:MAX_NAME_LENGTH]!r} matches no project's name. "
                "Give a name or a pattern, such as 'acme-*'"
            )
    return patterns


def _labels(made: Iterable[Token | Rule]) -> list[str]:
    return [f"{'rule' if isinstance(each, Rule) else 'token'} {each.name}" for each in made]


def _shown(record: Token | Rule) -> Json:
    return {**msgspec.to_builtins(msgspec.structs.asdict(record)), "state": record.state}
