"""tierwheel token create, list, revoke"""

import argparse

from index_server.commands.administering import (
    administration,
    expiry_of,
    parse_expiry,
    parse_name,
    place_flags,
    run_action,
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
    revoke.add_argument("name", type=parse_name, help="as `token list` shows it")
    revoke.add_argument(
        "--cascade",
        action="store_true",
        help="also end the tokens and trust rules that it made, and those that they made",
    )
    revoke.set_defaults(run=_revoke)

    return run_action(parser, (create, listing, revoke), argv)


def _create(args: argparse.Namespace) -> None:
    fields = {
        "name": args.name,
        "scope": args.scope,
        "projects": args.project or [],
        "expires_at": parse_expiry(args.expires),
    }
    # Any other token is surely meant for an index that exists, and a new store would hide that.
    may_be_first = args.scope == "admin" or (args.scope == "publish" and bool(args.store))
    print(administration(args, create=may_be_first).create_token(fields)["token"])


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
    answer = administration(args).revoke_token(args.name, args.cascade)
    ended = ", ".join([args.name, *answer["revoked"]])
    progress(f"revoked {ended}; every server obeys within 2 seconds")
    if answer["made"]:
        warn(
            f"what it made, directly or not, still works: {', '.join(answer['made'])}. "
            "If it leaked, end those too:\n"
            f"  tierwheel token revoke {args.name} --cascade{place_flags(args)}"
        )
