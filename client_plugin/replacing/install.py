"""The second half of `install`: after the installer has run, put right what it has left."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from client_plugin.cpu.choice import TierChoice
from client_plugin.environment.installed import Installed, read_installed
from client_plugin.installers.requirements import Request
from client_plugin.installers.session import Session
from client_plugin.replacing import compiled, swap
from client_plugin.replacing.catalogue import Catalogue
from client_plugin.replacing.cutoff import find_cutoff
from client_plugin.replacing.messages import compile_advice, describe, describe_escape
from client_plugin.replacing.rules import (
    Finding,
    Problem,
    judge,
    same_version,
    tags_like,
)
from client_plugin.replacing.scope import Scope
from tierwheel.index.client import IndexRequestFailed
from tierwheel.ranking import Host, ListedFile


@dataclass
class Outcome:
    # The compiled packages of the request, each with the wheel that replaced it, if one did.
    packages: list[tuple[Installed, ListedFile | None]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # The requested packages that stay above the tier.
    failures: list[str] = field(default_factory=list)


class Replacer:
    def __init__(self, session: Session, request: Request, choice: TierChoice) -> None:
        """Made while the installer runs: asking the index and the interpreter then is free."""
        self.session, self.request, self.choice = session, request, choice
        self.markers = session.interpreter.markers
        session.interpreter.learn_layout()
        self.catalogue = Catalogue(session.client)
        self.catalogue.offers(Scope(request, {}, self.markers).requested)
        self.host = Host(choice.tier, session.interpreter.tags)

    def absent_projects(self) -> list[str]:
        """Some of the requested projects that the index cannot supply."""
        unlisted = Scope(self.request, {}, self.markers).requested - self.catalogue.projects
        return list(filter(self.catalogue.lacks, sorted(unlisted)[:5]))

    def blocks(self) -> list[str]:
        """Those of the requested projects, of which an installer says nothing."""
        requested = Scope(self.request, {}, self.markers).requested
        with suppress(IndexRequestFailed):
            found = self.catalogue.withdrawals(self.catalogue.known(requested))
            return [
                f"{name}{versions} is blocked on the index ({reason})"
                for name in sorted(found)
                for versions, reason in found[name].blocks
            ]
        return []

    def finish(self, fix_command: str) -> Outcome:
        arguments = self.session.arguments
        installed = read_installed(self.session.folders())
        if not arguments.changes_nothing and swap.settle_interrupted(installed):
            installed = read_installed(self.session.folders())
        if not arguments.changes_nothing and self._note_builds(installed):
            installed = read_installed(self.session.folders())
        scope = Scope(self.request, installed, self.markers)
        packages = scope.packages(with_dependencies=not arguments.is_on("no-deps"))
        if arguments.is_on("only-deps"):
            named = {canonicalize_name(root.name) for root in scope.roots}
            packages = [package for package in packages if package.project not in named]
        requested = {package.project for package in packages}
        offers = self.catalogue.offers(requested, (each.project for each in packages if each.tier))
        outcome, findings = Outcome(), []
        for package in packages:
            finding = self._judge(package, offers.get(package.project, []), scope, outcome)
            replacement = finding.replacement if finding else None
            findings += [finding] if finding else []
            if package.build and package.escape and not replacement:
                outcome.warnings.append(describe_escape(package))
            if package.is_compiled or replacement:
                outcome.packages.append((package, replacement))
        if not arguments.changes_nothing:
            swap.apply(findings, self.session)
        for package in installed.values():
            if not package.runs_on(self.choice.tier) and package.project not in requested:
                problem = describe(Finding(package, Problem.ABOVE), self.choice)
                outcome.warnings.append(f"{problem}. Run: {fix_command}")
        return outcome

    def _note_builds(self, installed: Mapping[str, Installed]) -> bool:
        built = compiled.just_compiled(installed, self.session.started, self.catalogue)
        try:
            compiled.note_builds(built, self.session, self.request)
        finally:
            compiled.forget_builds(built, self.session)
        return bool(built)

    def _judge(
        self, package: Installed, offers: list[ListedFile], scope: Scope, outcome: Outcome
    ) -> Finding | None:
        host = self.host
        if self.session.arguments.is_for_another_platform:
            host = Host(host.tier, tags_like(package, offers))
        is_open = scope.leaves_open(package) and package.is_replaceable
        finding = judge(package, offers if is_open else [], host)
        if finding and (best := finding.replacement):
            cutoff = find_cutoff(package.project, self.session)
            finding = judge(
                package, offers, host, lambda f: cutoff.allows(f) and scope.hashes_allow(f)
            )
            if not cutoff.allows(best):
                outcome.warnings.append(cutoff.refusal(best))
            elif not scope.hashes_allow(best):
                outcome.warnings.append(
                    f"the given hashes do not allow {best.name}. "
                    f"To get it, add --hash=sha256:{best.sha256}"
                )
        if finding and not finding.replacement:
            way_out = "No wheel of that version can take its place: choose another version or file"
            way_out = compile_advice(package) if package.build else way_out
            messages = outcome.failures if finding.problem is Problem.ABOVE else outcome.warnings
            messages.append(f"{describe(finding, self.choice)}. {way_out}")
        elif is_open and not same_version(package, offers) and _has_tiers(offers):
            outcome.warnings.append(
                f"{package} is not a wheel from the index, which has tiers of other versions. "
                "It was there before, or came from source, --find-links or another index"
            )
        return finding


def _has_tiers(offers: list[ListedFile]) -> bool:
    return not all(offer.is_stock for offer in offers)
