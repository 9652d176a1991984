"""What `check` found in an environment, for people and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from client_plugin.cpu.choice import TierChoice
from client_plugin.environment.installed import Installed
from client_plugin.replacing.messages import block_advice, compile_advice, describe, describe_escape
from client_plugin.replacing.rules import Finding, Problem


@dataclass(frozen=True)
class Report:
    choice: TierChoice
    # These two are as they stand after any fix.
    installed: Mapping[str, Installed]
    findings: Sequence[Finding]
    fixed: Sequence[Finding] = ()
    asked_index: bool = False

    @property
    def above(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.problem is Problem.ABOVE]

    @property
    def has_failed(self) -> bool:
        return bool(self.above) or any(package.backup for package in self.installed.values())

    @property
    def unaudited(self) -> list[str]:
        packages = self.installed.values()
        return [each.project for each in packages if each.is_compiled and not each.is_audited]

    @property
    def unheld(self) -> list[Installed]:
        return [package for package in self.installed.values() if package.escape]

    def lines(self, fix_command: str) -> Iterator[str]:
        for old in (finding.package for finding in self.fixed):
            yield f"{old}: {self.installed[old.project].label} (was {old.label})"
        for finding in self.findings:
            yield f"{describe(finding, self.choice)}. {self._advice(finding, fix_command)}"
        yield from map(describe_escape, self.unheld)
        tiered = sum(bool(package.tier) for package in self.installed.values())
        yield (
            f"{len(self.installed)} installed, {tiered} with a tier, {len(self.above)} above "
            f"{self.choice.tier}, {len(self.unaudited)} compiled and never audited"
        )

    def to_json(self) -> dict[str, object]:
        return {
            "tier": self.choice.tier.name,
            "packages": len(self.installed),
            "asked_index": self.asked_index,
            "findings": list(map(self._entry, self.findings)),
            "fixed": list(map(self._entry, self.fixed)),
            "unaudited": self.unaudited,
            "unheld": [{"name": each.project, "reason": each.escape} for each in self.unheld],
        }

    def _advice(self, finding: Finding, fix_command: str) -> str:
        package = finding.package
        if finding.whole_version and finding.replacement:
            return f"`{fix_command}` installs upstream's copy. {block_advice(finding)}"
        if finding.whole_version:
            return "Install another version"
        if finding.problem is Problem.UNLISTED:
            return "Publish it, or use a token that covers the project"
        if not package.is_replaceable:
            return "It did not come as a wheel from pip or uv: reinstall it the way it came"
        if package.build and not (finding.replacement or package.backup):
            return compile_advice(package)
        if finding.replacement or package.backup or not self.asked_index:
            return f"Run: {fix_command}"
        return "The index has no wheel of that version to take its place: install another"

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
