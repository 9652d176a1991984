"""tierwheel trust add, list, remove"""

import argparse
import re
from collections.abc import Iterator

from index_server.access.presets import GITHUB, GITLAB, Preset, check_branches
from index_server.commands.administering import (
    administration,
    expiry_of,
    parse_expiry,
    parse_name,
    run_action,
)
from tierwheel.console import CommandParser, print_json, print_table, progress
from tierwheel.errors import UsageError

_EXAMPLE = "tierwheel trust add wheels --github 456789 --ref refs/heads/main --project 'acme-*'"


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel trust", "Let CI jobs publish with their identity, and no secret.", _EXAMPLE
    )
    actions = parser.add_subparsers(required=True, metavar="{add,list,remove}")

    adding = actions.add_parser("add", help="trust a repository's jobs", example=_EXAMPLE)
    add, service = adding.add_argument, adding.add_mutually_exclusive_group().add_argument
    add("name", help="recorded, with the job, beside what it publishes")
    add("--project", metavar="PATTERN", action="append", required=True, help="what it may publish")
    service("--github", metavar="ID", help="the number of a repository on GitHub")
    service("--gitlab", metavar="ID", help="the number of a project on GitLab")
    add("--owner-id", metavar="ID", help="only while this organisation or group owns it")
    branch = adding.add_mutually_exclusive_group().add_argument
    branch("--ref", help="only on this branch or tag, such as refs/heads/main or 'refs/tags/v*'")
    branch("--any-branch", action="store_true", help="let whoever can push any branch publish")
    add("--allow-event", metavar="NAME", action="append", help="also jobs that this event starts")
    add("--environment", metavar="NAME", help="only in this deployment environment")
    add("--workflow", metavar="FILE", help="only from this workflow of GitHub's")
    add("--issuer", metavar="URL", help="your own GitHub or GitLab, or another service")
    add("--claim", metavar="NAME=VALUE", action="append", help="any other; * stands for any text")
    add("--expires", metavar="WHEN", help="a duration (90d) or a date (UTC)")
    adding.add_json_flag()
    adding.set_defaults(run=_add)

    listing = actions.add_parser("list", help="show the rules", example="tierwheel trust list")
    listing.add_json_flag()
    listing.set_defaults(run=_list)

    example = "tierwheel trust remove wheels"
    remove = actions.add_parser("remove", help="end a rule and its tokens", example=example)
    remove.add_argument("name", type=parse_name, help="as `trust list` shows it")
    remove.set_defaults(run=_remove)

    return run_action(parser, (adding, listing, remove), argv)


def _add(args: argparse.Namespace) -> None:
    preset = GITHUB if args.github is not None else GITLAB if args.gitlab is not None else None
    issuer = preset.issuer if preset and args.issuer is None else args.issuer
    if issuer is None:
        raise UsageError("name the CI service: --github ID, --gitlab ID, or --issuer URL")
    claims: dict[str, str] = {}
    for name, value in _claims(args, preset):
        if claims.setdefault(name.strip(), value.strip()) != value.strip():
            raise UsageError(f"the claim {name} is given two values. Add a rule for each")
    if preset:
        check_branches(claims)
    fields = {
        "name": args.name,
        "issuer": issuer,
        "claims": claims,
        "events": [event.strip().lower() for event in args.allow_event or []],
        "projects": args.project,
        "expires_at": parse_expiry(args.expires),
    }
    added = administration(args).add_rule(fields)
    if args.json:
        print_json(added)
    else:
        progress(f"added {args.name}. This index's audience is {added['audience']}")


def _claims(args: argparse.Namespace, preset: Preset | None) -> Iterator[tuple[str, str]]:
    if preset:
        typed = args.github if preset is GITHUB else args.gitlab
        yield preset.repository_id, _number(typed, preset)
        if args.owner_id is not None:
            yield preset.owner_id, _number(args.owner_id, preset)
        if args.ref is not None:
            if not args.ref.strip().startswith("refs/"):
                raise UsageError("--ref is written in full, as refs/heads/main or 'refs/tags/v*'")
            yield preset.ref, args.ref
    elif args.owner_id is not None or args.ref is not None:
        raise UsageError("--owner-id and --ref go with --github or --gitlab. Use --claim")
    if args.any_branch:
        yield "ref", "*"
    if args.environment is not None:
        yield "environment", args.environment
    if args.workflow is not None:
        file = args.workflow.strip().removeprefix(".github/workflows/")
        if preset is not GITHUB or not re.fullmatch(r"[^/*]+\.ya?ml", file):
            raise UsageError("--workflow goes with --github, and is a file such as wheels.yml")
        # Git allows no branch with "/." in its name, so neither * can hide another workflow.
        yield "workflow_ref", f"*/.github/workflows/{file}@refs/*"
    for claim in args.claim or []:
        name, _, value = claim.partition("=")
        yield name, value


def _number(typed: str, preset: Preset) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,19}", typed.strip()):
        raise UsageError(
            f"{typed!r} is not an id. A rule needs the number, since a name can pass to someone "
            f"else. {preset.where_the_id_is}"
        )
    return typed


def _list(args: argparse.Namespace) -> None:
    found = administration(args).rules()
    if args.json:
        print_json(found)
        return
    rows = (
        [
            rule["name"],
            ", ".join(rule["projects"]),
            expiry_of(rule),
            rule["issuer"],
            " ".join(f"{name}={value}" for name, value in rule["claims"].items()),
            ", ".join(["safe", *rule["events"]]),
        ]
        for rule in found["rules"]
        if rule["state"] != "removed"
    )
    print_table(["NAME", "PROJECTS", "EXPIRES", "ISSUER", "CLAIMS", "EVENTS"], rows)
    if found.get("audience"):
        progress(f"This index's audience is {found['audience']}")


def _remove(args: argparse.Namespace) -> None:
    administration(args).remove_rule(args.name)
    progress(f"removed {args.name}; every server refuses its jobs and tokens within 2 seconds")
