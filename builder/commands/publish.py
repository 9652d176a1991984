"""tierwheel publish"""

from argparse import BooleanOptionalAction
from dataclasses import fields
from functools import partial
from pathlib import Path

from builder.publishing.identity import as_this_job
from builder.publishing.publish import publish
from builder.publishing.shipment import PublishPolicy, Shipment
from builder.saved_results import gather
from tierwheel.console import CommandParser, print_json, printable
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel publish",
        "Upload wheels and sdists. A project's files appear all at once, or not at all.\n"
        "Results of `tierwheel bench` go with them, and keep out a tier that is slower or wrong.\n"
        "It is safe to repeat. In CI, a trust rule lets it publish with no token.",
        "tierwheel publish dist --index https://wheels.example.com",
    )
    add, flag = parser.add_argument, partial(parser.add_argument, action="store_true")
    add("paths", metavar="FILE_OR_DIR", nargs="+", type=Path, help="wheels, sdists, or folders")
    add(
        "--overlay",
        action=BooleanOptionalAction,
        help="serve upstream's files beside these (default: if these were made from upstream's)",
    )
    flag("--include-slower", help="send a tier that was measured slower (never a wrong one)")
    flag("--allow-lacking", help="send a wheel that lacks part of the stock wheel")
    flag("--allow-outranked", help="send a wheel though installers would prefer stock")
    flag("--strict", help="refuse a release with no measured gain")
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)

    usual, receipts = connect(args), []
    files, saved = gather(args.paths)
    policy = PublishPolicy(
        **{field.name: getattr(args, field.name) for field in fields(PublishPolicy)}
    )
    names = {*(file.name.project for file in files), *(each.results.project for each in saved)}
    with as_this_job(usual) as client:
        shipments = [
            Shipment(
                client.published(name),
                [file for file in files if file.name.project == name],
                [each for each in saved if each.results.project == name],
                policy,
            )
            for name in sorted(names)
        ]
        for receipt in publish(client, shipments):
            receipts.append(receipt)
            if not args.json:
                reason = f": {receipt.reason}" if receipt.reason else ""
                print(printable(f"{receipt.status:<9}  {receipt.filename}{reason}"), flush=True)
    if args.json:
        keys = ("filename", "status", "reason")
        print_json([{key: vars(r)[key] for key in keys if vars(r)[key]} for r in receipts])
    return int(any(receipt.is_failure for receipt in receipts))
