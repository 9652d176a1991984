"""`tierwheel check`"""

import argparse

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.environment.installed import read_installed
from client_plugin.installers.arguments import add_installer_argument
from client_plugin.replacing.report import Report, describe, fix_command
from client_plugin.replacing.rules import WheelProblem, judge_offline
from tierwheel.console import CommandParser, print_json, printable, progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexRequestFailed, connect
from tierwheel.index.options import add_index_arguments, chosen_index
from tierwheel.python.finding import add_python_argument, find_environment
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.settings import setting
from tierwheel.tiers import BASELINE, parse_tier

# What replaces a package or reads a lock is imported late, to keep a plain check quick to start.


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel check",
        "Find installed wheels that this CPU cannot run, or that are blocked, withdrawn or\n"
        "damaged (exit code 1), and those that are slower than the index's. None is imported.",
        "tierwheel check --python .venv\ntierwheel check --fix --strict\n"
        "tierwheel check --lock uv.lock",
    )
    add_python_argument(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fix", action="store_true", help="replace them, keeping every version")
    mode.add_argument(
        "--lock",
        metavar="FILE",
        help="check a lock or a file with hashes instead, against baseline or --tier",
    )
    asking = parser.add_mutually_exclusive_group()
    asking.add_argument(
        "--offline", action="store_true", help="do not ask the index, and so miss withdrawn wheels"
    )
    asking.add_argument(
        "--strict", action="store_true", help="also exit with 1 for a slower or unlisted wheel"
    )
    add_installer_argument(parser)
    add_tier_argument(parser)
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.strict:
        chosen_index(args)
    return _check_environment(args) if args.lock is None else _check_lock(args)


def _check_environment(args: argparse.Namespace) -> int:
    choice = choose_tier(args.tier)
    if not choice.cpu.tier.runs(choice.tier) and choice.set_by != "--tier":
        # An image that was built with the variable set must not pass on a CPU that it would crash.
        warn("the check goes by the CPU. To check for another machine, pass --tier")
        choice = TierChoice(choice.cpu.tier, choice.cpu)
    interpreter = find_environment(args.python)
    installed = read_installed(interpreter.path)
    if args.fix and any(package.backup for package in installed.values()):
        from client_plugin.replacing.swap import settle_interrupted

        for package in settle_interrupted(installed):
            progress(f"{package}: repaired after a replacement that was cut short")
        installed = read_installed(interpreter.path)
    report = Report(choice, installed, judge_offline(installed.values(), choice.tier))
    silence = None
    try:
        if _may_ask(args) or (args.fix and report.findings and not args.offline):
            report = _ask_index(args, interpreter, report)
    except IndexRequestFailed as error:
        silence = error
    if args.json:
        print_json(report.to_json())
    else:
        print(printable("\n".join(report.lines(fix_command(args)))))
    if silence and args.fix and report.findings:
        problem = describe(report.findings[0], choice)
        raise TierwheelError(f"{problem}. Nothing was changed: {silence}") from silence
    return _exit_code([finding.problem for finding in report.findings], silence, args)


def _ask_index(args: argparse.Namespace, interpreter: Interpreter, offline: Report) -> Report:
    from client_plugin.installers.programs import open_installation
    from client_plugin.replacing.catalogue import Catalogue
    from client_plugin.replacing.planner import Planner

    choice, installed = offline.choice, dict(offline.installed)
    client = connect(args, read_pip_settings(interpreter.prefix), briefly=True)
    planner = Planner(Catalogue(client), interpreter, choice, args.strict)
    findings, fixed = planner.review(installed.values()), None
    if args.fix and any(finding.replacement for finding in findings):
        with open_installation(args, interpreter, choice.tier) as installation:
            fixed = planner.plan(findings, installation)
            installed |= planner.fix(fixed, installation)
        findings = planner.review(installed.values())
    return Report(choice, installed, findings, fixed, asked_index=True)


def _check_lock(args: argparse.Namespace) -> int:
    from client_plugin.replacing.catalogue import Catalogue
    from client_plugin.replacing.lock_review import faults_by_index, faults_in_itself
    from tierwheel.locks.reading import read_lock

    # A lock file travels, so this host's own tier has no say.
    limit = parse_tier(args.tier) if args.tier else BASELINE
    packages = (lock := read_lock(args.lock)).packages
    faults = [fault for package in packages for fault in faults_in_itself(package, limit)]
    silence = None
    try:
        if _may_ask(args):
            faults += faults_by_index(lock, Catalogue(connect(args, briefly=True)), args.strict)
    except IndexRequestFailed as error:
        silence = error
    problems = [fault.problem for fault in faults]
    if args.json:
        findings = [fault.to_json() for fault in faults]
        print_json({"tier": limit.name, "packages": len(packages), "findings": findings})
    else:
        summary = f"{len(packages)} locked, {problems.count(WheelProblem.ABOVE)} above {limit}"
        print(printable("\n".join([*map(str, faults), summary])))
    return _exit_code(problems, silence, args)


def _may_ask(args: argparse.Namespace) -> bool:
    return not args.offline and bool(setting("index", args.index))


def _exit_code(
    problems: list[WheelProblem], silence: Exception | None, args: argparse.Namespace
) -> int:
    if silence:
        way_out = "" if args.strict else ". To pass without looking for them, add --offline"
        raise TierwheelError(f"{silence}. Withdrawn wheels could not be looked for{way_out}")
    return int(any(args.strict or problem.is_failure for problem in problems))
