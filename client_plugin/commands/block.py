"""tierwheel block, unblock and allow"""

import argparse
from contextlib import suppress
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from tierwheel.console import CommandParser, printable, warn
from tierwheel.index.blocks import are_same, covers, parse_target
from tierwheel.index.client import IndexClient, IndexRequestFailed, connect
from tierwheel.index.options import add_index_arguments

# A block does not wait for a slow upstream.
_LOOK_SECONDS = 2


def block(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel block",
        "Shut out a project or some of its versions, hosted or upstream, with an admin token.\n"
        "Their files leave every page, and their URLs answer 403. Nothing is deleted.",
        "tierwheel block 'annoy==1.17.3' --reason 'steals credentials'",
    )
    args = _parse(parser, argv, "NAME, NAME==1.2 or 'NAME>=1.2,<1.3'", needs_reason=True)
    name, versions = parse_target(args.requirement)
    client = connect(args)
    hasty = IndexClient(client.access, replace(client.network, timeout=_LOOK_SECONDS, retries=0))
    is_idle = _covers_nothing(hasty, name, versions)
    client.change(name, "block", body={"versions": versions, "reason": args.reason})
    print(f"blocked  {name}{versions}")
    if is_idle:
        warn(f"the index offers no file of {name}{versions} today. Check the name and the version")
    return 0


def unblock(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel unblock",
        "Lift a block, with an admin token.",
        "tierwheel unblock 'annoy==1.17.3'",
    )
    args = _parse(parser, argv, "as it was blocked, or NAME for all of a project's blocks")
    name, versions = parse_target(args.requirement)
    client = connect(args)
    before = client.published(name).blocks
    left = client.change(name, "unblock", body={"versions": versions, "reason": args.reason}).blocks
    for each in before:
        if each not in left:
            print(printable(f"unblocked  {name}{each.versions}"))
    for each in left:
        warn(f"{name}{each.versions} is still blocked: {each.reason}")
    if left == before and not any(are_same(each.versions, versions) for each in left):
        warn(f"{name}{versions} was unblocked already")
    return 0


def allow(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel allow",
        "Let one of upstream's versions through the index's --cooldown, with an admin token.",
        "tierwheel allow urllib3==2.6.1 --reason 'security fix'",
    )
    args = _parse(parser, argv, "NAME==VERSION")
    name, versions = parse_target(args.requirement)
    try:
        version = Version(versions.removeprefix("=="))
    except InvalidVersion:
        parser.error(f"name one version, as {name}==VERSION")
    body = {"reason": args.reason}
    project = connect(args).change(name, "releases", str(version), "allow", body=body)
    print(f"allowed  {name}{versions}")
    if found := project.block_of(version):
        warn(f"{name}{found.versions} is still blocked: {found.reason}")
    return 0


def _parse(
    parser: CommandParser, argv: list[str], forms: str, *, needs_reason: bool = False
) -> argparse.Namespace:
    parser.add_argument("requirement", metavar="REQUIREMENT", help=forms)
    shown = ", and shown to whoever asks for a file" if needs_reason else ""
    parser.add_argument(
        "--reason", metavar="TEXT", default="", required=needs_reason, help=f"recorded{shown}"
    )
    add_index_arguments(parser)
    args = parser.parse_args(argv)
    if needs_reason and not args.reason.strip():
        parser.error("--reason is empty. Say why, for those whose installs will fail")
    args.reason = args.reason.encode(errors="replace").decode()
    return args


def _covers_nothing(client: IndexClient, name: str, versions: str) -> bool:
    """Such a block is allowed, for a release to come. But it may be a slip of the hand."""
    with suppress(IndexRequestFailed):
        if any(are_same(each.versions, versions) for each in client.published(name).blocks):
            return False
        return not any(covers(versions, file.name.version) for file in client.offered(name))
    return False
