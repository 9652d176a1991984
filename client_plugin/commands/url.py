"""`tierwheel url`"""

from client_plugin.cpu.choice import add_tier_argument, choose_tier
from tierwheel.console import CommandParser
from tierwheel.index.options import add_index_arguments, chosen_index


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel url",
        "Print the index URL for this host's tier. It never holds the token.",
        'pip install --index-url "$(tierwheel url)" annoy',
    )
    add_index_arguments(parser)
    add_tier_argument(parser)
    args = parser.parse_args(argv)
    print(chosen_index(args).view_url(choose_tier(args.tier).tier))
    return 0
