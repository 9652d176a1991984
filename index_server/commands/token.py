"""tierwheel token create, list, revoke"""

import argparse

from index_server.commands.administering import (
    add_place_arguments,
    administration,
    expiry_of,
    parse_expiry,
)
from tierwheel.console import CommandParser, print_json, print_table, progress, warn

_EXAMPLE = "tierwheel token create ci --scope publish --project 'acme-*' --expires 90d"


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel token", "Manage access tokens, on a store or with --index over HTTP.", _EXAMPLE
    )
    actions = parser.add_subparsers(required=True, metavar="{create,list,revoke}")

    create = actions.add_parser("create", help="print a new token, once", example=_EXAMPLE)
    create.add_argument("name", help="recorded beside each change that the token makes")
    create.add_argument(
        "--scope",
        required=True,
        type=str.lower,
        choices=["read", "publish", "admin"],
        help="what it may do; each includes those before it",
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
    revoke.add_argument("name", help="as `token list` shows it")
    revoke.set_defaults(run=_revoke)

    for action in (create, listing, revoke):
        add_place_arguments(action)
    args = parser.parse_args(argv)
    args.run(args)
    return 0


def _create(args: argparse.Namespace) -> None:
    fields = {
        "name": args.name,
        "scope": args.scope,
        "projects": args.project or [],
        "expires_at": parse_expiry(args.expires),
    }
    print(administration(args, create=True).create_token(fields)["token"])


def _list(args: argparse.Namespace) -> None:
    tokens = administration(args).tokens()["tokens"]
    if args.json:
        print_json(tokens)
        return
    rows = (
        [t["name"], t["scope"], ", ".join(t["projects"]) or "all", expiry_of(t), t["state"]]
        for t in tokens
    )
    print_table(["NAME", "SCOPE", "PROJECTS", "EXPIRES", "STATE"], rows)


def _revoke(args: argparse.Namespace) -> None:
    made = administration(args).revoke_token(args.name).get("made")
    progress(f"revoked {args.name}; every server refuses it within 2 seconds")
    if made:
        warn(f"what it made still works: {', '.join(made)}. If it leaked, end those too")
