"""Build, publish and lock. Each step can run alone, and each is safe to repeat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from builder.inputs.recipes.locking import as_locked
from builder.inputs.recipes.model import Package, Project
from builder.inputs.recipes.targets import Target
from builder.publishing.fleet import hosts_of, require_installable
from builder.publishing.publish import check_token
from builder.releasing.building import Workshop
from builder.releasing.plan import State, plan
from builder.releasing.relocking import require_our_index
from builder.releasing.shipping import ship
from builder.releasing.staging import Staged, discard, staged_in
from builder.releasing.summary import Summary
from builder.toolchain.interpreters import version_of
from tierwheel.errors import UsageError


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
    is_dry_run: bool
    # Makes one to print from its words, with the recipe, output and index that the user named.
    command: Callable[..., str]


def release(
    packages: Sequence[Package],
    options: Options,
    workshop: Workshop,
    report: Callable[[Summary], None],
) -> Summary:
    project, client = packages[0].project, workshop.client
    steps, command = options.steps, options.command
    assert project
    require_our_index(project, project.rebuilt, client)
    summary, staged = Summary(project), list[Staged]()
    publishes = Step.PUBLISH in steps and not options.is_dry_run

    if Step.BUILD in steps:
        _require_buildable(packages, project, options.pythons)
        require_installable(project)
        needs = list(plan(packages, client, workshop.runner))
        rows = {
            need: need.standing(client, command, is_forced=need.package.name in options.again)
            for need in needs
            if need.package.name in options.packages
            if need.python in options.pythons or not options.pythons
        }
        summary.rows = list(rows.values())
        if publishes and summary.has_work and client.access.token:
            check_token(client, ())
        if not options.is_dry_run:
            staged = workshop.make(needs, rows)
            summary.rows = list(rows.values())
    elif Step.PUBLISH in steps:
        # A build's own code may have written there, so only the recipe's packages are believed.
        staged = [s for s in staged_in(workshop.output) if s.note.row.package in project.rebuilt]
        summary.rows = [each.note.row for each in staged]

    if staged and publishes:
        ship(staged, project, client)
        for row in summary.having(State.BUILT):
            row.outcome = State.PUBLISHED
        figures = filter(None, (each.note.figure for each in staged))
        summary.figure = max(figures, key=lambda figure: len(figure.wheels), default=None)
    changed = {row.package: row.version for row in summary.having(State.PUBLISHED)}

    lock_command = command("release", "--step", Step.LOCK)
    if Step.LOCK in steps:
        summary.update_lock(project.rebuilt, client, lock_command, is_dry_run=options.is_dry_run)
    if not options.is_dry_run:
        summary.tell_hosts(changed, client.access)
        if staged and not publishes:
            summary.next_command = command("release", "--step", Step.PUBLISH)
        elif changed and Step.LOCK not in steps:
            summary.next_command = lock_command

    # First, so that a run which is killed here is reported by the next.
    report(summary)
    for each in staged if publishes else ():
        discard(each.folder)
    return summary


def _require_buildable(
    packages: Sequence[Package], project: Project, pythons: Sequence[str]
) -> None:
    here, hosts = Target.host(), hosts_of(project.settings)
    known = {version_of(python) for each in packages for python in each.settings(here).python}
    if unknown := set(pythons) - known:
        raise UsageError(f"the fleet has no Python {min(unknown)}. Add it to 'python'")
    for package in packages:
        settings = package.settings(here)
        if not any(as_locked(package, host.facts) for host in hosts):
            raise UsageError(
                f"no host of the fleet gets {package.name} from {project.lock.path.name}. If it is "
                "in an extra that conflicts with others, list that one first"
            )
        if not settings.bench:
            raise UsageError(
                f"the recipe has no `bench` for {package.name}, and only a measured gain is "
                "released. Add the command that runs your application"
            )
        if settings.platforms and not any(each.matches(here) for each in settings.platforms):
            raise UsageError(
                f"the fleet has no {here}, which this machine is. Add it to 'platforms'"
            )
