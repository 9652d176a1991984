"""Puts a finding into words."""

import argparse
import shlex

from client_plugin.cpu.choice import TierChoice
from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import Finding, Problem
from tierwheel.tiers import BASELINE


def fix_command(args: argparse.Namespace) -> str:
    """The command that repairs the same environment for the same machine."""
    given = {f"--{name}": getattr(args, name) for name in ("python", "tier", "installer", "index")}
    given["--tier"] = BASELINE.name if getattr(args, "multi", False) else given["--tier"]
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return shlex.join(["tierwheel", "check", "--fix", *flags])


def describe_escape(package: Installed) -> str:
    return (
        f"{package} was compiled from source and not held to a tier ({package.escape}), "
        "so it may run only on the CPU that compiled it"
    )


def compile_advice(package: Installed) -> str:
    if package.escape:
        return "Make its wheels with `tierwheel build`, which audits them"
    pin = shlex.quote(f"{package.project}=={package.version}")
    return f"Compile it again with: tierwheel install --force-reinstall --no-deps {pin}"


def block_advice(finding: Finding) -> str:
    pin = f"{finding.package.project}=={finding.package.version}"
    command = shlex.join(["tierwheel", "block", pin, "--reason", finding.reason or "TEXT"])
    return f"If the version itself is bad, run: {command}"


def describe_withdrawal(finding: Finding) -> str:
    package, reason = finding.package, f" ({finding.reason})" if finding.reason else ""
    if finding.problem is Problem.BLOCKED:
        return f"{package} is blocked{reason}"
    whole = ", and the whole release is withdrawn" if finding.whole_version else ""
    return f"{package} is installed from a {finding.problem} {package.label} wheel{reason}{whole}"


def describe(finding: Finding, choice: TierChoice) -> str:
    package = finding.package
    match finding.problem:
        case Problem.ABOVE:
            shortfall = choice.shortfall(package.tier or BASELINE)
            damage = f", and it {package.damage}" if package.damage else ""
            made = f"was {package.label}" if package.build else f"is installed for {package.label}"
            return f"{package} {made}, but {shortfall}{damage}"
        case Problem.INTERRUPTED:
            return f"{package} was being replaced, and that was cut short, so it may be broken"
        case Problem.DAMAGED:
            return f"{package} {package.damage}"
        case Problem.BLOCKED | Problem.DELETED | Problem.YANKED:
            return describe_withdrawal(finding)
        case Problem.UNLISTED:
            return (
                f"{package} is installed as {package.label}, a build that the index does not list"
            )
        case Problem.BETTER:
            offered = finding.replacement and finding.replacement.name
            return f"{package} is installed as {package.label}, and the index has {offered}"
