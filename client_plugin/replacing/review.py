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
from client_plugin.replacing.rules import Finding, judge
from tierwheel.console import warn
from tierwheel.index.client import connect
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.ranking import Host
from tierwheel.tiers import Tier


class Review:
    def __init__(self, args: argparse.Namespace, interpreter: Interpreter, tier: Tier) -> None:
        self.installer_flag: str | None = args.installer
        self.interpreter, self.tier = interpreter, tier
        self.settings = read_pip_settings(interpreter.prefix)
        self.client = connect(args, self.settings, briefly=True)
        self.catalogue = Catalogue(self.client)

    def findings(self, installed: Mapping[str, Installed]) -> list[Finding]:
        listed = self.catalogue.offers(
            installed, (name for name in installed if installed[name].tier)
        )
        offers = {name: listed[name] for name in listed if installed[name].is_replaceable}
        host = Host(self.tier, self.interpreter.tags if offers else [])
        judged = (judge(installed[name], offers.get(name, []), host) for name in installed)
        return list(filter(None, judged))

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
        return fixable

    def _within_cutoff(self, finding: Finding, session: Session) -> Finding | None:
        project = finding.package.project
        cutoff = find_cutoff(project, session)
        if finding.replacement and not cutoff.allows(finding.replacement):
            warn(cutoff.refusal(finding.replacement))
        offers = self.catalogue.offers([], [project])[project]
        return judge(finding.package, offers, Host(self.tier, self.interpreter.tags), cutoff.allows)
