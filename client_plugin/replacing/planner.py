"""The one planner: what is wrong with some installed packages, and the swaps that put it right.

`check` gives it a whole environment, and `install` what the installer has just been asked for.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from client_plugin.cpu.choice import TierChoice
from client_plugin.cpu.loader import loader_tier
from client_plugin.environment.installed import Installed
from client_plugin.installers.installation import Installation
from client_plugin.replacing import swap
from client_plugin.replacing.catalogue import Catalogue, in_parallel
from client_plugin.replacing.cutoff import find_cutoff
from client_plugin.replacing.report import block_advice, describe
from client_plugin.replacing.rules import (
    Finding,
    WheelProblem,
    explain_withdrawal,
    judge,
    origins_of,
    tags_like,
)
from tierwheel.console import warn
from tierwheel.index.published import PublishedProject
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, ListedFile
from tierwheel.tiers import BASELINE, Tier

FileFilter = Callable[[ListedFile], bool]


@dataclass
class Planner:
    catalogue: Catalogue
    interpreter: Interpreter
    choice: TierChoice
    is_strict: bool = False
    is_for_another_platform: bool = False
    # What was installed after this moment has just come through the index, and so is not blocked.
    trusted_since: float = math.inf

    def review(self, packages: Collection[Installed]) -> list[Finding]:
        in_parallel(self._look_up, packages)
        return list(filter(None, map(self._judge, packages)))

    def plan(
        self,
        findings: list[Finding],
        installation: Installation,
        hashes_allow: FileFilter = lambda _: True,
    ) -> list[Finding]:
        """Those that a wheel within the user's hashes and dates can put right."""
        planned = (self._within_limits(finding, installation, hashes_allow) for finding in findings)
        return [finding for finding in planned if finding and finding.replacement]

    def fix(self, planned: list[Finding], installation: Installation) -> dict[str, Installed]:
        """Returns the packages that have taken their place."""
        replaced = swap.apply(planned, installation)
        for finding in (each for each in planned if each.whole_version):
            cause = describe(finding, self.choice)
            warn(f"{cause}, so upstream's copy has taken its place. {block_advice(finding)}")
        return replaced

    def _within_limits(
        self, finding: Finding, installation: Installation, hashes_allow: FileFilter
    ) -> Finding | None:
        if not (best := finding.replacement):
            return None
        cutoff = find_cutoff(finding.package.project, installation)
        if not cutoff.allows(best):
            warn(f"{best.name} was uploaded after {cutoff.setting}. To get it, move that date")
        elif not hashes_allow(best):
            missing = f"--hash=sha256:{best.sha256}"
            warn(f"the given hashes do not allow {best.name}. To get it, add {missing}")
        return self._judge(finding.package, lambda file: cutoff.allows(file) and hashes_allow(file))

    def _look_up(self, package: Installed) -> tuple[list[ListedFile], PublishedProject]:
        name, catalogue = package.project, self.catalogue
        # A page of upstream's can take a second, and a container may be waiting to start. But its
        # stock wheel can replace a tier of a release that the index no longer has.
        is_asked = package.tier or name in (catalogue.known if self.is_strict else catalogue.hosted)
        # A replacement is named by its hash, so a wheel without one is of no use.
        files = catalogue.files(name) if is_asked else []
        offers = [file for file in files if file.name.is_wheel and file.sha256]
        # A wheel that the page offers is neither blocked nor deleted.
        is_offered = any(origin.yanked is None for origin in origins_of(package, offers))
        is_trusted = is_offered or (not is_asked and package.installed_at >= self.trusted_since)
        if is_trusted or name not in catalogue.known:
            return offers, PublishedProject(name)
        return offers, catalogue.published(name)

    def _judge(self, package: Installed, is_allowed: FileFilter = lambda _: True) -> Finding | None:
        offers, project = self._look_up(package)
        files = [*offers, *project.deleted] if package.is_replaceable else []
        is_tag_free = self.is_for_another_platform or not files
        tags = tags_like(package, offers) if is_tag_free else self.interpreter.tags
        loader = self._loader if package.claim.is_multi and files else None
        finding = judge(package, files, Host(self.choice.tier, tags), is_allowed, loader)
        finding = explain_withdrawal(package, finding, offers, project)
        if not finding and self.is_strict and package.marker and not origins_of(package, offers):
            return Finding(package, WheelProblem.UNLISTED)
        return finding

    @cached_property
    def _loader(self) -> Tier | None:
        """The highest tier that it takes from a multi wheel, where that is below the CPU's."""
        tier = loader_tier(self.interpreter, self.choice.cpu) or BASELINE
        return None if tier == self.choice.cpu.tier else tier
