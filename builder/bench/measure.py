"""Measures one release, from its wheels to its results."""

import functools
import platform
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import cpuinfo

from builder.bench.environments import Environments
from builder.bench.readings import Reading, take_reading
from builder.bench.releases import Release, Workload
from builder.bench.rounds import Rounds
from builder.bench.variations import Setting
from builder.dist import LocalFile
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.recipes.targets import Target
from builder.inputs.stock.finding import NotPublic, StockFinder, came_from_sdist
from tierwheel.console import printable, progress, warn
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, installer_choice
from tierwheel.results import MAX_TEXT_LENGTH, STOCK, Build, Results
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import MULTI


@dataclass(frozen=True)
class Options:
    interpreter: Interpreter
    settings: Sequence[Setting]
    rounds: int | None
    timeout: float
    tolerance: float
    requires: Sequence[str]
    # By project: the wheels at hand, for a release that depends on one of them.
    neighbours: Mapping[str, Path]
    stock: str | None
    wants_stock: bool


def measure(release: Release, workload: Workload, options: Options) -> Results:
    cpu_tier = host_tier()
    wheels = {tier.name: file for tier, file in release.tiers.items() if cpu_tier.runs(tier)}
    wheels |= {MULTI: release.multi} if release.multi else {}
    if not wheels:
        raise TierwheelError(
            f"this CPU is {cpu_tier}, and can run no tier of {release}. "
            "Build a lower tier, or measure on another machine"
        )
    progress(f"{release}: measuring {workload.command}")
    with tempfile.TemporaryDirectory(prefix="tierwheel-bench-") as scratch:
        if stock := _stock(release, options, Path(scratch)):
            wheels = {STOCK: stock} | wheels
        environments = Environments(Path(scratch))
        requirements = _requirements(release, workload, options, Path(scratch))
        environments.create(options.interpreter, requirements)
        for name, file in wheels.items():
            environments.add(name, [file.path])
        run = functools.partial(_run, environments, workload, options.timeout)
        rounds = Rounds(list(wheels), options.settings, run, options.tolerance)
        rounds.warm_up()
        if not environments.were_used:
            warn("the command never started the Python that has the wheel. Begin it with `python`")
        rounds.run(options.rounds)
    return results_of(release, wheels, rounds, workload.command, options.interpreter)


def results_of(
    release: Release,
    wheels: Mapping[str, LocalFile],
    rounds: Rounds,
    command: str,
    python: Interpreter,
) -> Results:
    """`wheels` are those that ran, by their names in `rounds`, and in that order."""
    cpu_tier, names = host_tier(), list(wheels)
    measured = (
        Build(
            name,
            file.path.name,
            file.sha256,
            rounds.timings(name),
            tuple(rounds.compare(name, earlier) for earlier in names[: names.index(name)]),
            differs=rounds.differences.get(name),
        )
        for name, file in wheels.items()
    )
    beyond = (
        Build(tier.name, file.path.name, file.sha256, not_measured=f"this CPU is {cpu_tier}")
        for tier, file in release.tiers.items()
        if not cpu_tier.runs(tier)
    )
    return Results(
        format=1,
        project=release.lowest.name.project,
        version=str(release.lowest.name.version),
        command=printable(command),
        date=datetime.now(UTC),
        cpu=cpu_name(),
        cpu_tier=cpu_tier.name,
        python=python.version,
        timed_by="command" if rounds.is_own_timing else "wall clock",
        rounds=rounds.count,
        builds=(*measured, *beyond),
    )


def _stock(release: Release, options: Options, scratch: Path) -> LocalFile | None:
    if options.stock is None:
        if not options.wants_stock:
            return None
        return release.unmarked or _public_stock(release.lowest, options.interpreter, scratch)
    host = Host(BASELINE, options.interpreter.tags)
    stock = StockFinder().named(options.stock, lambda files: installer_choice(files, host), scratch)
    if stock.wheel and stock.wheel.marker:
        raise UsageError(f"{stock.path.name} is a tier. For --stock, name a wheel with no marker")
    if stock.name.version.public != release.lowest.name.version.public:
        warn(
            f"the stock wheel is of version {stock.name.version}, not {release.lowest.name.version}"
        )
    return stock


def _public_stock(tier: LocalFile, interpreter: Interpreter, scratch: Path) -> LocalFile | None:
    finder, pin = StockFinder(), f"{tier.name.project}=={tier.name.version}"
    marker = tier.wheel.marker if tier.wheel else None
    try:
        rivals = finder.public(tier.name, marker)
    except NotPublic as reason:
        say = warn if marker and came_from_sdist(marker.source) else progress
        say(f"{reason}. To compare with one, pass --stock WHEEL or --stock {pin}")
        return None
    except TierwheelError as error:
        raise TierwheelError(f"{error}. Pass --stock WHEEL, or --no-stock") from error
    if found := installer_choice(rivals, Host(BASELINE, interpreter.tags)):
        return finder.fetch(found, scratch)
    progress(f"{pin} has no stock wheel for this host")
    return None


def _requirements(
    release: Release, workload: Workload, options: Options, scratch: Path
) -> list[str]:
    """The tiers of a release declare the same dependencies, and stock gets those too."""
    assert release.lowest.wheel
    wanted = [*release.lowest.wheel.metadata.requires_dist, *workload.requires, *options.requires]
    # As constraints, since with --find-links a public project of the same name could win.
    pins = (f"{name} @ {path.absolute().as_uri()}\n" for name, path in options.neighbours.items())
    (constraints := scratch / "constraints.txt").write_text("".join(pins))
    return [f"--constraint={constraints}", "--", *wanted] if wanted else []


def _run(
    environments: Environments, workload: Workload, timeout: float, name: str, setting: Setting
) -> Reading:
    values = {
        "tier": [name],
        "python": [str(environments.python)],
        "recipe": [str(workload.folder)],
    }
    command = fill_command(workload.command, values, Target.host())
    variables = environments.variables | dict(setting)
    with environments.using(name):
        return take_reading(command, workload.folder, variables, timeout)


@functools.cache
def cpu_name() -> str:
    name: str = cpuinfo.get_cpu_info().get("brand_raw") or platform.machine()
    return " ".join(name.split())[:MAX_TEXT_LENGTH]
