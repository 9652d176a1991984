"""`tierwheel cache prune`"""

from dataclasses import asdict

from builder.building.pruning import prune
from builder.cache import add_cache_argument, choose_cache
from tierwheel.console import CommandParser, print_json, printable, warn
from tierwheel.quantities import megabytes, parse_duration, parse_size


def main(argv: list[str]) -> int:
    job = "Remove old entries, toolchains included. What a running build uses is spared."
    example = "tierwheel cache prune --unused 30d --max-size 10GB"
    top = CommandParser("tierwheel cache", "Bound the build cache.", example)
    actions = top.add_subparsers(required=True, metavar="{prune}")
    parser = actions.add_parser("prune", help="remove entries", description=job, example=example)
    add = parser.add_argument
    add("--unused", metavar="TIME", help="remove what no build has used for this long")
    add("--max-size", metavar="SIZE", help="remove what was used longest ago, down to this size")
    add("--dry-run", action="store_true", help="list them, and remove nothing")
    add_cache_argument(parser)
    parser.add_json_flag()
    args = top.parse_args(argv)
    if args.unused is None and args.max_size is None:
        parser.error("say what to remove, as in --unused 30d or --max-size 10GB")
    pruned = prune(
        choose_cache(args.cache_dir),
        None if args.unused is None else parse_duration("--unused", args.unused),
        None if args.max_size is None else parse_size("--max-size", args.max_size),
        args.dry_run,
    )
    if pruned.spared:
        warn(f"spared {megabytes(sum(pruned.spared.values()))} that a running build may need")
    if args.json:
        print_json(asdict(pruned) | {"dry_run": args.dry_run})
        return 0
    for name in pruned.removed:
        print(printable(name))
    print(
        f"{'would remove' if args.dry_run else 'removed'}: {len(pruned.removed):,} "
        f"({megabytes(sum(pruned.removed.values()))}), left: {megabytes(pruned.bytes_left)}"
    )
    return 0
