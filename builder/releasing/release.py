"""Build, publish and lock. Each step can run alone, and each is safe to repeat."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from msgspec.structs import replace

from builder.building.cache import WheelCache
from builder.inputs.recipes.locking import as_locked
from builder.inputs.recipes.model import Package, Project
from builder.inputs.recipes.targets import Target
from builder.publishing.fleet import hosts_of
from builder.publishing.identity import as_this_job
from builder.publishing.publish import check_token
from builder.releasing.building import Workshop
from builder.releasing.ending import Ending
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
    # As it was typed, with only what says where the recipe, the output and the index are.
    command: str


@dataclass
class Summary:
    rows: list[Row] = field(default_factory=list)
    ending: Ending = field(default_factory=Ending)
    figure: Figure | None = None
    lock_failure: str | None = None
    next_command: str | None = None

    @property
    def has_work(self) -> bool:
        return bool(self.ending.behind or self.having(State.MISSING) or self.having(State.BUILT))

    @property
    def failures(self) -> list[str]:
        failed = self.having(State.FAILED)
        found = [f"{r.package} {r.version} for Python {r.python}: {r.reason}" for r in failed]
        return [*found, *filter(None, [self.lock_failure])]

    def last_lines(self) -> Iterator[str]:
        if self.next_command:
            yield f"Next: {self.next_command}"
        if self.figure:
            yield str(self.figure)
        elif not (self.has_work or self.failures or self.next_command or self.ending.host_command):
            yield "Nothing to do."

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
    summary.ending.project = project
    _require_locked(packages, project)
    places: list[Path] = []
    if Step.BUILD in options.steps:
        require_installable(project, ())
        needs = list(plan(_narrowed(packages, options), client, runner))
        others = [need for need in needs if need.package.name not in options.packages]
        standings = [(n, _standing(n, client, options)) for n in needs if n not in others]
        summary.rows = [row for _, row in standings]
        if not options.is_dry_run:
            if Step.PUBLISH in options.steps and summary.has_work and client.access.token:
                check_token(client, ())
            workshop = Workshop(staging, client, options.cache, runner, options.seconds, others)
            summary.rows, places = workshop.make(standings)
    elif Step.PUBLISH in options.steps:
        # A build's own code may have written there, so only the recipe's packages are believed.
        places = [
            p for p in staging.places() if (e := entry_at(p)) and e.package in project.rebuilt
        ]
        summary.rows = [e.row for e in map(entry_at, places) if e and e.row]
    publishes = Step.PUBLISH in options.steps and not options.is_dry_run
    if publishes:
        _publish(places, project, client, summary)
    if Step.LOCK in options.steps:
        _lock(project, client, options, summary)
    if not options.is_dry_run:
        changed = {row.package: row.version for row in summary.having(State.PUBLISHED)}
        summary.ending.tell_hosts(changed, client.access)
        if places and not publishes:
            summary.next_command = f"{options.command} --step {Step.PUBLISH}"
        elif changed and Step.LOCK not in options.steps:
            summary.next_command = f"{options.command} --step {Step.LOCK}"
    yield summary
    for place in places if publishes else ():
        staging.discard(place)


def _require_locked(packages: Sequence[Package], project: Project) -> None:
    hosts = hosts_of(project.settings)
    for package in packages:
        if not any(as_locked(package, host.facts) for host in hosts):
            raise UsageError(
                f"no host of the fleet gets {package.name} from {project.lock.path.name}. If it is "
                "in an extra that conflicts with others, list that one first"
            )


def _narrowed(packages: Sequence[Package], options: Options) -> Iterator[Package]:
    """To the Pythons of this run. Raises for a recipe that this machine cannot release."""
    here = Target.host()
    known = {version_of(python) for each in packages for python in each.settings(here).python}
    if unknown := set(options.pythons) - known:
        raise UsageError(f"the fleet has no Python {min(unknown)}. Add it to 'python'")
    for package in packages:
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
        pythons = (
            each for each in settings.python if version_of(each) in (options.pythons or known)
        )
        yield package.with_changes({"python": tuple(pythons)})


def _standing(need: Need, client: IndexClient, options: Options) -> Row:
    if change := need.change_since_published(client):
        return need.row(State.FAILED, change)
    is_due = need.package.name in options.again or (options.is_dry_run and need.lacks_sdist)
    return need.row(State.MISSING) if is_due else need.standing()


def _lock(project: Project, client: IndexClient, options: Options, summary: Summary) -> None:
    ending = summary.ending
    ending.stale = list(stale_in(project, project.rebuilt, client))
    try:
        if not options.is_dry_run:
            ending.update_lock(client, f"{options.command} --step {Step.LOCK}")
    except TierwheelError as error:
        summary.lock_failure = str(error)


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
    # The one with the most wheels, and then that of the fleet's first Python.
    order = {version_of(python): rank for rank, python in enumerate(project.settings.python)}
    figures = (entry.figure for entry in map(entry_at, places) if entry and entry.figure)
    summary.figure = max(
        figures, key=lambda f: (len(f.wheels), -order.get(f.python, 0)), default=None
    )
