"""Measures one release, from its wheels to its results."""

import functools
import platform
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import cpuinfo

from builder.bench.answers import RightAnswer
from builder.bench.readings import Reading, read
from builder.bench.releases import Benchmark, Contenders
from builder.bench.rounds import Rounds
from builder.bench.speedups import is_precise
from builder.bench.variations import Setting
from builder.dist import LocalFile
from builder.environment import Environment
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.recipes.targets import Target
from builder.inputs.stock.finding import NotPublic, StockFinder, came_from_sdist
from builder.project.environment import environment_in
from builder.toolchain.processes import Runner
from builder.workload import Workload
from tierwheel.console import printable, progress, warn
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, installer_choice
from tierwheel.results import MAX_TEXT_LENGTH, STOCK, Build, Compared, Results
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import MULTI

CHECKPOINTS = (15, 25, 40, 60, 90, 130, 200)
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class BenchOptions:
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


def measure(benchmark: Benchmark, options: BenchOptions) -> Results:
    release, cpu_tier = benchmark.release, host_tier()
    wheels = {tier.name: file for tier, file in release.tiers.items() if cpu_tier.runs(tier)}
    wheels |= {MULTI: release.multi} if release.multi else {}
    if not wheels:
        raise TierwheelError(
            f"this CPU is {cpu_tier}, and can run no tier of {release}. "
            "Build a lower tier, or measure on another machine"
        )
    progress(f"{release}: measuring {benchmark.command}")
    package, host = benchmark.package, Target.host()
    folder, recipe = (
        (package.folder, package.settings(host)) if package else (Path.cwd(), Settings())
    )
    with tempfile.TemporaryDirectory(prefix="tierwheel-bench-") as scratch:
        if stock := _stock(release, options, Path(scratch)):
            wheels = {STOCK: stock} | wheels
        environment = _environment(benchmark, recipe.test_requires, options, Path(scratch))
        environment.prefer([*options.neighbours.values(), *(f.path for f in wheels.values())])
        workload = Workload("", folder, environment, options.timeout, "--timeout")

        def run(name: str, setting: Setting) -> Reading:
            values = {"python": [str(environment.python)], "recipe": [str(folder)], "tier": [name]}
            serve = recipe.serve and fill_command(recipe.serve, values, host)
            filled = workload.doing(fill_command(benchmark.command, values, host), serve)
            reading = read(filled.time([wheels[name].path], dict(setting)))
            if "{tier}" not in benchmark.command:
                return reading
            files = {re.sub("|".join(wheels), "{tier}", k): v for k, v in reading.files.items()}
            return replace(reading, files=files)

        first = next(iter(wheels))
        answers = {
            setting: RightAnswer(first, functools.partial(run, first, setting), options.tolerance)
            for setting in options.settings
        }
        rounds = Rounds(list(wheels), answers, run)
        run_rounds(rounds, options.rounds)
    return results_of(release, wheels, rounds, benchmark.command, options.interpreter)


def run_rounds(rounds: Rounds, count: int | None) -> None:
    """With no count, a noisy machine gets more of them, for a while."""
    deadline, checkpoints = time.monotonic() + PATIENCE_SECONDS, (count,) if count else CHECKPOINTS
    rounds.warm_up()
    progress(f"running at least {checkpoints[0]} rounds")
    rounds.run(checkpoints[0])
    if not rounds.run_until(is_precise, checkpoints, deadline - time.monotonic()):
        way_out = "Use a quieter machine, or more --rounds"
        warn(f"the timings are noisy, so a small difference may not show. {way_out}")


def results_of(
    release: Contenders,
    wheels: Mapping[str, LocalFile],
    rounds: Rounds,
    command: str,
    python: Interpreter,
) -> Results:
    """`wheels` are those that ran, by their names in `rounds`, and in that order."""
    assert rounds.timed_by
    cpu_tier, names = host_tier(), list(wheels)
    compared = {answer.compared for answer in rounds.answers.values()}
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
        timed_by=rounds.timed_by,
        rounds=rounds.count,
        builds=(*measured, *beyond),
        compared=next(each for each in Compared if each in compared),
    )


def _stock(release: Contenders, options: BenchOptions, scratch: Path) -> LocalFile | None:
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


def _environment(
    benchmark: Benchmark, requires: Sequence[str], options: BenchOptions, scratch: Path
) -> Environment:
    """The tiers of a release declare the same dependencies, and stock gets those too."""
    runner = Runner(scratch / "log", announce=progress, umask=-1)
    project = benchmark.package.project if benchmark.package else None
    environment = environment_in(project, options.interpreter, scratch / "env", runner, ())
    wheel = benchmark.release.lowest.wheel
    assert wheel
    # As constraints, since with --find-links a public project of the same name could win.
    pins = (f"{name} @ {path.absolute().as_uri()}\n" for name, path in options.neighbours.items())
    (constraints := scratch / "constraints.txt").write_text("".join(pins))
    if wanted := [*wheel.metadata.requires_dist, *requires, *options.requires]:
        arguments = [f"--constraint={constraints}", "--", *wanted]
        environment.install(arguments, "installing the dependencies")
    return environment


@functools.cache
def cpu_name() -> str:
    name: str = cpuinfo.get_cpu_info().get("brand_raw") or platform.machine()
    return " ".join(name.split())[:MAX_TEXT_LENGTH]
