"""The step of `release` that runs packages' code: builds, tests, times and combines."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.building.cache import WheelCache
from builder.building.planning.inputs import gather_inputs
from builder.building.run import BuildOptions, JobOutcome, Pipeline
from builder.dist import LocalFile, collect
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import fetch
from builder.inputs.stock.comparison import summary
from builder.multi.after_building import combine_built
from builder.optimizing.confirming import time_tiers
from builder.optimizing.timing import Timer, is_decided, workload_above
from builder.project.environment import LockedEnvironment, locked_environment
from builder.project.fetching import downloaded
from builder.project.own import sdist_of
from builder.releasing.figure import measure_together
from builder.releasing.plan import Need, Row, State
from builder.releasing.staging import Entry, Staging, entry_at, files_at
from builder.saved_results import save
from builder.toolchain.interpreters import NoInterpreter, find_interpreter
from builder.toolchain.processes import CommandFailed, Runner
from builder.workload import PORT
from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient
from tierwheel.index.published import Declined
from tierwheel.ranking import Host, installer_choice
from tierwheel.results import SpeedVerdict
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import FileName


@dataclass
class Workshop:
    staging: Staging
    client: IndexClient
    cache: WheelCache
    runner: Runner
    # For timing one package.
    seconds: float
    # The recipe's packages that this run leaves to others. What they have published is timed too.
    others: Sequence[Need] = ()
    _timers: dict[object, Timer] = field(default_factory=dict)

    def make(self, standings: Sequence[tuple[Need, Row]]) -> tuple[list[Row], list[Path]]:
        """Each need's outcome, and the entries to publish. One's failure stops no other."""
        rows, places = [], []
        for python in dict.fromkeys(need.python for need, _ in standings):
            made = [(n, self._attempt(n, row)) for n, row in standings if n.python == python]
            try:
                places += self._figure(made)
            except TierwheelError as error:
                failure = f"with all the wheels together, {_shown(error)}"
                made = [
                    (need, need.row(State.FAILED, failure) if row.outcome is State.BUILT else row)
                    for need, row in made
                ]
            for need, row in made:
                rows.append(row)
                if row.outcome not in (State.FAILED, State.ROLLED_BACK):
                    places += [self.staging.of_build(need), self.staging.of_sdist(need)]
        self.staging.keep_only(places, {(row.package, row.python) for row in rows})
        rows.sort(key=lambda row: row.package)
        return rows, list(filter(entry_at, dict.fromkeys(places)))

    def _attempt(self, need: Need, row: Row) -> Row:
        place = self.staging.of_build(need)
        try:
            if row.outcome in (State.ROLLED_BACK, State.FAILED):
                return row
            self._stage_sdist(need)
            hashes = {file.filename: file.sha256 for file in need.published.files}
            if any(hashes.get(f.path.name, f.sha256) != f.sha256 for f in files_at(place)):
                self.staging.discard(place)  # Someone else has published under these names.
            if not entry_at(place) and row.outcome is State.MISSING:
                with self.staging.filling(place, entry := Entry(row.package)) as folder:
                    self._build(need, entry, folder)
        except TierwheelError as error:
            return need.row(State.FAILED, _shown(error))
        staged = entry_at(place)
        return staged.row if staged and staged.row else row

    def _stage_sdist(self, need: Need) -> None:
        place = self.staging.of_sdist(need)
        if (source := need.own_source) and need.lacks_sdist and not entry_at(place):
            with self.staging.filling(place, Entry(need.published.name)) as folder:
                shutil.copy(sdist_of(source, need.package.subdirectory, self.runner), folder)

    def _build(self, need: Need, entry: Entry, folder: Path) -> None:
        progress(f"{need.published.name} {need.version}, for Python {need.python}")
        untimed = [tier for tier in need.tiers if tier not in need.runnable]
        if untimed and set(need.runnable) <= {BASELINE.name}:
            raise TierwheelError(f"this CPU cannot time {untimed[0]}. Use a machine that can")
        timer, package = self._timer(need), need.package.with_changes({"multi": True})
        pipeline = Pipeline(BuildOptions(folder, self.cache, rebuild=need.rebuild))
        outcomes = pipeline.run([replace(job, package=package) for job in need.jobs])
        files = collect(map(_wheel_of, outcomes))
        progress(f"{need.published.name}: timing the tiers against stock")
        timed = time_tiers(files, self._stock(need), timer, self.seconds)
        gain = timed.gain
        found = f"{gain.speedup:.2f}x ({gain.low:.2f} to {gain.high:.2f})" if gain else "slower"
        if gain and not is_decided(gain):
            raise TierwheelError(
                f"could not tell if it gains: {found}. Use a quieter machine, or raise --budget"
            )
        if not gain or gain.verdict is not SpeedVerdict.FASTER:
            found += f" (this CPU cannot time {', '.join(untimed)})" if untimed else ""
            entry.declined = Declined(
                str(need.version), need.python, need.settings, need.runnable, found
            )
            entry.row = need.row(State.NO_GAIN, need.with_what_hosts_get(found))
            for file in files:
                file.path.unlink()
            return
        save(timed.results, folder)
        notes, multi = [found], next(combine_built(pipeline, outcomes), None)
        if multi and multi.error and need.jobs[0].settings.multi:
            raise TierwheelError(f"its multi wheel failed: {multi.error}")
        if len(files) > 1 and not (multi and multi.finished):
            why = f" ({multi.error})" if multi else ""
            notes.append(f"It has no multi wheel{why}, so only a tier's URL gives that")
        for file in (file for file in files if file.sha256 in timed.held):
            notes.append(f"{file.listed.label} is left out: {timed.held[file.sha256].reason}")
            file.path.unlink()
        entry.row = need.row(State.BUILT, ". ".join(notes))

    def _figure(self, outcomes: Sequence[tuple[Need, Row]]) -> list[Path]:
        """Of the new wheels for one Python, with those that it has from earlier releases."""
        if not (new := [need for need, row in outcomes if row.outcome is State.BUILT]):
            return []
        host = Host(BASELINE, self._environment(new[0]).python.tags)
        others = [(n, n.row(State.MISSING)) for n in self.others if n.python == new[0].python]
        outcomes = [*outcomes, *others]
        wheels = [wheel for need, row in outcomes if (wheel := self._shipped(need, row, host))]
        place = self.staging.of_figure(new[0])
        earlier = (entry := entry_at(place)) and entry.figure
        if wheels and not (earlier and earlier.wheels == [wheel.path.name for wheel in wheels]):
            progress(f"timing all the wheels together, on Python {new[0].python}")
            figure = measure_together(wheels, self._timer(new[0]), self.seconds)
            with self.staging.filling(place, Entry(new[0].published.name, figure=figure)):
                pass
        return [place] if wheels else []

    def _shipped(self, need: Need, row: Row, host: Host) -> LocalFile | None:
        """The wheel of ours that hosts will get from /simple/."""
        staged = files_at(self.staging.of_build(need)) if row.outcome is State.BUILT else []
        if wheel := installer_choice((file.listed for file in staged), host):
            return next(file for file in staged if file.name == wheel.name)
        offered = self.client.offered(need.published.name) if need.release else []
        wheel = installer_choice((f for f in offered if f.name.version == need.version), host)
        return (
            collect([downloaded(wheel, PipIndexes())])[0] if wheel and not wheel.is_stock else None
        )

    def _stock(self, need: Need) -> LocalFile | None:
        wheels = self._environment(need).installed
        ours = (path for path in wheels if FileName.parse(path.name).project == need.published.name)
        stock = next(iter(collect(ours)), None)
        if stock and not stock.listed.is_stock:
            raise TierwheelError("the index has no stock to time it against. Serve with --upstream")
        return stock

    def _environment(self, need: Need) -> LockedEnvironment:
        job = need.jobs[0]
        assert job.package.project
        try:
            python = find_interpreter(job.python)
        except NoInterpreter:  # A build for an older glibc fetches one.
            source = fetch(job.package.source, self.cache.root / "sources")
            python = gather_inputs(job, source, self.cache).interpreter
        return locked_environment(job.package.project, python, self.runner)

    def _timer(self, need: Need) -> Timer:
        job, python = need.jobs[0], self._environment(need).python
        settings, values = job.settings, {**job.test_placeholders(Path("python")), "tier": ["any"]}
        bench = fill_command(str(settings.bench), values, job.target)
        serve = fill_command(settings.serve or "", values, job.target) if PORT in bench else None
        key = need.python, bench, serve, settings.test_requires, settings.tolerance
        if key not in self._timers:
            progress(f"running {bench} on Python {need.python}, with stock")
            scratch = Path(tempfile.mkdtemp(dir=self.runner.log.parent))
            workload = workload_above(
                python, bench, self.seconds / 6, scratch, serve=serve, folder=job.package.folder
            )
            workload.environment.install(settings.test_requires, "installing 'test-requires'")
            self._timers[key] = Timer(workload, None, python, settings.tolerance)
        return self._timers[key]


def _wheel_of(outcome: JobOutcome) -> Path:
    """Raises for one that `publish` would refuse, which would hold up the other packages."""
    if not (finished := outcome.finished):
        raise TierwheelError(f"{outcome.job.tier}: {outcome.error}. The log: {outcome.log}")
    if not finished.audit:
        raise TierwheelError("it has no machine code to speed up. Take it out of the recipe")
    record = finished.stock.record
    if problem := finished.stock.failure or (record and summary(record)):
        raise TierwheelError(f"{problem}. Give it its 'libraries', or name that in 'may-lack'")
    return finished.path


def _shown(error: TierwheelError) -> str:
    if isinstance(error, CommandFailed):
        error.show_output()
    return str(error)
