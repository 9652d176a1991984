"""Puts a finding into words."""

from client_plugin.cpu.choice import TierChoice
from client_plugin.retier.rules import Finding, Problem


def describe(finding: Finding, choice: TierChoice) -> str:
    package = finding.package
    match finding.problem:
        case Problem.ABOVE:
            shortfall = choice.shortfall(package.tier)
            damage = f", and it {package.damage}" if package.damage else ""
            return f"{package} is installed for {package.label}, but {shortfall}{damage}"
        case Problem.DAMAGED:
            return f"{package} {package.damage}"
        case Problem.YANKED:
            reason = f" ({finding.yank_reason})" if finding.yank_reason else ""
            return f"{package} is installed from a yanked {package.label} wheel{reason}"
        case Problem.BETTER:
            offered = finding.replacement and finding.replacement.name
            return f"{package} is installed as {package.label}, and the index has {offered}"
