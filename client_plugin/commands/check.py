"""`tierwheel check`"""

import argparse
from collections.abc import Mapping

from client_plugin.cpu.choice import TierChoice, add_tier_argument, choose_tier
from client_plugin.environment.installed import Installed, read_installed
from client_plugin.environment.interpreter import add_python_argument, find_interpreter
from client_plugin.installers.programs import add_installer_argument
from client_plugin.retier.rules import Finding, Problem, judge_offline
from client_plugin.retier.wording import describe
from tierwheel.console import CommandParser, print_json, printable, warn
from tierwheel.errors import TierwheelError
from tierwheel.index_access import IndexAccess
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
    IndexAccess.add_arguments(parser)
    parser.add_json_flag()
    args = parser.parse_args(argv)
    return _check_environment(args) if args.lock is None else _check_lock(args)


def _check_environment(args: argparse.Namespace) -> int:
    choice = choose_tier(args.tier)
    if choice.tier > choice.cpu.tier and choice.set_by != "--tier":
        # An image that was built with the variable set must not pass on a CPU that it would crash.
        warn("the check goes by the CPU. To check for another machine, pass --tier")
        choice = TierChoice(choice.cpu.tier, choice.cpu)
    interpreter = find_interpreter(args.python)
    installed = read_installed(interpreter.path)
    findings, fixed, asked_index = judge_offline(installed, choice.tier), [], False
    if args.fix or (not args.offline and setting("index", args.index)):
        # Imported here so that an offline check loads no HTTP library.
        from client_plugin.retier.review import Review

        try:
            review = Review(args, interpreter, choice.tier)
            findings, asked_index = review.findings(installed), True
        except TierwheelError as error:
            # An index that is down must not stop a container whose packages are right.
            if args.fix and (above := _above(findings)):
                problem = describe(above[0], choice)
                raise TierwheelError(f"{problem}. Nothing was changed: {error}") from error
            warn(f"{error}. Yanked and better wheels were not looked for")
        if args.fix and asked_index:
            fixed = review.fix(findings)
            installed = read_installed(interpreter.path)
            findings = review.findings(installed)
    report = _print_json if args.json else _print_text
    report(choice, installed, findings, fixed, asked_index)
    return 1 if _above(findings) else 0


def _above(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.problem is Problem.ABOVE]


def _unaudited(installed: Mapping[str, Installed]) -> list[str]:
    return [name for name, each in installed.items() if each.is_compiled and not each.is_audited]


def _print_text(
    choice: TierChoice,
    installed: Mapping[str, Installed],
    findings: list[Finding],
    fixed: list[Finding],
    asked_index: bool,
) -> None:
    for old in (finding.package for finding in fixed):
        print(printable(f"{old}: {installed[old.project].label} (was {old.label})"))
    for finding in findings:
        if not finding.package.is_replaceable:
            advice = "pip did not install it from a wheel: reinstall it the way that it came"
        elif finding.replacement or not asked_index:
            advice = "Run: tierwheel check --fix"
        else:
            advice = "The index has no wheel of that version to take its place: install another"
        print(printable(f"{describe(finding, choice)}. {advice}"))
    above = len(_above(findings))
    tiered = sum(bool(package.level) for package in installed.values())
    print(
        f"{len(installed)} installed, {tiered} with a tier, {above} above {choice.tier}, "
        f"{len(_unaudited(installed))} compiled and never audited"
    )


def _print_json(
    choice: TierChoice,
    installed: Mapping[str, Installed],
    findings: list[Finding],
    fixed: list[Finding],
    asked_index: bool,
) -> None:
    def entry(finding: Finding) -> dict[str, object]:
        return {
            "name": finding.package.project,
            "version": finding.package.version,
            "installed": finding.package.label,
            "problem": finding.problem.value,
            "replacement": finding.replacement and finding.replacement.name.filename,
            "message": describe(finding, choice),
        }

    print_json(
        {
            "tier": choice.tier.name,
            "packages": len(installed),
            "asked_index": asked_index,
            "findings": list(map(entry, findings)),
            "fixed": list(map(entry, fixed)),
            "unaudited": _unaudited(installed),
        }
    )


def _check_lock(args: argparse.Namespace) -> int:
    from client_plugin.locks import MAX_LOCK_BYTES, parse_lock, tier_in_name
    from client_plugin.saved_text import read_saved

    # A lock file travels, so this host's own tier has no say.
    limit = parse_tier(args.tier) if args.tier else BASELINE
    packages = parse_lock(read_saved(args.lock, MAX_LOCK_BYTES), args.lock)
    pinned = [
        {"name": package.name, "version": package.version, "tier": tier.name, "file": file}
        for package in packages
        for file in package.files
        if (tier := tier_in_name(file)) > limit
    ]
    if args.json:
        print_json({"tier": limit.name, "packages": len(packages), "findings": pinned})
        return int(bool(pinned))
    for wheel in pinned:
        print(printable("{name} {version} is locked to a wheel for {tier}: {file}".format(**wheel)))
    advice = ". Lock against the index's /simple/, then run `tierwheel check --fix` on each host"
    print(f"{len(packages)} locked, {len(pinned)} above {limit}{advice if pinned else ''}")
    return int(bool(pinned))
