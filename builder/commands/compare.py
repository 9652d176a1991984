"""`tierwheel compare`"""

import tempfile
from pathlib import Path

from builder.adopt import read_original
from builder.inputs.stock.comparison import compare
from builder.inputs.stock.finding import StockFinder, closest
from tierwheel.console import CommandParser, print_json, printable
from tierwheel.errors import TierwheelError


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel compare",
        "List what a wheel lacks that the stock wheel has, and exit with 1 if there is anything.\n"
        "Nothing is executed.",
        "tierwheel compare dist/pillow-*-3avx2-*.whl",
    )
    parser.add_argument("wheel", metavar="WHEEL", type=Path, help="your build")
    parser.add_argument(
        "--stock", metavar="WHEEL", help="a path or a requirement (default: the public wheel)"
    )
    parser.add_json_flag()
    args = parser.parse_args(argv)

    wheel, finder = read_original(args.wheel), StockFinder()
    earlier = wheel.marker.stock.lacks if wheel.marker and wheel.marker.stock else ()
    waivers = {lack.name: lack.waiver for lack in earlier if lack.waiver}
    with tempfile.TemporaryDirectory() as scratch:
        if args.stock:
            stock = finder.named(
                args.stock, lambda files: closest(files, wheel.name), Path(scratch)
            )
        else:
            try:
                found = closest(finder.public(wheel.name, wheel.marker), wheel.name)
            except TierwheelError as error:
                raise TierwheelError(f"{error}. Name one with --stock") from error
            if not found:
                nothing = f"{wheel.name} has no stock wheel to compare with"
                print_json({"stock": None, "lacks": []}) if args.json else print(nothing)
                return 0
            stock = finder.fetch(found, Path(scratch))
        record = compare(wheel, read_original(stock.path), waivers)

    if args.json:
        print_json({"stock": record.file, "lacks": record.to_json()["lacks"]})
    else:
        print(f"Beside {record.file}, it lacks{':' if record.lacks else ' nothing'}")
        for lack in record.lacks:
            waived = f", waived: {lack.waiver}" if lack.waiver else ""
            print(printable(f"  {lack}{waived}".replace("\n", " ")))
    return int(any(not lack.waiver for lack in record.lacks))
