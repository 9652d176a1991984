"""What the index lacks of a recipe, for each package and Python."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.building.planning.jobs import Job, plan_jobs
from builder.building.portability.platform_tags import host_tag
from builder.cache import cache_root
from builder.inputs.recipes.locking import joining
from builder.inputs.recipes.model import Package, Project
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import Source, fetch
from builder.inputs.sources.locations import Download, Folder, Git, declared_release
from builder.project.fetching import downloaded
from builder.project.own import changed_since, plain_wheel
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.processes import Runner
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import UsageError
from tierwheel.index.client import IndexClient
from tierwheel.index.published import PublishedFile, PublishedProject
from tierwheel.locks.model import Lock, LockedPackage, LockKind
from tierwheel.objections import results_in
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import covers


class State(StrEnum):
    MISSING = "missing"
    BUILT = "built"
    PUBLISHED = "published"
    UP_TO_DATE = "up to date"
    NO_GAIN = "no gain"
    ROLLED_BACK = "rolled back"
    FAILED = "failed"


class Row(msgspec.Struct):
    """A line of the summary."""

    package: str
    version: str
    python: str
    outcome: State
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Need:
    """The tiers of one release for one Python."""

    jobs: Sequence[Job]
    version: Version
    published: PublishedProject

    @property
    def package(self) -> Package:
        return self.jobs[0].package

    @property
    def python(self) -> str:
        return self.jobs[0].python_version

    @property
    def tiers(self) -> list[str]:
        return [job.tier.name for job in self.jobs]

    @property
    def runnable(self) -> list[str]:
        return [job.tier.name for job in self.jobs if host_tier().runs(job.tier)]

    @cached_property
    def settings(self) -> str:
        return self.package.fingerprint(Target.host())

    @cached_property
    def own_source(self) -> Source | None:
        """Of a package that is the team's own, and so has no public sdist."""
        is_own = isinstance(self.package.source, Folder | Git)
        return fetch(self.package.source, cache_root() / "sources") if is_own else None

    @property
    def release(self) -> list[PublishedFile]:
        return [file for file in self.published.files if Version(file.version) == self.version]

    @property
    def lacks_sdist(self) -> bool:
        return bool(self.own_source) and all(file.listed.name.is_wheel for file in self.release)

    @property
    def rebuild(self) -> int:
        """A published name is never used again."""
        return max((_rebuild_of(file) + 1 for file in self._wheels), default=0)

    def row(self, outcome: State, reason: str = "") -> Row:
        return Row(self.published.name, str(self.version), self.python, outcome, reason)

    def standing(self, client: IndexClient, command: Callable[..., str], *, is_forced: bool) -> Row:
        if changed := self._changed_since_published(client):
            reason = f"{changed[0]} has changed since {self.version} was published. "
            reason += "Raise the package's version, and lock the project again"
            return self.row(State.FAILED, reason)
        if is_forced:
            return self.row(State.MISSING)
        if self._is_published():
            # Its sdist must come from the same code as its wheels, so it never goes up alone.
            return self.row(State.MISSING if self.lacks_sdist else State.UP_TO_DATE)
        for file in self.release:
            # For another glibc, it would still be the same code.
            is_same = self.settings.startswith(file.settings.partition(".")[0])
            if is_same and file.listed.label in self.tiers and file.state:
                undo = command("release", "--again", self.published.name)
                if file.recalled:
                    undo = command("rollback", f"{self.published.name}=={self.version}", "--undo")
                reason = f"{file.yank_reason or file.state}. To bring it back: {undo}"
                return self.row(State.ROLLED_BACK, reason)
        for declined in self.published.declined:
            is_same = declined.python == self.python and declined.settings == self.settings
            # A CPU that runs a higher tier than the earlier one did may find a gain.
            if (
                is_same
                and Version(declined.version) == self.version
                and set(self.runnable) <= set(declined.tiers)
            ):
                return self.row(State.NO_GAIN, self.with_what_hosts_get(declined.reason))
        return self.row(State.MISSING)

    def with_what_hosts_get(self, reason: str) -> str:
        has_earlier = any(not file.state for file in self._wheels)
        return f"{reason}, so hosts {'keep the earlier build' if has_earlier else 'get stock'}"

    @property
    def _wheels(self) -> list[PublishedFile]:
        """Those of ours that this Python takes."""
        host = {host_tag(self.python, Target.host())}
        named = ((file, file.listed.name) for file in self.release)
        return [file for file, name in named if name.claim.tier and covers(name.tags, host)]

    def _changed_since_published(self, client: IndexClient) -> list[str]:
        """All wheels of a version must come from the code that its sdist has."""
        if (source := self.own_source) and not self.lacks_sdist:
            for file in client.offered(self.published.name):
                if file.name.version == self.version and file.filename.endswith(".tar.gz"):
                    sdist = downloaded(file, PipIndexes())
                    return changed_since(sdist, source.tree, self.package.subdirectory)
        return []

    def _is_published(self) -> bool:
        """The latest build is this one, and holds each tier that its timing did not leave out."""
        withdrawn = {file.sha256 for file in self.release if file.state}
        kept = [file for file in self._wheels if file.sha256 not in withdrawn]
        latest = [file for file in kept if _rebuild_of(file) == max(map(_rebuild_of, kept))]
        # A wheel that does not state its settings may well have these.
        ours = {file.sha256: file for file in latest if file.settings in ("", self.settings)}
        dealt_with = [(file.marker or {}).get("contains") or () for file in ours.values()]
        for results in results_in(self.published):
            timed = {build.sha256 for build in results.tiers}
            if timed & ours.keys() and not timed & withdrawn:
                dealt_with.append([build.name for build in results.tiers])
        return any(set(self.tiers) <= set(tiers) for tiers in dealt_with)


