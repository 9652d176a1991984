"""A job is one package, for one Python and one tier."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from builder.inputs.recipes.locking import as_locked
from builder.inputs.recipes.model import Package, Settings
from builder.inputs.recipes.placeholders import Values
from builder.inputs.recipes.targets import Target
from builder.inputs.recipes.values import nearest
from builder.inputs.sources.locations import Download
from builder.toolchain.interpreters import version_of
from tierwheel.coverage.hosts import plain_host
from tierwheel.errors import UsageError
from tierwheel.python.finding import is_version
from tierwheel.tiers import Tier, tiers_for


@dataclass(frozen=True, eq=False)
class Job:
    package: Package
    # A version or a program. None is the Python that runs Tierwheel.
    python: str | None
    tier: Tier
    target: Target

    @cached_property
    def settings(self) -> Settings:
        return self.package.settings(self.target, self.tier)

    @property
    def python_version(self) -> str:
        return version_of(self.python)

    @property
    def family(self) -> tuple[str, str]:
        """The jobs whose wheels stand in for each other."""
        return self.package.name, self.python_version

    def test_placeholders(self, python: Path) -> Values:
        """For a command that runs against the installed wheel."""
        folder = self.package.folder
        return {"tier": [self.tier.name], "python": [str(python)], "recipe": [str(folder)]}

    def __str__(self) -> str:
        python = f" (Python {self.python_version})" if self.python else ""
        return f"{self.package.name} {self.tier}{python}"


def select_packages(packages: Sequence[Package], names: Sequence[str]) -> Sequence[Package]:
    by_name = {str(canonicalize_name(package.name)): package for package in packages}
    for name in names:
        if canonicalize_name(name) not in by_name:
            raise UsageError(
                f"the recipe has no package {name!r}. Did you mean {nearest(name, by_name)!r}?"
            )
    chosen = set(map(canonicalize_name, names))
    return [package for name, package in by_name.items() if name in chosen or not chosen]


def at_version(packages: Sequence[Package], typed: str) -> list[Package]:
    """`latest` lifts the pin of each package that comes from an index. A range still holds."""
    moved = []
    for package in packages:
        source, project = package.source, package.project
        is_own = project and any(each.source for each in project.lock.named(package.name))
        if isinstance(source, Download) and not source.requirement.url and not is_own:
            newest = source.name if source.is_pinned else str(source)
            text = newest if typed.lower() == "latest" else f"{source.name}=={typed}"
            with suppress(InvalidRequirement):
                source = Download(Requirement(text))
                package = replace(package, source=source, version=None, follows_lock=False)
        moved.append(package)
    if typed.lower() != "latest" and (moved[1:] or moved[0] is packages[0]):
        raise UsageError(
            "--version is `latest`, or a version such as 1.17.3 of one package that comes from an "
            "index. Choose that with --package"
        )
    return moved


def plan_jobs(packages: Iterable[Package], target: Target) -> list[Job]:
    """Tiers that the architecture lacks are left out, so one recipe serves Arm too."""
    available, jobs = tiers_for(target.architecture), []
    for package in packages:
        settings = package.settings(target)
        if not (tiers := [tier for tier in settings.tiers if tier in available]):
            raise UsageError(
                f"{target.architecture} has no tier {settings.tiers[0]}. "
                f"Build {package.name} for: {', '.join(map(str, available))}"
            )
        programs = (_from_recipe_folder(python, package) for python in settings.python)
        for version, python in {version_of(python): python for python in programs}.items():
            if locked := as_locked(package, plain_host(version, target.newest_platform_tag).facts):
                jobs += [Job(locked, python, tier, target) for tier in tiers]
    return jobs


def _from_recipe_folder(python: str | None, package: Package) -> str | None:
    is_path = python and not is_version(python) and ("/" in python or os.sep in python)
    return str(package.folder / python) if python and is_path else python
