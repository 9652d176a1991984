"""tierwheel yank, unyank and delete"""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from tierwheel.console import CommandParser, printable, progress, warn
from tierwheel.coverage.hosts import every_host
from tierwheel.coverage.rule import coverage, in_words
from tierwheel.index.client import IndexClient, IndexRequestFailed, connect
from tierwheel.index.options import add_index_arguments
from tierwheel.index.published import PublishedFile
from tierwheel.ranking import ListedFile
from tierwheel.tiers import parse_tier


def yank(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel yank",
        "Steer installers away from a release. Hosts of a yanked tier get the next best file.",
        "tierwheel yank annoy 1.17.3 --tier avx512 --reason 'wrong results'",
    )
    return _withdraw(parser, argv, "yank")


def unyank(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel unyank",
        "Undo a yank or a recall.",
        "tierwheel unyank annoy 1.17.3 --tier avx512",
    )
    return _withdraw(parser, argv, "unyank")


def delete(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel delete",
        "Remove a release for good, with an admin token. Lock files that name its files break,\n"
        "and the names can never be used again: prefer `tierwheel yank`.",
        "tierwheel delete annoy 1.17.3 --tier avx512 --reason 'holds a secret'",
    )
    return _withdraw(parser, argv, "delete")


def _withdraw(parser: CommandParser, argv: list[str], action: str) -> int:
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
    for file in files:  # An unyank leaves a multi wheel yanked while another of its tiers is.
        print(printable(f"{file.state or 'unyanked'}  {file.filename}"))
    if action != "unyank":
        with suppress(IndexRequestFailed):  # The change itself is made.
            _tell_what_is_left(client, name, files, args)
    return 0


def _tell_what_is_left(
    client: IndexClient, name: str, withdrawn: Sequence[PublishedFile], args: argparse.Namespace
) -> None:
    project, version = client.published(name), Version(withdrawn[0].version)
    if project.block_of(version):
        return
    pin = f"{project.name}=={version}"
    release = [file for file in client.offered(name) if file.name.version == version]
    if outcomes := _outcomes(release, withdrawn):
        progress(f"With {pin}, their hosts now get {' or '.join(outcomes)}.")

    is_hosted = any(Version(file.version) == version for file in project.offered)
    if project.overlay and not is_hosted and any(file.yanked is None for file in release):
        words = ["tierwheel", "block", pin, "--reason", args.reason or "TEXT"]
        if args.index:
            words += ["--index", client.access.root]
        warn(
            f"{project.name} is an overlay, so upstream's copy of {version} is still served. "
            f"If the version is bad, and not just your builds of it, run:\n  {shlex.join(words)}"
        )


def _outcomes(release: Sequence[ListedFile], withdrawn: Sequence[PublishedFile]) -> list[str]:
    """What the hosts get that would take one of the withdrawn files, if it were not."""
    # Both sides are worked out here, since the page may be a replica's that lags.
    others = {file.filename: file for file in release}
    ours = {file.filename: others.pop(file.filename, file.listed) for file in withdrawn}
    before = [*others.values(), *(replace(file, yanked=None) for file in ours.values())]
    yanked = (ours[file.filename] for file in withdrawn if file.state == "yanked")
    after = [*others.values(), *(replace(file, yanked="") for file in yanked)]

    served = coverage(before, every_host(before, Version(withdrawn[0].version)))
    hosts = (found.host for found in served if any(f.filename in ours for f in found.taken))
    return list(dict.fromkeys(in_words(found.taken) for found in coverage(after, hosts)))
