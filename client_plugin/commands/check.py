"""`tierwheel check`"""

import argparse

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.environment.installed import read_installed
from client_plugin.installers.programs import add_installer_argument
from client_plugin.replacing.messages import describe, fix_command
from client_plugin.replacing.report import Report
from client_plugin.replacing.rules import judge_offline
from tierwheel.console import CommandParser, print_json, printable, progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.options import add_index_arguments
from tierwheel.python.environments import add_python_argument, find_environment
from tierwheel.python.interpreter import Interpreter
from tierwheel.settings import setting
from tierwheel.tiers import BASELINE, parse_tier


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "tierwheel check",
        "Find installed wheels that this CPU cannot run (exit code 1), and yanked or slower ones.\n"
        "No package is imported.",
        "tierwheel check --python .venv\ntierwheel check --fix\ntierwheel check --lock uv.lock",
    )
    add_python_argument(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fix", action="store_true", help="replace them, keeping every version")
    mode.add_argument("--offline", action="store_true", help="do not ask the index")
    mode.add_argument(
        "--lock",
        metavar="FILE",
        help="find wheels above baseline, or above --tier, in a uv, poetry, pdm or pylock file",
    )
    add_installer_argument(parser)
    add_tier_argument(parser)
    add_index_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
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
    if args.fix or (not args.offline and setting("index", args.index)):
        report = _ask_index(args, interpreter, report)
    if args.json:
        print_json(report.to_json())
    else:
        print(printable("\n".join(report.lines(fix_command(args)))))
    return int(report.has_failed)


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
        # An index that is down must not stop a container whose packages are right.
        warn(f"{error}. Yanked and better wheels were not looked for")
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
    if args.json:
        print_json({"tier": limit.name, "packages": len(packages), "findings": pinned})
        return int(bool(pinned))
    for wheel in pinned:
        print(printable("{name} {version} is locked to a wheel for {tier}: {file}".format(**wheel)))
    advice = ". Lock against the index's /simple/, whose wheels run on any CPU"
    print(f"{len(packages)} locked, {len(pinned)} above {limit}{advice if pinned else ''}")
    return int(bool(pinned))
