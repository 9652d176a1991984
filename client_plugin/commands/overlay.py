"""tierwheel overlay"""

from tierwheel.console import CommandParser, printable
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel overlay",
        "Serve upstream's other files and versions of a public project beside your own.\n"
        "Never do this for a private name: whoever owns it upstream could supply your hosts.",
        "tierwheel overlay tensorflow",
    )
    parser.add_argument("name", metavar="NAME", help="the project")
    parser.add_argument("--off", action="store_true", help="serve your own files alone")
    add_index_arguments(parser)
    args = parser.parse_args(argv)

    connect(args).set_overlay(args.name, not args.off)
    served = "hosted files alone" if args.off else "upstream's files beside the hosted ones"
    print(printable(f"{args.name}: {served}"))
    return 0
