"""tierwheel publish"""

from argparse import BooleanOptionalAction
from dataclasses import asdict
from pathlib import Path

from builder.publishing.api import IndexApi
from builder.publishing.files import collect
from builder.publishing.publish import publish
from tierwheel.console import CommandParser, print_json
from tierwheel.index_access import IndexAccess


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel publish",
        "Upload wheels and sdists. A project's files appear all at once, or not at all.\n"
        "It is safe to repeat.",
        "tierwheel publish dist --index https://wheels.example.com",
    )
    parser.add_argument("paths", metavar="FILE_OR_DIR", nargs="+", type=Path)
    parser.add_argument(
        "--overlay",
        action=BooleanOptionalAction,
        help="whether upstream's files of the same project are served beside these",
    )
    IndexAccess.add_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)

    api = IndexApi(IndexAccess.from_arguments(args))
    outcomes = publish(api, collect(args.paths), args.overlay)
    if args.json:
        print_json(list(map(asdict, outcomes)))
    else:
        for outcome in outcomes:
            print(f"{outcome.status:<9}  {outcome.filename}", flush=True)
    return 0
