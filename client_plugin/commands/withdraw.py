"""tierwheel yank, unyank and delete"""

import argparse
import shlex
from contextlib import suppress

from packaging.version import Version

from tierwheel.console import CommandParser, printable, warn
from tierwheel.index.client import IndexClient, IndexRequestFailed, connect
from tierwheel.index.options import add_index_arguments
from tierwheel.tiers import parse_tier


def yank(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel yank",
        "Steer installers away from a release. Hosts of a yanked tier get the next one down.",
        "tierwheel yank annoy 1.17.3 --tier avx512 --reason 'wrong results'",
    )
    return _withdraw(parser, argv, "yank", "yanked")


def unyank(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel unyank",
        "Undo a yank or a recall.",
        "tierwheel unyank annoy 1.17.3 --tier avx512",
    )
    return _withdraw(parser, argv, "unyank", "unyanked")


def delete(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel delete",
        "Remove a release for good, with an admin token. Lock files that name its files break,\n"
        "and the names can never be used again: prefer `tierwheel yank`.",
        "tierwheel delete annoy 1.17.3 --tier avx512 --reason 'holds a secret'",
    )
    return _withdraw(parser, argv, "delete", "deleted")


def _withdraw(parser: CommandParser, argv: list[str], action: str, done: str) -> int:
    parser.add_argument("name", metavar="NAME", help="the project")
    parser.add_argument("version", metavar="VERSION", nargs="?", help="or write NAME==VERSION")
    parser.add_argument("--tier", type=parse_tier, help="the wheels of this tier alone")
    parser.add_argument("--file", metavar="FILENAME", help="this file alone")
    parser.add_argument("--reason", help="recorded; installers show that of a yank")
    add_index_arguments(parser)
    args = parser.parse_args(argv)
    name, _, pinned = args.name.partition("==")
    if bool(pinned) == bool(args.version):
        parser.error("name one release, as NAME VERSION or NAME==VERSION")

    client = connect(args)
    choice = {"tier": args.tier, "file": args.file, "reason": args.reason}
    given = {key: str(value) for key, value in choice.items() if value is not None}
    files = client.change(name, "releases", pinned or args.version, action, body=given).files
    for file in files:
        print(printable(f"{'deleted' if file.deleted else done}  {file.filename}"))
    if action != "unyank":
        with suppress(IndexRequestFailed):  # The change itself is made.
            _warn_of_upstreams_copy(client, name, Version(files[0].version), args)
    return 0


def _warn_of_upstreams_copy(
    client: IndexClient, name: str, version: Version, args: argparse.Namespace
) -> None:
    """Withdrawing every build of a version leaves the version itself on an overlay."""
    project = client.published(name)
    is_hosted = any(Version(file.version) == version for file in project.offered)
    if not project.overlay or is_hosted or project.block_of(version):
        return
    with suppress(IndexRequestFailed):  # While upstream is down, it may well have one.
        if not any(f.name.version == version and f.yanked is None for f in client.offered(name)):
            return
    words = ["tierwheel", "block", f"{project.name}=={version}", "--reason", args.reason or "TEXT"]
    if args.index:
        words += ["--index", client.access.root]
    warn(
        f"{project.name} is an overlay, so hosts now get upstream's copy of {version}. "
        f"If the version is bad, and not just your builds of it, run:\n  {shlex.join(words)}"
    )
