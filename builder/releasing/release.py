"""Build, publish and lock. Each step can run alone, and each is safe to repeat."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from msgspec.structs import replace

from builder.building.cache import WheelCache
from builder.inputs.recipes.model import Package, Project
from builder.inputs.recipes.targets import Target
from builder.publishing.identity import as_this_job
from builder.publishing.publish import check_token
from builder.releasing.building import Workshop
from builder.releasing.ending import Ending, update_lock
from builder.releasing.figure import Figure
from builder.releasing.plan import Need, Row, State, plan, with_project
from builder.releasing.relocking import stale_in
from builder.releasing.shipping import require_installable, ship
from builder.releasing.staging import Staging, entry_at
from builder.toolchain.interpreters import version_of
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.client import IndexClient


class Step(StrEnum):
    BUILD = "build"
    PUBLISH = "publish"
    LOCK = "lock"


@dataclass(frozen=True)
class Options:
    steps: Sequence[Step]
    # These two narrow the build. With no Pythons, it is for all of the fleet's.
    packages: Sequence[str]
    pythons: Sequence[str]
    # The packages to build whatever the index has, or has found.
    again: Sequence[str]
    output: Path
    cache: WheelCache
    seconds: float
    is_dry_run: bool


@dataclass
class Summary:
    rows: list[Row] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)
    figure: Figure | None = None
    lock_failure: str | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.ending.behind or self.having(State.MISSING))

    @property
    def failures(self) -> list[str]:
        failed = self.having(State.FAILED)
        found = [f"{r.package} {r.version} for Python {r.python}: {r.reason}" for r in failed]
        return [*found, *filter(None, [self.lock_failure])]

    @property
    def last_word(self) -> str | None:
        if self.having(State.BUILT):
            return "Next: tierwheel release --step publish"
        if self.figure:
            return str(self.figure)
        is_quiet = not (self.has_work or self.failures or self.having(State.PUBLISHED))
        return "Nothing new to publish." if is_quiet else None

    def having(self, outcome: State) -> list[Row]:
        return [row for row in self.rows if row.outcome is outcome]


@contextmanager
def release(
    recipe: Path, packages: Sequence[Package], client: IndexClient, options: Options, runner: Runner
) -> Iterator[Summary]:
    """What was published stays staged until the block has reported it."""
    packages = with_project(packages, recipe)
    project, summary, staging = packages[0].project, Summary(), Staging(options.output)
    assert project
    # A build's own code may have written here, so only the recipe's packages are believed.
    places = [p for p in staging.places() if (e := entry_at(p)) and e.package in project.rebuilt]
    if Step.BUILD in options.steps:
        require_installable(project, ())
        needs = _needs(packages, client, options, runner)
        summary.rows = [_standing(need, options) for need in needs]
        if not options.is_dry_run:
            if Step.PUBLISH in options.steps and summary.has_work and client.access.token:
                check_token(client, ())
            workshop = Workshop(staging, client, options.cache, runner, options.seconds)
            summary.rows, places = workshop.make([*zip(needs, summary.rows, strict=True)])
    else:
        summary.rows = [e.row for e in map(entry_at, places) if e and e.row]
    if options.is_dry_run:
        behind = {each.locked.project for each in stale_in(project, project.rebuilt, client)}
        summary.ending = Ending(project.lock.path.name, sorted(behind))
        yield summary
        return
    if Step.PUBLISH in options.steps:
        _publish(places, project, client, summary)
    if Step.LOCK in options.steps:
        changed = {row.package: row.version for row in summary.having(State.PUBLISHED)}
        try:
            summary.ending = update_lock(project, project.rebuilt, changed, client)
        except TierwheelError as error:
            summary.lock_failure = str(error)
    yield summary
    if Step.PUBLISH in options.steps and not summary.lock_failure:
        for place in places:
            staging.discard(place)


def _needs(
    packages: Sequence[Package], client: IndexClient, options: Options, runner: Runner
) -> list[Need]:
    here, chosen = Target.host(), []
    for package in (package for package in packages if package.name in options.packages):
        settings = package.settings(here)
        if not settings.bench:
            raise UsageError(
                f"the recipe has no `bench` for {package.name}, and only a measured gain is "
                "released. Add the command that runs your application"
            )
        if settings.platforms and not any(each.matches(here) for each in settings.platforms):
            raise UsageError(
                f"the fleet has no {here}, which this machine is. Add it to 'platforms'"
            )
        fleets = {version_of(python): python for python in settings.python}
        if unknown := set(options.pythons) - fleets.keys():
            raise UsageError(f"the fleet has no Python {min(unknown)}. Add it to 'python'")
        pythons = tuple(fleets[version] for version in options.pythons or fleets)
        chosen.append(package.with_changes({"python": pythons}))
    return list(plan(chosen, client, runner))


def _standing(need: Need, options: Options) -> Row:
    row = need.row(State.MISSING) if need.package.name in options.again else need.standing()
    if options.is_dry_run and need.lacks_sdist:
        return need.row(State.MISSING)
    return row


def _publish(
    places: Sequence[Path], project: Project, client: IndexClient, summary: Summary
) -> None:
    access = client.access
    with as_this_job(client) if places else nullcontext():
        ship(places, project, client)
    client.access = access
    summary.rows = [
        replace(row, outcome=State.PUBLISHED) if row.outcome is State.BUILT else row
        for row in summary.rows
    ]
    figures = {f.python: f for e in map(entry_at, places) if e and (f := e.figure)}
    in_order = (figures.get(version_of(python)) for python in project.settings.python)
    summary.figure = next(filter(None, [*in_order, *figures.values()]), None)
