"""The step of `release` that runs packages' code: builds, tests, times and combines."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.building.cache import WheelCache
from builder.building.planning.inputs import digest_of, gather_inputs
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
from builder.releasing.staging import Note, Staged, discard, folder_of
from builder.saved_results import save
from builder.toolchain.interpreters import NoInterpreter, find_interpreter
from builder.toolchain.processes import CommandFailed, Runner
from builder.workload import PORT
from tierwheel.arithmetic import Math
from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient
from tierwheel.index.published import Declined
from tierwheel.ranking import Host, installer_choice
from tierwheel.results import SpeedVerdict
from tierwheel.tiers import BASELINE


@dataclass
class Workshop:
    output: Path
    client: IndexClient
    cache: WheelCache
    runner: Runner
    # For timing one package.
    seconds: float
    _timers: dict[object, Timer] = field(default_factory=dict)

    def make(self, needs: Sequence[Need], rows: dict[Need, Row]) -> list[Staged]:
        """Stages what the `rows` call for, and brings them up to date. A failure stops no other.

        A need with no row is left to another run, and what that has published is timed too.
        """
        staged: dict[Need, Staged] = {}
        for need, row in rows.items():
            try:
                if found := self._stage(need, row):
                    staged[need], rows[need] = found, found.note.row
            except TierwheelError as error:
                rows[need] = need.row(State.FAILED, _shown(error))
                discard(folder_of(row, self.output))
        built = [need for need in staged if rows[need].outcome is State.BUILT]
        for python in dict.fromkeys(need.python for need in built):
            new = {need: staged[need] for need in built if need.python == python}
            try:
                has_figure = any(each.note.figure for each in staged.values())
                self._time_together([n for n in needs if n.python == python], new, has_figure)
            except TierwheelError as error:
                failure = f"with all the wheels together, {_shown(error)}"
                for need in new:
                    rows[need] = need.row(State.FAILED, failure)
                    discard(staged.pop(need).folder)
        return list(staged.values())

    def _stage(self, need: Need, row: Row) -> Staged | None:
        """What an earlier run left, if that still holds. Otherwise a new build, if one is due."""
        folder, source = folder_of(row, self.output), need.own_source
        inputs = digest_of(row.version, need.settings, need.tiers, source and source.sha256)
        is_wanted = row.outcome not in (State.ROLLED_BACK, State.FAILED)
        if is_wanted and (left := Staged.read(folder)) and left.note.inputs == inputs:
            # Someone else may have published under its names.
            taken = {file.filename: file.sha256 for file in need.published.files}
            if all(taken.get(f.path.name, f.sha256) == f.sha256 for f in left.files if f.wheel):
                return left
        discard(folder)
        if row.outcome is not State.MISSING:
            return None
        folder.mkdir(parents=True)
        if source and need.lacks_sdist:
            shutil.copy(sdist_of(source, need.package.subdirectory, self.runner), folder)
        staged = Staged(folder, Note(inputs, *self._build(need, folder)))
        staged.save()
        return staged

    def _build(self, need: Need, folder: Path) -> tuple[Row, Declined | None]:
        progress(f"{need.published.name} {need.version}, for Python {need.python}")
        untimed = [tier for tier in need.tiers if tier not in need.runnable]
        if untimed and set(need.runnable) <= {BASELINE.name}:
            raise TierwheelError(f"this CPU cannot time {untimed[0]}. Use a machine that can")
        timer, package = self._timer(need), need.package.with_changes({"multi": True})
        settings = need.jobs[0].settings
        if not timer.has_answer and (settings.assume_no_overflow or settings.math != Math.STRICT):
            raise TierwheelError(
                "`bench` gives no answer, so nothing would show that 'math' or "
                "'assume-no-overflow' does no harm. Have it print a checksum of its work"
            )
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
            for file in files:
                file.path.unlink()
            declined = Declined(str(need.version), need.python, need.settings, need.runnable, found)
            return need.row(State.NO_GAIN, need.with_what_hosts_get(found)), declined
        save(timed.results, folder)
        notes, multi = [found], next(combine_built(pipeline, outcomes), None)
        if multi and multi.error and settings.multi:
            raise TierwheelError(f"its multi wheel failed: {multi.error}")
        if not timer.has_answer:
            notes.append("No answers were compared, since `bench` gives none")
        if len(files) > 1 and not (multi and multi.finished):
            why = f" ({multi.error})" if multi else ""
            notes.append(f"It has no multi wheel{why}, so only a tier's URL gives that")
        for file in (file for file in files if file.sha256 in timed.held):
            notes.append(f"{file.listed.label} is left out: {timed.held[file.sha256].reason}")
            file.path.unlink()
        return need.row(State.BUILT, ". ".join(notes)), None

    def _time_together(
        self, needs: Sequence[Need], new: Mapping[Need, Staged], has_figure: bool
    ) -> None:
        """The new wheels for one Python, with those that it has from earlier releases."""
        first = next(iter(new))
        host = Host(BASELINE, self._environment(first).python.tags)
        wheels = [wheel for need in needs if (wheel := self._shipped(need, new.get(need), host))]
        names, figures = [w.path.name for w in wheels], (each.note.figure for each in new.values())
        if not wheels or all(figure and figure.wheels == names for figure in figures):
            return
        if has_figure and len(wheels) == 1:  # Its tiers were just timed, and one figure is enough.
            self._timer(first).check([wheels[0].path])
            return
        progress(f"timing all the wheels together, on Python {first.python}")
        figure = measure_together(wheels, self._timer(first), self.seconds)
        for staged in new.values():
            staged.note.figure = figure
            staged.save()

    def _shipped(self, need: Need, staged: Staged | None, host: Host) -> LocalFile | None:
        """The wheel of ours that hosts will get from /simple/."""
        files = staged.files if staged else []
        if wheel := installer_choice((file.listed for file in files), host):
            return next(file for file in files if file.name == wheel.name)
        offered = self.client.offered(need.published.name) if need.release else []
        wheel = installer_choice((f for f in offered if f.name.version == need.version), host)
        return (
            collect([downloaded(wheel, PipIndexes())])[0] if wheel and not wheel.is_stock else None
        )

    def _stock(self, need: Need) -> LocalFile | None:
        wheel = self._environment(need).installed.get(need.published.name)
        stock = collect([wheel])[0] if wheel else None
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
