"""tierwheel token create, list, revoke"""

import argparse
from datetime import UTC, datetime

import msgspec

from index_server.access.tokens import Scope, Token, Tokens
from index_server.commands.values import operator
from index_server.names import parse_patterns
from index_server.storage.opening import add_store_argument, open_store, store_location
from tierwheel.console import CommandParser, print_json, print_table, progress
from tierwheel.errors import UsageError
from tierwheel.quantities import parse_duration

_EXAMPLE = "tierwheel token create ci --scope publish --project 'acme-*' --expires 90d"


def main(argv: list[str]) -> int:
    parser = CommandParser("tierwheel token", "Manage the access tokens of a store.", _EXAMPLE)
    actions = parser.add_subparsers(required=True, metavar="{create,list,revoke}")

    create = actions.add_parser("create", help="print a new token, once", example=_EXAMPLE)
    create.add_argument("name", help="recorded beside each change that the token makes")
    create.add_argument(
        "--scope", required=True, type=str.lower, choices=[scope.value for scope in Scope]
    )
    create.add_argument(
        "--project", metavar="PATTERN", action="append", help="limit it to these projects"
    )
    create.add_argument("--expires", metavar="WHEN", help="a duration (90d) or a date (UTC)")
    create.set_defaults(run=_create)

    listing = actions.add_parser("list", help="show every token", example="tierwheel token list")
    listing.add_json_flag()
    listing.set_defaults(run=_list)

    revoke = actions.add_parser("revoke", help="end a token", example="tierwheel token revoke ci")
    revoke.add_argument("name")
    revoke.set_defaults(run=_revoke)

    for action in (create, listing, revoke):
        add_store_argument(action)
    args = parser.parse_args(argv)
    args.run(args)
    return 0


def _create(args: argparse.Namespace) -> None:
    if args.project and not all(parse_patterns([typed]) for typed in args.project):
        raise UsageError("--project is empty. Leave it out for a token that covers every project")
    token = Token(
        name=args.name,
        scope=Scope(args.scope),
        created_at=datetime.now(UTC),
        created_by=operator(),
        projects=parse_patterns(args.project or []),
        expires_at=None if args.expires is None else _expiry(args.expires),
    )
    print(Tokens(open_store(store_location(args), create=True)).create(token))


def _list(args: argparse.Namespace) -> None:
    tokens = Tokens(open_store(store_location(args))).all()
    if args.json:
        fields = [msgspec.structs.asdict(token) | {"state": token.state} for token in tokens]
        print_json(msgspec.to_builtins(fields))
        return
    rows = (
        [
            token.name,
            token.scope,
            ", ".join(token.projects) or "all",
            f"{token.expires_at:%Y-%m-%d %H:%M} UTC" if token.expires_at else "never",
            token.state,
        ]
        for token in tokens
    )
    print_table(["NAME", "SCOPE", "PROJECTS", "EXPIRES", "STATE"], rows)


def _revoke(args: argparse.Namespace) -> None:
    Tokens(open_store(store_location(args))).revoke(args.name, operator())
    progress(f"revoked {args.name}; every server refuses it within 2 seconds")


def _expiry(typed: str) -> datetime:
    try:
        if typed.strip()[-1:].lower() in "smhdw":
            moment = datetime.now(UTC) + parse_duration("--expires", typed)
        else:
            moment = datetime.fromisoformat(typed.strip())
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise UsageError("--expires is a duration or a date, such as 90d or 2030-01-31") from None
    if moment <= datetime.now(UTC):
        raise UsageError(f"--expires {typed} is not in the future. Give a later time")
    return moment
