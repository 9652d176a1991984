"""The second half of `install`: `check --fix` on what the installer was asked for."""

import argparse
import sys
from contextlib import suppress

from client_plugin.cpu.choice import TierChoice
from client_plugin.environment.installed import Installed, read_installed
from client_plugin.installers.installation import Installation
from client_plugin.installers.requirements import InstallRequest
from client_plugin.replacing import compiled, swap
from client_plugin.replacing.catalogue import Catalogue, in_parallel
from client_plugin.replacing.planner import Planner
from client_plugin.replacing.report import Report, describe, describe_escape, fix_command
from client_plugin.replacing.requested import Requested
from client_plugin.replacing.rules import Finding, judge_offline, same_version
from tierwheel.console import printable, progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexRequestFailed
from tierwheel.tiers import BASELINE


class Finisher:
    def __init__(
        self, installation: Installation, request: InstallRequest, choice: TierChoice, since: float
    ) -> None:
        """Made while the installer runs: asking the index and the interpreter then is free."""
        self.installation, self.request, self.choice = installation, request, choice
        self.arguments, interpreter = installation.arguments, installation.interpreter
        self.catalogue = Catalogue(installation.client)
        is_abroad = self.arguments.is_for_another_platform
        self.planner = Planner(self.catalogue, interpreter, choice, False, is_abroad, since)
        self.named = sorted(Requested(request, {}, interpreter.markers).names)
        in_parallel(self.catalogue.files, self.catalogue.hosted.intersection(self.named))
        interpreter.learn_layout()

    def explain_failure(self) -> None:
        """An installer says nothing of a block, nor of why a project is missing."""
        compiled.forget_builds([], self.installation)
        with suppress(IndexRequestFailed):
            # Asked anew, since the installer may have had the index look at upstream.
            catalogue = Catalogue(self.installation.client)
            for name in sorted(catalogue.known.intersection(self.named)):
                for block in catalogue.published(name).blocks:
                    blocked = name + block.versions
                    progress(f"note: {blocked} is blocked on the index ({block.reason})")
            unknown = [name for name in self.named if name not in catalogue.known]
            if absent := [name for name in unknown[:5] if not catalogue.files(name)]:
                progress(
                    f"note: the index has no {', '.join(absent)} that this token may read. "
                    "Public packages come only through an index that runs with --upstream"
                )

    def finish(self, args: argparse.Namespace) -> int:
        installed, tier = self._settled(), self.choice.tier
        requested = Requested(self.request, installed, self.installation.interpreter.markers)
        packages = requested.packages(self.arguments)
        chosen = [package for package in packages if not requested.leaves_open(package)]
        names = [package.project for package in packages if requested.leaves_open(package)]
        findings = self.planner.review([installed[name] for name in names])
        planned = self.planner.plan(findings, self.installation, requested.hashes_allow)
        if self.arguments.changes_nothing:
            findings = [f for f in findings if all(f.package != each.package for each in planned)]
        elif planned:
            installed |= self.planner.fix(planned, self.installation)
            findings = self.planner.review([installed[name] for name in names])

        self._print(packages, planned, args.multi)
        for package in (installed[name] for name in names):
            self._warn_if_from_elsewhere(package)
        others = installed.keys() - {package.project for package in packages}
        for finding in judge_offline((installed[name] for name in sorted(others)), tier):
            warn(f"{describe(finding, self.choice)}. Run: {fix_command(args)}")
        report = Report(
            self.choice, installed, findings + judge_offline(chosen, tier), planned, True
        )
        self._fail_on(report, args)
        # uv's --check fails where an install would change something.
        return int("check" in self.arguments.typed and bool(planned))

    def _settled(self) -> dict[str, Installed]:
        """What is installed, once killed swaps are ended and new builds are noted."""
        installed = read_installed(self.installation.folders())
        if self.arguments.changes_nothing:
            return installed
        if swap.settle_interrupted(installed):
            installed = read_installed(self.installation.folders())
        built = compiled.just_compiled(installed, self.planner.trusted_since, self.catalogue)
        try:
            compiled.note_builds(built, self.installation, self.request)
        finally:
            compiled.forget_builds(built, self.installation)
        return read_installed(self.installation.folders()) if built else installed

    def _print(self, packages: list[Installed], planned: list[Finding], wants_multi: bool) -> None:
        value = self.arguments.value
        stream = sys.stderr if value("report") == "-" or value("output-format") == "json" else None
        replacements = {finding.package.project: finding.replacement for finding in planned}
        for package in packages:
            new = replacements.get(package.project)
            state = package.label
            if new and self.arguments.changes_nothing:
                state += f" (would become {new.label})"
            elif new:
                state = f"{new.label} (was {package.label})"
            if new or package.is_compiled:
                print(printable(f"{package}: {state}"), file=stream)
            if package.build and package.escape and not new:
                warn(describe_escape(package))
            if wants_multi and (new or package).label == BASELINE.name:
                warn(f"{package} has no multi wheel to offer, so every CPU gets its baseline code")

    def _warn_if_from_elsewhere(self, package: Installed) -> None:
        is_hosted = package.is_replaceable and package.project in self.catalogue.hosted
        files = self.catalogue.files(package.project) if is_hosted else []
        wheels = [file for file in files if file.name.is_wheel]
        if not same_version(package, wheels) and not all(wheel.is_stock for wheel in wheels):
            warn(
                f"{package} is not a wheel from the index, which has tiers of other versions. "
                "It was there before, or came from source, --find-links or another index"
            )

    def _fail_on(self, report: Report, args: argparse.Namespace) -> None:
        failures = []
        for finding in (each for each in report.findings if each.problem.is_failure):
            message = report.message(finding, fix_command(args))
            if not finding.problem.is_withdrawal:
                failures.append(message)
            elif args.allow_withdrawn:
                warn(message)
            else:
                failures.append(f"{message}. To keep it, add --allow-withdrawn")
        if failures:
            raise TierwheelError("; ".join(failures))