def plan(packages: Iterable[Package], client: IndexClient, runner: Runner) -> Iterator[Need]:
    published = cache(client.published)
    for _, family in groupby(plan_jobs(packages, Target.host()), lambda job: job.family):
        package = (jobs := list(family))[0].package
        name, version = _release_of(package, runner)
        _check_against_lock(package, name, version)
        if name != canonicalize_name(package.name):
            raise UsageError(
                f'{package.source} holds the project {name}. Add name = "{name}" to it'
            )
        yield Need(jobs, version, published(name))


def _release_of(package: Package, runner: Runner) -> tuple[str, Version]:
    """Only a package that computes its version has to be built for that."""
    if package.version:
        return canonicalize_name(package.name), Version(package.version)
    source = fetch(package.source, cache_root() / "sources")
    name, version = declared_release(source.tree.root / package.subdirectory)
    if not version:
        wheel = plain_wheel(source, package.subdirectory, find_interpreter(None), runner)
        name, version = (built := FileName.parse(wheel.name)).project, built.version
    return canonicalize_name(name or package.name), version


def with_project(packages: Sequence[Package], recipe: Path) -> tuple[Package, ...]:
    """A recipe with no lock stands for one, of its own packages. This runs none of their code."""
    if packages[0].project:
        return tuple(packages)
    pins, first = list(map(_pin_of, packages)), packages[0]
    names = frozenset(pin.project for pin in pins)
    lock = Lock(recipe, LockKind.REQUIREMENTS, pins)
    project = Project(first.folder, lock, names, first.settings(Target.host()))
    return tuple(joining(project, package) for package in packages)


def _pin_of(package: Package) -> LockedPackage:
    place = package.source
    if source := place.requirement.url if isinstance(place, Download) else str(place):
        return LockedPackage(package.name, "", source=source, subdirectory=package.subdirectory)
    _, version = declared_release(fetch(place, cache_root() / "sources").tree.root)
    return LockedPackage(package.name, str(version))


def _check_against_lock(package: Package, name: str, version: Version) -> None:
    assert package.project
    lock = package.project.lock
    locked = [each.release for each in lock.named(name) if each.release]
    if locked and version not in locked:
        way_out = "Lock the project again"
        if isinstance(package.source, Download):
            way_out = f'Write source = "{name}", and the lock gives the version'
        raise UsageError(
            f"the recipe builds {name} {version}, and {lock.path.name} has {locked[0]}. {way_out}"
        )


def _rebuild_of(file: PublishedFile) -> int:
    return file.listed.name.claim.rebuild
