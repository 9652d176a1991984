"""Decides what is measured: which wheels of which releases, and with which command."""

import subprocess
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

import packaging
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from builder.publishing.files import LocalFile
from builder.recipes.model import Package
from builder.recipes.targets import Target
from builder.sources.locations import Download
from builder.toolchain.interpreters import Interpreter
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.tiers import BASELINE, Tier

_LIST_TAGS = (
    "import sys; sys.path.append(sys.argv[1]); import packaging.tags as t; print(*t.sys_tags())"
)


@dataclass(frozen=True)
class Release:
    """The wheels of one version that an interpreter would install."""

    # Lowest first.
    tiers: dict[Tier, LocalFile]
    unmarked: LocalFile | None

    @property
    def lowest(self) -> LocalFile:
        return next(iter(self.tiers.values()))

    def __str__(self) -> str:
        return f"{self.lowest.project} {self.lowest.version}"


@dataclass(frozen=True)
class Workload:
    command: str
    folder: Path
    requires: tuple[str, ...] = ()


def tags_of(interpreter: Interpreter) -> list[Tag]:
    """Best first."""
    command = [interpreter.path, "-I", "-c", _LIST_TAGS, str(Path(packaging.__file__).parents[1])]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise TierwheelError(f"Python {interpreter.version} is too old. Choose another --python")
    return [Tag(*text.split("-")) for text in answer.stdout.split()]


def releases_among(files: Sequence[LocalFile], tags: Sequence[Tag]) -> list[Release]:
    """Of several wheels of one tier, the one that an installer prefers: the last rebuild."""
    ranks = {tag: -position for position, tag in enumerate(tags)}

    def rank(wheel_tags: Set[Tag]) -> int | None:
        return max((ranks[tag] for tag in wheel_tags if tag in ranks), default=None)

    wheels = [(file.wheel, file) for file in files if file.wheel]
    if not any(wheel.marker for wheel, _ in wheels):
        raise TierwheelError("no wheel here has a tier. Run `tierwheel build` or `adopt` first")
    wheels = [(wheel, file) for wheel, file in wheels if rank(wheel.name.tags) is not None]
    wheels.sort(key=lambda pair: (pair[0].tier, rank(pair[0].name.tags), pair[0].name.build))
    tiers: dict[object, dict[Tier, LocalFile]] = defaultdict(dict)
    unmarked: dict[object, LocalFile] = {}
    for wheel, file in wheels:
        if wheel.marker:
            tiers[file.project, file.version][wheel.tier] = file
        else:
            unmarked[file.project, file.version] = file
    if not tiers:
        raise TierwheelError(
            f"no tier here is for {tags[0]}. Choose another --python, or another machine"
        )
    releases = [Release(found, unmarked.get(key)) for key, found in tiers.items()]
    return sorted(releases, key=lambda release: (release.lowest.project, release.lowest.version))


def baselines_of(releases: Sequence[Release]) -> dict[str, Path]:
    """Each project's newest."""
    baselines = (release.tiers[BASELINE] for release in releases if BASELINE in release.tiers)
    return {file.project: file.path for file in baselines}


def with_command(releases: Sequence[Release], command: str) -> list[tuple[Release, Workload]]:
    projects = sorted({release.lowest.project for release in releases})
    if len(projects) > 1:
        raise UsageError(
            f"one --command cannot measure {', '.join(projects)}. Name one project's wheels, "
            "or give each package a `bench` in a recipe"
        )
    return [(release, Workload(command, Path.cwd())) for release in releases]


def with_recipe(
    releases: Sequence[Release], packages: Sequence[Package]
) -> list[tuple[Release, Workload]]:
    by_name = {canonicalize_name(package.name): package for package in packages}
    projects = {release.lowest.project for release in releases}
    if len(packages) == len(projects) == 1 and not isinstance(packages[0].source, Download):
        # A folder or a repository need not be named after its project.
        by_name = dict.fromkeys(projects, packages[0])
    chosen = []
    for release in releases:
        package = by_name.get(release.lowest.project)
        if package and (settings := package.settings(Target.host())).bench:
            workload = Workload(settings.bench, package.folder, settings.test_requires)
            chosen.append((release, workload))
        else:
            progress(f"{release} is not measured: the recipe gives it no `bench`")
    if not chosen:
        raise UsageError("the recipe has no `bench` for these wheels. Add one, or pass --command")
    return chosen
