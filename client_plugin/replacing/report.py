"""What was found in an environment, for people and as JSON."""

import argparse
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from client_plugin.cpu.choice import TierChoice
from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import Finding, WheelProblem
from tierwheel.tiers import BASELINE


@dataclass(frozen=True)
class Report:
    choice: TierChoice
    # These two are as they stand after any fix.
    installed: Mapping[str, Installed]
    findings: Sequence[Finding]
    # None where no fix was tried.
    fixed: Sequence[Finding] | None = None
    asked_index: bool = False

    @property
    def unaudited(self) -> list[str]:
        packages = self.installed.values()
        return [each.project for each in packages if each.is_compiled and not each.is_audited]

    @property
    def unheld(self) -> list[Installed]:
        return [package for package in self.installed.values() if package.escape]

    def lines(self, fix_command: str) -> Iterator[str]:
        for old in (finding.package for finding in self.fixed or ()):
            yield f"{old}: {self.installed[old.project].label} (was {old.label})"
        yield from (self.message(finding, fix_command) for finding in self.findings)
        yield from map(describe_escape, self.unheld)
        tiered = sum(bool(package.tier) for package in self.installed.values())
        above = sum(finding.problem is WheelProblem.ABOVE for finding in self.findings)
        yield (
            f"{len(self.installed)} installed, {tiered} with a tier, {above} above "
            f"{self.choice.tier}, {len(self.unaudited)} compiled and never audited"
        )

    def message(self, finding: Finding, fix_command: str) -> str:
        return f"{describe(finding, self.choice)}. {self._advice(finding, fix_command)}"

    def to_json(self) -> dict[str, object]:
        return {
            "tier": self.choice.tier.name,
            "packages": len(self.installed),
            "asked_index": self.asked_index,
            "findings": list(map(self._entry, self.findings)),
            "fixed": list(map(self._entry, self.fixed or ())),
            "unaudited": self.unaudited,
            "unheld": [{"name": each.project, "reason": each.escape} for each in self.unheld],
        }

    def _advice(self, finding: Finding, fix_command: str) -> str:
        package = finding.package
        if finding.replacement and self.fixed is not None:
            return "Your hashes or your cut-off date keep its replacement out"
        if finding.whole_version and finding.replacement:
            return f"`{fix_command}` installs upstream's copy. {block_advice(finding)}"
        if finding.whole_version:
            return "Install another version"
        if finding.problem is WheelProblem.UNLISTED:
            return "Publish it, or use a token that covers the project"
        if not package.is_replaceable:
            return "It did not come as a wheel from pip or uv: reinstall it the way it came"
        if finding.replacement or package.backup or not (self.asked_index or package.build):
            return f"Run: {fix_command}"
        if not package.build:
            return "No wheel of that version can take its place: choose another version or file"
        if package.escape:
            return "Make its wheels with `tierwheel build`, which audits them"
        pin = shlex.quote(f"{package.project}=={package.version}")
        return f"Compile it again with: tierwheel install --force-reinstall --no-deps {pin}"

    def _entry(self, finding: Finding) -> dict[str, object]:
        return {
            "name": finding.package.project,
            "version": finding.package.version,
            "installed": finding.package.label,
            "problem": finding.problem.value,
            "whole_version": finding.whole_version,
            "replacement": finding.replacement and finding.replacement.name.filename,
            "message": describe(finding, self.choice),
        }


def describe(finding: Finding, choice: TierChoice) -> str:
    package, reason = finding.package, f" ({finding.reason})" if finding.reason else ""
    match finding.problem:
        case WheelProblem.ABOVE:
            shortfall = choice.shortfall(package.tier or BASELINE)
            damage = f", and it {package.damage}" if package.damage else ""
            made = f"was {package.label}" if package.build else f"is installed for {package.label}"
            return f"{package} {made}, but {shortfall}{damage}"
        case WheelProblem.INTERRUPTED:
            return f"{package} was being replaced, and that was cut short, so it may be broken"
        case WheelProblem.DAMAGED:
            return f"{package} {package.damage}"
        case WheelProblem.BLOCKED:
            return f"{package} is blocked{reason}"
        case WheelProblem.DELETED | WheelProblem.YANKED:
            whole = ", and the whole release is withdrawn" if finding.whole_version else ""
            wheel = f"{finding.problem} {package.label} wheel"
            return f"{package} is installed from a {wheel}{reason}{whole}"
        case WheelProblem.UNLISTED:
            return f"{package} is installed as {package.label}, which the index does not list"
        case _:
            offered = finding.replacement and finding.replacement.name
            return f"{package} is installed as {package.label}, and the index has {offered}"


def describe_escape(package: Installed) -> str:
    return (
        f"{package} was compiled from source and not held to a tier ({package.escape}), "
        "so it may run only on the CPU that compiled it"
    )


def block_advice(finding: Finding) -> str:
    pin = f"{finding.package.project}=={finding.package.version}"
    command = shlex.join(["tierwheel", "block", pin, "--reason", finding.reason or "TEXT"])
    return f"If the version itself is bad, run: {command}"


def fix_command(args: argparse.Namespace) -> str:
    """The command that repairs the same environment for the same machine."""
    given = {f"--{name}": getattr(args, name) for name in ("python", "tier", "installer", "index")}
    given["--tier"] = BASELINE.name if getattr(args, "multi", False) else given["--tier"]
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return shlex.join(["tierwheel", "check", "--fix", *flags])
