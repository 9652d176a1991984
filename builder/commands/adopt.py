"""`tierwheel adopt`: give a wheel that was built elsewhere its tier."""

from pathlib import Path

from packaging.utils import InvalidName, NormalizedName, canonicalize_name

from builder.adopt import adopt, read_original
from builder.audit.guard import add_waiver_argument
from builder.inputs.stock.finding import StockFinder
from tierwheel.console import CommandParser, progress, warn
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.tiers import parse_tier
from tierwheel.wheels.name import FileName, WheelName
from tierwheel.wheels.reader import read_wheel


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    wheel = read_original(args.wheel)
    requires_from = read_original(args.requires_from) if args.requires_from else None
    progress(f"auditing and repacking {wheel.name}")
    adopted, audit = adopt(
        wheel,
        args.output,
        tier=args.tier,
        project=args.name,
        requires_from=requires_from,
        waivers=args.waivers,
        rebuild=args.rebuild,
        stock_of=lambda name: [] if args.no_stock else _stock_of(name),
    )
    progress(f"adopted as {audit.tier}; the audit's verdict is: {audit.verdict}")
    for note in audit.notes:
        warn(note)
    if requires_from:
        old = set(wheel.metadata.requires_dist)
        new = set(read_wheel(adopted).metadata.requires_dist)
        for change, requirements in (("no longer", old - new), ("now", new - old)):
            for requirement in sorted(requirements):
                progress(f"{change} requires {requirement}")
    print(adopted)
    return 0


def _stock_of(name: WheelName) -> list[FileName]:
    try:
        return [file.name for file in StockFinder().by_name(name)]
    except TierwheelError as error:
        warn(f"{error}, so the copy may lack stock's platform tags")
        return []


def _parser() -> CommandParser:
    parser = CommandParser(
        "tierwheel adopt",
        "Audit a wheel that was built elsewhere, and write a copy with a tier, a build tag and a\n"
        "marker. Prints the copy's path.",
        example="tierwheel adopt vendor/fastlib-1.0-cp311-cp311-linux_x86_64.whl\n"
        "tierwheel adopt intel_tensorflow_avx512-*.whl --name tensorflow "
        "--requires-from tensorflow_cpu-*.whl",
    )
    parser.add_argument("wheel", metavar="WHEEL", type=Path, help="it is never changed")
    parser.add_argument(
        "--tier", type=parse_tier, help="default: its marker's tier, or else the audited one"
    )
    parser.add_argument("--name", type=_project_name, help="the project to publish it under")
    parser.add_argument(
        "--requires-from",
        metavar="WHEEL",
        type=Path,
        help="take the dependencies, extras and Requires-Python of this wheel",
    )
    add_waiver_argument(parser)
    parser.add_argument(
        "--rebuild", metavar="N", type=int, help="outrank a published wheel of this tier (1 to 99)"
    )
    parser.add_argument(
        "--no-stock", action="store_true", help="do not ask pip's indexes for stock's platform tags"
    )
    parser.add_argument(
        "-o", "--output", metavar="DIR", type=Path, default=Path("dist"), help="default: dist"
    )
    return parser


def _project_name(typed: str) -> NormalizedName:
    try:
        return canonicalize_name(typed.strip(), validate=True)
    except InvalidName:
        raise UsageError(
            f"{typed!r} is not a project's name. Use letters and digits, joined by - _ or ."
        ) from None
