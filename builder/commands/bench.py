"""`tierwheel bench`"""

import argparse
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from builder.bench import report
from builder.bench.arguments import add_tolerance_argument, checked_command
from builder.bench.measure import BenchOptions, measure
from builder.bench.releases import (
    Benchmark,
    Contenders,
    baselines_of,
    releases_among,
    with_command,
    with_recipe,
)
from builder.bench.speedups import FEWEST_ROUNDS
from builder.bench.variations import parse_variations
from builder.dist import collect
from builder.inputs.recipes.loader import load_recipe, recipe_at
from builder.saved_results import save
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.processes import CommandFailed, ending_like_ctrl_c
from tierwheel.console import CommandParser, print_json, print_table, printable, progress
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.results import Compared, Results

MAX_ROUNDS = 1000


def main(argv: list[str]) -> int:
    args = _parse(argv)
    settings = parse_variations(args.vary)
    interpreter = find_interpreter(args.python)
    releases = releases_among(collect(args.paths), interpreter.tags)
    chosen = _choose(releases, args)
    options = BenchOptions(
        interpreter=interpreter,
        settings=settings,
        rounds=args.rounds,
        timeout=args.timeout,
        tolerance=args.tolerance,
        requires=args.requires,
        neighbours=baselines_of(releases),
        stock=args.stock,
        wants_stock=not args.no_stock,
    )
    finished: list[Results] = []
    for benchmark in chosen:
        try:
            with ending_like_ctrl_c():
                results = measure(benchmark, options)
        except CommandFailed as failure:
            failure.show_output()
            raise TierwheelError(f"{benchmark.release}: {failure}") from failure
        progress(f"saved {save(results, benchmark.release.lowest.path.parent)}")
        if not args.json:
            _print_report(results, is_first=not finished)
        finished.append(results)
    if args.json:
        print_json(msgspec.to_builtins(finished))
    _fail_on_wrong_results(finished)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel bench",
        "Measure each tier that this CPU can run, and the stock wheel, against each other.\n"
        "The results are saved beside the wheels, where `tierwheel publish` finds them.",
        "tierwheel bench dist --command 'python workload.py'\n"
        "tierwheel bench dist --vary OMP_NUM_THREADS=1,2,4    # the recipe's `bench`",
    )
    add = parser.add_argument
    add("paths", metavar="DIR", nargs="+", type=Path, help="a folder of wheels, or the wheels")
    workload = parser.add_mutually_exclusive_group().add_argument
    workload(
        "--command",
        metavar="CMD",
        help='what to time. Its last line may be like {"seconds": 1.5, "result": [1, 2]}',
    )
    workload("--recipe", type=Path, help="take its `bench` (default: the project's)")
    stock = parser.add_mutually_exclusive_group().add_argument
    stock("--stock", metavar="WHEEL", help="the stock wheel, as a path or a requirement")
    stock("--no-stock", action="store_true", help="measure the tiers alone")
    repeated = functools.partial(add, action="append", default=[])
    repeated("--vary", metavar="NAME=A,B", help="try each value; may be repeated")
    repeated("--with", dest="requires", metavar="REQUIREMENT", help="install this too")
    add("--python", help="a version, an interpreter or an environment (default: Tierwheel's own)")
    add("--rounds", type=int, metavar="N", help="default: 15, and more while the timings are noisy")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="of one run (default: 600)")
    add_tolerance_argument(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.rounds is not None and not FEWEST_ROUNDS <= args.rounds <= MAX_ROUNDS:
        parser.error(f"--rounds is from {FEWEST_ROUNDS}, which an interval needs, to {MAX_ROUNDS}")
    if not 0 < args.timeout < math.inf:
        parser.error("--timeout is a number of seconds above 0")
    return args


def _choose(releases: Sequence[Contenders], args: argparse.Namespace) -> list[Benchmark]:
    if args.command is not None:
        chosen = with_command(releases, args.command.strip())
    elif recipe := recipe_at(args.recipe):
        chosen = with_recipe(releases, load_recipe(recipe))
    else:
        raise UsageError("there is no recipe here. Pass --command CMD or --recipe PATH")
    for benchmark in chosen:
        checked_command(benchmark.command)
    if args.stock is not None and len(chosen) > 1:
        raise UsageError("--stock is one release's wheel. Name that release's wheels alone")
    return chosen


def _print_report(results: Results, *, is_first: bool) -> None:
    print(("" if is_first else "\n") + printable(report.heading(results)))
    print_table(*report.speed_table(results))
    if results.reference.best.env:
        print()
        print_table(*report.settings_table(results))
        print(printable(report.best_combination(results)))
    if results.compared and results.compared is not Compared.RESULT:
        print(report.COMPARED_BY[results.compared])


def _fail_on_wrong_results(finished: Sequence[Results]) -> None:
    wrong = [
        f"on {build.name} of {results.project} {results.version}, {build.differs}"
        for results in finished
        for build in results.builds
        if build.differs
    ]
    if wrong:
        raise TierwheelError(
            f"{'; '.join(wrong)}. Fix the build, or raise --tolerance if that is only rounding"
        )
