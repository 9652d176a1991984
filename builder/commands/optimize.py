"""`tierwheel optimize`"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from builder.bench.arguments import add_budget_argument, add_tolerance_argument, checked_command
from builder.bench.report import COMPARED_BY
from builder.building.cache import WheelCache
from builder.cache import add_cache_argument, choose_cache
from builder.environment import Environment
from builder.inputs.recipes.model import Project
from builder.inputs.stock.modules import pattern_for
from builder.optimizing.budget import Budget
from builder.optimizing.findings import SERVE_ADVICE, SMALLEST_SHOWN, Fate, Findings, Tuning
from builder.optimizing.optimize import Search, optimize
from builder.optimizing.output import Output
from builder.optimizing.pins import project_here
from builder.project.environment import locked_environment
from builder.toolchain.processes import CommandFailed, Runner, ending_like_ctrl_c
from builder.workload import PORT, require_ports
from tierwheel.arithmetic import Math
from tierwheel.console import CommandParser, print_json, print_table, printable, warn
from tierwheel.errors import TierwheelError
from tierwheel.locks.model import LockKind
from tierwheel.python.finding import add_python_argument, find_environment, find_python, is_version
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import CONFIDENCE, Compared

_MAX_FILES_SHOWN = 4


def main(argv: list[str]) -> int:
    args = _parse(argv)
    budget = Budget(args.budget)
    python = find_environment(args.python)
    output = Output(args.output, project_here(args.requirement or ()))
    if not args.dry_run:
        output.open()
    cache = WheelCache(choose_cache(args.cache_dir))
    ceiling = Tuning(math=Math(args.math), assumes_no_overflow=args.assume_no_overflow)
    search = Search(
        args.command, args.train, args.tolerance, ceiling, cache, output, args.dry_run, args.serve
    )
    with ending_like_ctrl_c(), tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        try:
            if args.requirement:
                python = _environment_from(args.requirement, python, budget, Path(scratch))
            else:
                python = _of_project(output.project, python, args.python, budget, Path(scratch))
            findings = optimize(python, search, budget, Path(scratch))
        except CommandFailed as failure:
            failure.show_output()
            raise
    if args.json:
        print_json(findings.to_json())
    else:
        _print(findings, output)
    _name_what_is_open(findings)
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel optimize",
        "Profile a command, rebuild the packages that take its time, and keep the wheels that\n"
        "measure faster. Your environment is not changed.",
        "tierwheel optimize --python .venv --command 'python app.py'\n"
        "tierwheel optimize --serve 'uvicorn app:app --port {port}' "
        "--command 'python load.py {port}'\n"
        "tierwheel release",
    )
    add = parser.add_argument
    add("--command", metavar="CMD", type=checked_command, required=True, help="a job, or a load")
    add(
        "--serve",
        metavar="CMD",
        type=checked_command,
        help="a server to measure, with --command as its load. Both take {port}",
    )
    add("--train", metavar="CMD", type=checked_command, help="for profiles (default: --command)")
    add_python_argument(parser)
    add("-r", "--requirement", metavar="FILE", action="append", help="make an environment from it")
    add("-o", "--output", metavar="DIR", type=Path, default="optimized", help="default: optimized")
    add_budget_argument(parser, "for the whole run")
    add(
        "--math",
        choices=[math.value for math in Math],
        type=str.lower,
        default="strict",
        help="the loosest arithmetic to keep, if faster with the same answer (default: strict)",
    )
    add(
        "--assume-no-overflow",
        action="store_true",
        help="also keep a build without Python's -fwrapv, if the commands overflow nothing",
    )
    add("--dry-run", action="store_true", help="profile, and say what would be tried")
    add_tolerance_argument(parser)
    add_cache_argument(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if PORT in f"{args.command} {args.train}" and not args.serve:
        parser.error(f"{PORT} is a server's port. Give the server's command as --serve")
    require_ports(args.command, args.serve)
    if sys.platform != "linux":
        parser.error("it profiles on Linux alone. Elsewhere, use `tierwheel build` and `bench`")
    return args


def _environment_from(
    files: list[str], base: Interpreter, budget: Budget, scratch: Path
) -> Interpreter:
    runner = Runner(scratch / "requirements.log", announce=budget.announce)
    environment = Environment.create(base, scratch / "requirements", runner)
    environment.install([f"--requirement={file}" for file in files], "installing requirements")
    return Interpreter(environment.python)


def _of_project(
    project: Project | None, python: Interpreter, named: str | None, budget: Budget, scratch: Path
) -> Interpreter:
    """The lock's environment, unless one was named, is active, or holds Tierwheel itself."""
    is_ours = python.executable == Path(sys.executable) and not os.environ.get("VIRTUAL_ENV")
    root = project.root if project else Path.cwd()
    is_unchosen = not named and is_ours and not python.prefix.is_relative_to(root)
    if is_unchosen and (root / ".venv").is_dir():
        python = find_python(str(root / ".venv"))
    if not project or not (is_unchosen or is_version(named or "")):
        return python
    if project.lock.kind is LockKind.REQUIREMENTS and not project.rebuilt:
        return python  # No recipe says that this file is all that the command needs.
    runner = Runner(scratch / "lock.log", announce=budget.announce)
    return locked_environment(project, python, runner).python


