"""Decides what is measured: which wheels of which releases, and with which command."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import Tag
from packaging.version import Version

from builder.dist import LocalFile
from builder.inputs.recipes.model import Package, by_project
from builder.inputs.recipes.targets import Target
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.ranking import Host, ListedFile, best_choice
from tierwheel.tiers import BASELINE, TIERS, Tier


@dataclass(frozen=True)
class Contenders:
    """The wheels of one version that an interpreter would install."""

    # Lowest first.
    tiers: dict[Tier, LocalFile]
    unmarked: LocalFile | None
    multi: LocalFile | None = None

    @property
    def lowest(self) -> LocalFile:
        return next(filter(None, [*self.tiers.values(), self.multi]))

    def __str__(self) -> str:
        return f"{self.lowest.name.project} {self.lowest.name.version}"


@dataclass(frozen=True)
class Benchmark:
    release: Contenders
    command: str
    # The recipe's, if the command is.
    package: Package | None = None


def releases_among(files: Sequence[LocalFile], tags: Sequence[Tag]) -> list[Contenders]:
    """Of several wheels of one tier, the one that a host of that tier should have."""
    if not any(file.wheel and file.wheel.marker for file in files):
        raise TierwheelError("no wheel here has a tier. Run `tierwheel build` or `adopt` first")
    by_release: dict[tuple[str, Version], dict[ListedFile, LocalFile]] = defaultdict(dict)
    for file in files:
        by_release[file.name.project, file.name.version][file.listed] = file
    releases = []
    for _, wheels in sorted(by_release.items()):
        multis = [each for each in wheels if each.name.claim.is_multi]
        best = (
            best_choice((f for f in wheels if f not in multis), Host(tier, tags)) for tier in TIERS
        )
        tiers = {each.tier: wheels[each] for each in best if each and not each.is_stock}
        stock = best_choice((each for each in wheels if each.is_stock), Host(BASELINE, tags))
        multi = best_choice(multis, Host(BASELINE, tags))
        if tiers or multi:
            releases.append(Contenders(tiers, *(wheels[f] if f else None for f in (stock, multi))))
    if not releases:
        raise TierwheelError(
            f"no tier here is for {tags[0]}. Choose another --python, or another machine"
        )
    return releases


def baselines_of(releases: Sequence[Contenders]) -> dict[str, Path]:
    """Each project's newest."""
    baselines = (release.tiers[BASELINE] for release in releases if BASELINE in release.tiers)
    return {file.name.project: file.path for file in baselines}


def with_command(releases: Sequence[Contenders], command: str) -> list[Benchmark]:
    projects = sorted({release.lowest.name.project for release in releases})
    if len(projects) > 1:
        raise UsageError(
            f"one --command cannot measure {', '.join(projects)}. Name one project's wheels, "
            "or give each package a `bench` in a recipe"
        )
    return [Benchmark(release, command) for release in releases]


def with_recipe(releases: Sequence[Contenders], packages: Sequence[Package]) -> list[Benchmark]:
    by_name = by_project(packages, {release.lowest.name.project for release in releases})
    chosen = []
    for release in releases:
        package = by_name.get(release.lowest.name.project)
        if package and (command := package.settings(Target.host()).bench):
            chosen.append(Benchmark(release, command, package))
        else:
            progress(f"{release} is not measured: the recipe gives it no `bench`")
    if not chosen:
        raise UsageError("the recipe has no `bench` for these wheels. Add one, or pass --command")
    return chosen
