"""tierwheel publish"""

from argparse import BooleanOptionalAction
from dataclasses import asdict
from pathlib import Path

from builder.publishing.api import IndexApi
from builder.publishing.identity import as_this_job
from builder.publishing.publish import publish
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
    parser.add_argument(
        "paths",
        metavar="FILE_OR_DIR",
        nargs="+",
        type=Path,
        help="wheels, sdists, or folders of them",
    )
    parser.add_argument(
        "--overlay",
        action=BooleanOptionalAction,
        help="whether upstream's files of the same project are served beside these",
    )
    parser.add_argument(
        "--include-slower",
        action="store_true",
        help="send a tier that was measured slower (never one whose results differ)",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="refuse a release that lacks a module of the stock wheel, or that stock would outrank",
    )
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)

    api = IndexApi(connect(args))
    files, saved = gather(args.paths)
    with as_this_job(api.client):
        outcomes = publish(
            api, files, args.overlay, saved, include_slower=args.include_slower, strict=args.strict
        )
        if args.json:
            print_json(
                [{k: v for k, v in asdict(each).items() if v is not None} for each in outcomes]
            )
        else:
            for outcome in outcomes:
                reason = f": {outcome.reason}" if outcome.reason else ""
                print(printable(f"{outcome.status:<9}  {outcome.filename}{reason}"), flush=True)
    return 0
