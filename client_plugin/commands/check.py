"""`tierwheel check`"""

import argparse
from typing import TYPE_CHECKING

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.environment.installed import read_installed
from client_plugin.installers.programs import add_installer_argument
from client_plugin.replacing.messages import describe, fix_command
from client_plugin.replacing.report import Report
from client_plugin.replacing.rules import judge_offline
from tierwheel.console import CommandParser, print_json, printable, progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.options import add_index_arguments, chosen_index
from tierwheel.python.environments import add_python_argument, find_environment
from tierwheel.python.interpreter import Interpreter
from tierwheel.settings import setting
from tierwheel.tiers import BASELINE, parse_tier

if TYPE_CHECKING:
    from client_plugin.locks import LockedPackage


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel check",
        "Find installed wheels that this CPU cannot run (exit code 1), and those that are\n"
        "blocked, withdrawn or slower than the index's. No package is imported.",
        "tierwheel check --python .venv\ntierwheel check --fix --strict\n"
        "tierwheel check --lock uv.lock",
    )
    add_python_argument(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fix", action="store_true", help="replace them, keeping every version")
    mode.add_argument(
        "--lock",
        metavar="FILE",
        help="check a uv, poetry, pdm or pylock file instead, against baseline or --tier",
    )
    asking = parser.add_mutually_exclusive_group()
    asking.add_argument("--offline", action="store_true", help="do not ask the index")
    asking.add_argument(
        "--strict",
        action="store_true",
        help="exit with 1 for any finding, and if the index does not answer",
    )
    add_installer_argument(parser)
    add_tier_argument(parser)
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.fix and args.offline:
        parser.error("--fix needs the index. Leave out --offline")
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
    report = Report(choice, installed, judge_offline(installed, choice.tier))
    if args.fix or _may_ask(args):
        report = _ask_index(args, interpreter, report)
    if args.json:
        print_json(report.to_json())
    else:
        print(printable("\n".join(report.lines(fix_command(args)))))
    is_confirmed = report.asked_index and not report.findings
    return int(report.has_failed or (args.strict and not is_confirmed))


def _may_ask(args: argparse.Namespace) -> bool:
    return not args.offline and bool(setting("index", args.index))


def _go_without_index(error: TierwheelError, args: argparse.Namespace) -> None:
    """Unless it is asked to, an index that is down must not stop a container that is right."""
    fails = ", so --strict fails" if args.strict else ""
    warn(f"{error}. Withdrawn and better wheels were not looked for{fails}")


def _ask_index(args: argparse.Namespace, interpreter: Interpreter, offline: Report) -> Report:
    # Imported here to keep an offline check quick to start.
    from client_plugin.replacing.review import Review

    choice, installed = offline.choice, offline.installed
    try:
        review = Review(args, interpreter, choice.tier)
        findings = review.findings(installed)
    except TierwheelError as error:
        if args.fix and offline.above:
            problem = describe(offline.above[0], choice)
            raise TierwheelError(f"{problem}. Nothing was changed: {error}") from error
        _go_without_index(error, args)
        return offline
    if fixed := review.fix(findings) if args.fix else []:
        installed = read_installed(interpreter.path)
        findings = review.findings(installed)
    return Report(choice, installed, findings, fixed, asked_index=True)


def _check_lock(args: argparse.Namespace) -> int:
    from client_plugin.locks import MAX_LOCK_BYTES, parse_lock, tier_in_name
    from tierwheel.files import read_saved

    # A lock file travels, so this host's own tier has no say.
    limit = parse_tier(args.tier) if args.tier else BASELINE
    packages = parse_lock(read_saved(args.lock, MAX_LOCK_BYTES), args.lock)
    pinned = [
        {"name": package.name, "version": package.version, "tier": tier.name, "file": file}
        for package in packages
        for file in package.files
        if not limit.runs(tier := tier_in_name(file))
    ]
    withdrawn = _withdrawn_in(packages, args) if _may_ask(args) else None
    if args.json:
        counts = {"tier": limit.name, "packages": len(packages)}
        print_json(counts | {"findings": pinned + (withdrawn or [])})
    else:
        above = (
            "{name} {version} is locked to a wheel for {tier}: {file}".format(**w) for w in pinned
        )
        for line in (*above, *(finding["message"] for finding in withdrawn or ())):
            print(printable(line))
        advice = ". Lock against the index's /simple/, whose wheels run on any CPU"
        print(f"{len(packages)} locked, {len(pinned)} above {limit}{advice if pinned else ''}")
    return int(bool(pinned) or (args.strict and withdrawn != []))


def _withdrawn_in(
    packages: "list[LockedPackage]", args: argparse.Namespace
) -> list[dict[str, str]] | None:
    """None if the index did not tell."""
    from client_plugin.replacing.lock_review import review_lock
    from tierwheel.index.client import connect

    try:
        return review_lock(packages, connect(args, briefly=True), strict=args.strict)
    except TierwheelError as error:
        _go_without_index(error, args)
        return None