def _print(findings: Findings, output: Output) -> None:
    used, rows = [each for each in findings.prospects if each.share >= SMALLEST_SHOWN], []
    for each in used:
        package = f"{each.package.name} {each.package.version}"
        rows.append([package, f"{each.share:.0%}", each.fate, each.reason])
        for file in each.shown[:_MAX_FILES_SHOWN]:
            why = file.why_fixed if file.why_fixed != each.reason else None
            rows.append([f"- {pattern_for(file.name)}", f"{file.share:.0%}", "", why or ""])
    rows += [[name, f"{share:.0%}", "", ""] for name, share in findings.rest.items()]
    if unused := len(findings.prospects) - len(used):
        rows.append([f"{unused} more compiled", "0%", Fate.SKIPPED, "too small a share"])
    print_table(["WHERE THE TIME GOES", "SHARE", "OUTCOME", "WHY"], rows)
    print(printable("\n".join(["", *_ending(findings, output)])))


def _ending(findings: Findings, output: Output) -> Iterator[str]:
    for each in findings.prospects:
        yield from (f"{each.package.name}: {remark}." for remark in each.remarks)
        if each.log:
            yield f"The log of {each.package.name}: {each.log}"
    if findings.untouched:
        yield f"{output.dist} still has the earlier wheels of {', '.join(findings.untouched)}."
    if not findings.is_dry_run:
        yield f"Report: {output.report}"
    if findings.speedup:
        recipe = output.root_recipe or output.recipe
        yield f"Recipe: {recipe}. Its `python`, `glibc` and `platforms` say what your hosts have."
    yield from findings.remarks
    if gain := findings.speedup:
        interval = f"{CONFIDENCE:.0%} interval: {gain.low:.2f} to {gain.high:.2f}"
        yield f"{gain.speedup:.2f}x as fast ({interval}). Next: {output.release_command}"
    elif findings.having(Fate.CANDIDATE):
        yield "Each candidate would be tried with a tier, a profile and some compiler flags."
        yield f"That can make the command at most {findings.ceiling:.2f}x as fast."
    elif not findings.undecided and not findings.profile.is_mostly_waiting:
        has_offers = any(each.offers for each in findings.prospects)
        yield "Nothing would gain without another flag." if has_offers else "Nothing would gain."


def _name_what_is_open(findings: Findings) -> None:
    """With nothing to show, that is a failure."""
    if not findings.timer.has_answer:
        warn(f"{COMPARED_BY[Compared.NOTHING]} Until then, only --math strict is tried.")
    for each in findings.undecided:
        if isinstance(each.obstacle, CommandFailed):
            each.obstacle.show_output()
    if causes := [f"{each.package.name}: {each.reason}" for each in findings.undecided]:
        message = f"could not tell what would gain. {'; '.join(causes)}"
        if not findings.speedup and not findings.having(Fate.CANDIDATE):
            raise TierwheelError(message)
        warn(message)
    elif findings.profile.is_mostly_waiting and not (findings.speedup or findings.is_dry_run):
        raise TierwheelError(
            f"could not tell what would gain, since the command mostly waits. {SERVE_ADVICE}"
        )
