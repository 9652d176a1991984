"""The half of `check` that needs the index."""

import argparse
from collections.abc import Mapping

from client_plugin.environment.installed import Installed
from client_plugin.installers.arguments import Arguments
from client_plugin.installers.programs import find_installer
from client_plugin.installers.session import Session, scratch_folder
from client_plugin.replacing import swap
from client_plugin.replacing.catalogue import Catalogue
from client_plugin.replacing.cutoff import find_cutoff
from client_plugin.replacing.messages import block_advice, describe_withdrawal
from client_plugin.replacing.rules import Finding, Problem, origins_of
from client_plugin.replacing.withdrawals import Withdrawals, judge_fully, needs_explaining
from tierwheel.console import warn
from tierwheel.index.client import connect
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.ranking import Host
from tierwheel.tiers import Tier


class Review:
    def __init__(self, args: argparse.Namespace, interpreter: Interpreter, tier: Tier) -> None:
        self.installer_flag: str | None = args.installer
        self.interpreter, self.tier, self.is_strict = interpreter, tier, args.strict
        self.settings = read_pip_settings(interpreter.prefix)
        self.client = connect(args, self.settings, briefly=True)
        self.catalogue = Catalogue(self.client)

    def findings(self, installed: Mapping[str, Installed]) -> list[Finding]:
        known = self.catalogue.known(installed)
        tiered = {name for name in installed if installed[name].tier}
        # A page of upstream's can take a second, and a container may be waiting to start.
        offers = self.catalogue.offers(installed, tiered | known if self.is_strict else tiered)
        doubtful = {
            name for name in known if needs_explaining(installed[name], offers.get(name, []))
        }
        withdrawals = self.catalogue.withdrawals(doubtful)
        host = Host(self.tier, self.interpreter.tags if offers else [])
        findings = []
        for name, package in installed.items():
            page = offers.get(name, [])
            if finding := judge_fully(package, page, withdrawals.get(name, Withdrawals()), host):
                findings.append(finding)
            elif self.is_strict and package.marker and not origins_of(package, page):
                findings.append(Finding(package, Problem.UNLISTED))
        return findings

    def fix(self, findings: list[Finding]) -> list[Finding]:
        """Returns those that it has put right."""
        fixable = [finding for finding in findings if finding.replacement]
        if not fixable:
            return []
        installer = find_installer(self.installer_flag, self.interpreter)
        arguments = Arguments([], installer.settings(self.settings))
        with scratch_folder() as scratch:
            session = Session(
                self.interpreter, installer, arguments, self.client, self.tier, scratch
            )
            in_time = (self._within_cutoff(finding, session) for finding in fixable)
            fixable = [finding for finding in in_time if finding and finding.replacement]
            swap.apply(fixable, session)
        for finding in (each for each in fixable if each.whole_version):
            cause = describe_withdrawal(finding)
            warn(f"{cause}, so upstream's copy has taken its place. {block_advice(finding)}")
        return fixable

    def _within_cutoff(self, finding: Finding, session: Session) -> Finding | None:
        project = finding.package.project
        cutoff = find_cutoff(project, session)
        if finding.replacement and not cutoff.allows(finding.replacement):
            warn(cutoff.refusal(finding.replacement))
        offers = self.catalogue.offers([], [project])[project]
        withdrawals = self.catalogue.withdrawals([project])[project]
        host = Host(self.tier, self.interpreter.tags)
        return judge_fully(finding.package, offers, withdrawals, host, cutoff.allows)
