"""`tierwheel optimize`"""

import argparse
import sys
import tempfile
import threading
from pathlib import Path

from builder.bench.agreement import add_tolerance_argument
from builder.building.cache import Cache
from builder.building.planning.layout import python_in
from builder.building.workspaces import create_environment, install
from builder.cache_root import add_cache_argument, cache_root
from builder.inputs.recipes.targets import Target
from builder.optimizing.budget import Budget
from builder.optimizing.findings import Outcome, Report
from builder.optimizing.optimize import Options, optimize
from builder.optimizing.output import Output
from builder.toolchain.processes import CommandFailed, Runner, ending_like_ctrl_c
from tierwheel.console import CommandParser, print_json, print_table, printable, progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.python.environments import find_environment
from tierwheel.python.interpreter import Interpreter
from tierwheel.quantities import parse_duration
from tierwheel.results import CONFIDENCE, MAX_COMMAND_LENGTH


def main(argv: list[str]) -> int:
    args = _parse(argv)
    budget = Budget(parse_duration("--budget", args.budget).total_seconds())
    output, python = Output(args.output), find_environment(args.python)
    if not args.dry_run:
        output.check()
    cache = Cache(cache_root(args.cache_dir))
    options = Options(args.command, args.train, args.tolerance, cache, output, args.dry_run)
    with ending_like_ctrl_c(), tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        try:
            if args.requirement:
                python = _environment_from(args.requirement, python, budget, Path(scratch))
            report = optimize(python, options, budget, Path(scratch))
        except CommandFailed as failure:
            for line in failure.tail.splitlines():
                progress(f"  | {line}")
            raise TierwheelError(str(failure)) from failure
    if not report.has_result:
        warn('no answers were compared. Have the command end with a line like {"result": 42}')
    if args.json:
        print_json(report.to_json())
    else:
        _print(report, output)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel optimize",
        "Profile a command, rebuild the packages that take its time, and keep the wheels that\n"
        "measure faster. Your environment is not changed.",
        "tierwheel optimize --python .venv --command 'python app.py'\n"
        "tierwheel publish optimized/dist",
    )
    add = parser.add_argument
    add("--command", metavar="CMD", required=True, help="what to speed up; best near one second")
    add("--train", metavar="CMD", help="what profile-guided builds learn from (default: --command)")
    add("-p", "--python", metavar="ENV", help="an environment (default: the active one)")
    add("-r", "--requirement", metavar="FILE", action="append", help="make an environment from it")
    add("-o", "--output", metavar="DIR", type=Path, default="optimized", help="default: optimized")
    add("--budget", metavar="TIME", default="30m", help="for the whole run (default: 30m)")
    add("--dry-run", action="store_true", help="profile, and say what would be tried")
    add_tolerance_argument(parser)
    add_cache_argument(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    for text in (args.command, *([] if args.train is None else [args.train])):
        if (
            not 0 < len(text.strip()) <= MAX_COMMAND_LENGTH
            or text.encode(errors="replace").decode() != text
        ):
            parser.error(f"a command is 1 to {MAX_COMMAND_LENGTH:,} characters of UTF-8")
    if not parse_duration("--budget", args.budget):
        parser.error("--budget is a time above 0, such as 30m")
    if sys.platform != "linux":
        parser.error("it profiles on Linux alone. Elsewhere, use `tierwheel build` and `bench`")
    return args


def _environment_from(
    files: list[str], base: Interpreter, budget: Budget, scratch: Path
) -> Interpreter:
    python = python_in(scratch / "requirements", Target.host())
    runner = Runner(scratch / "requirements.log", threading.Event(), budget.announce)
    create_environment(base, python, runner, commands=())
    install([f"--requirement={file}" for file in files], python, runner, "installing requirements")
    return Interpreter(python)


def _print(report: Report, output: Output) -> None:
    # A large environment has many packages that the command never loads.
    unused = [each for each in report.findings if each.share < 0.005]
    rows = [
        [
            f"{each.package.name} {each.package.version}",
            f"{each.share:.0%}",
            each.outcome,
            each.reason,
        ]
        for each in report.findings
        if each not in unused
    ]
    rows += [[name, f"{share:.0%}", "", ""] for name, share in report.rest.items()]
    if unused:
        rows.append([f"{len(unused)} more compiled", "0%", Outcome.SKIPPED, "too small a share"])
    print_table(["WHERE THE TIME GOES", "SHARE", "OUTCOME", "WHY"], rows)
    lines = [f"The log of {each.package.name}: {each.log}" for each in report.findings if each.log]
    print(printable("\n".join(["", *lines, *_ending(report, output)])))


def _ending(report: Report, output: Output) -> list[str]:
    if report.is_dry_run and report.having(Outcome.CANDIDATE):
        return [
            "Each candidate would be tried with a tier, a profile, LTO, -O3 and a newer compiler.",
            f"That can make the command at most {report.ceiling:.2f}x as fast.",
        ]
    if report.is_dry_run:
        return ["Nothing would gain: no package is worth a build."]
    if not (gain := report.speedup):
        return [
            f"Report: {output.report}",
            "Nothing would gain." if report.is_conclusive else "Nothing was kept.",
        ]
    interval = f"{CONFIDENCE:.0%} interval: {gain.low:.2f} to {gain.high:.2f}"
    return [
        f"Report: {output.report}",
        f"{gain.speedup:.2f}x as fast ({interval}). Next: {output.publish_command}",
    ]
