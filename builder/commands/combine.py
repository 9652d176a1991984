"""`tierwheel combine`: write one wheel that holds all the tiers of a release."""

from pathlib import Path

from builder.inputs.recipes.loader import find_recipe, load_recipe
from builder.multi.combine import Choices, Combined, combine
from tierwheel.console import CommandParser, print_json, printable, progress, warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.wheels.name import multi_build_tag


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    multi_build_tag(args.rebuild or 0)  # Refuses a number out of range before any work.
    recipe = find_recipe(args.recipe or Path()) or args.recipe
    if args.if_multi and not recipe:
        raise UsageError("--if-multi needs a recipe, and there is none here. Name it with --recipe")
    packages = load_recipe(recipe) if recipe else ()
    patterns = args.keep_baseline, args.allow_move
    choices = Choices(*patterns, args.include_slower, args.rebuild, packages, args.if_multi)
    combined = combine(args.paths, args.output, choices)
    # That no tier earned its place is an answer. With no other cause, nothing written is a failure.
    if not args.if_multi and not any(each.path or each.left_out for each in combined):
        raise TierwheelError(f"{_no_wheel(combined[0])}. Publish it without one")
    for each in combined:
        for note in each.notes:
            progress(note)
        if not each.path:
            warn(_no_wheel(each))
        elif not args.json:
            print(printable(str(each.path)))
    if args.json:
        print_json(list(map(_as_json, combined)))
    return 0


def _no_wheel(combined: Combined) -> str:
    return f"{combined.baseline.name} gets no multi wheel, since {combined.why_none}"


def _as_json(combined: Combined) -> dict[str, object]:
    return {
        "baseline": str(combined.baseline),
        "wheel": combined.path and str(combined.path),
        "reason": combined.why_none,
        "contains": list(map(str, combined.contains)),
        "left_out": combined.left_out,
        "kept_at_baseline": combined.kept,
    }


def _parser() -> CommandParser:
    parser = CommandParser(
        "tierwheel combine",
        "Write one wheel for each release, Python and platform, which holds the code of all its\n"
        "tiers. glibc's loader picks among them at import. Prints each wheel's path.",
        example="tierwheel combine dist\ntierwheel combine dist --keep-baseline 'libplugin*.so'",
    )
    parser.add_argument("paths", metavar="WHEEL_OR_DIR", type=Path, nargs="+", help="the tiers")
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, help="default: beside the baseline wheel"
    )
    for flag, effect in {
        "--keep-baseline": "give every CPU baseline's copy of this file (or pattern)",
        "--allow-move": "let the loader pick this library, though it seems to need its place",
    }.items():
        parser.add_argument(
            flag, metavar="FILE", action="append", default=[], help=f"{effect}; may be repeated"
        )
    parser.add_argument(
        "--recipe",
        metavar="PATH",
        type=Path,
        help="add its keep-baseline and allow-move (default: ./tierwheel.toml)",
    )
    parser.add_argument(
        "--if-multi",
        action="store_true",
        help="for CI: only the packages whose recipe has `multi = true`, and none is no failure",
    )
    parser.add_argument(
        "--include-slower", action="store_true", help="also take tiers that were measured slower"
    )
    parser.add_argument(
        "--rebuild", metavar="N", type=int, help="1 to 99 (default: the highest of the tiers)"
    )
    parser.add_json_flag()
    return parser
