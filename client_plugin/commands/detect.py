"""`tierwheel detect`"""

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from tierwheel.console import CommandParser, print_json
from tierwheel.tiers import TIERS


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel detect",
        "Print the highest tier that this host can run.",
        "tierwheel detect\nssh node7 lscpu | tierwheel detect --cpuinfo -",
    )
    parser.add_argument(
        "--cpuinfo",
        metavar="FILE",
        help="judge a saved /proc/cpuinfo, lscpu or sysctl listing instead; - is standard input",
    )
    add_tier_argument(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.cpuinfo is not None and args.tier:
        parser.error("--cpuinfo and --tier each name a machine: pass one of them")

    choice = choose_tier(args.tier) if args.cpuinfo is None else _from_listing(args.cpuinfo)
    if args.json:
        print_json(describe(choice))
    else:
        print(choice.tier)
    return 0


def describe(choice: TierChoice) -> dict[str, object]:
    known = {feature for tier in TIERS for feature in tier.added_features}
    return {
        "tier": choice.tier.name,
        "source": choice.source,
        "cpu_tier": choice.cpu.tier.name,
        "architecture": choice.cpu.architecture,
        "features": sorted(choice.cpu.features & known),
    }


def _from_listing(name: str) -> TierChoice:
    # Imported here to keep plain `detect` quick to start.
    from tierwheel.cpu.listing import MAX_LISTING_BYTES, parse_listing
    from tierwheel.files import decode, read_saved

    text = decode(read_saved(name, MAX_LISTING_BYTES))
    cpu = parse_listing(text, "standard input" if name == "-" else name)
    return TierChoice(cpu.tier, cpu)
