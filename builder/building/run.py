"""Runs a build: checks every job, then takes them all through each stage in turn."""

import shutil
import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from builder.building.beside_stock import Stock, find_stock
from builder.building.cache import CachedWheel, WheelCache
from builder.building.compiling import compile_job, compile_wheel, is_plain, portable_key
from builder.building.finishing import Finished, final_name, marked
from builder.building.guiding import Trainings
from builder.building.importing import check_imports
from builder.building.overflow import check_overflow, commands_to_watch
from builder.building.package_tests import check_package_tests
from builder.building.planning.inputs import Inputs, gather_inputs
from builder.building.planning.jobs import Job
from builder.building.planning.preflight import check_settings, preflight
from builder.building.planning.published import Published
from builder.building.progress import JobProgress
from builder.building.provenance import prebuilt_parts
from builder.building.smoke_test import Tested, smoke_test
from builder.inputs.sources.fetch import Source, fetch
from builder.toolchain.interception import Interception
from builder.toolchain.processes import CommandFailed, Descendants, Runner, Stopped
from builder.workload import Workload
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.files import atomic_write
from tierwheel.tiers import BASELINE, Tier, highest
from tierwheel.wheels.name import MULTI, WheelName
from tierwheel.wheels.reader import read_wheel


@dataclass(frozen=True)
class BuildOptions:
    output: Path
    cache: WheelCache
    parallel: int = 1
    rebuild: int = 0
    # Set to leave out what an index has.
    published: Published | None = None
    # Set to run a job's `train` in another way. The key stands for that way in the cache.
    trainer: Workload | None = None
    trainer_key: str = ""
    wants_stock: bool = True
    checks_imports: bool = True
    # Set to run these under the sanitizer, in place of the recipe's commands.
    watched: Sequence[Workload] = ()
    # For a wheel that will only be timed, on this CPU: it is neither checked nor marked.
    is_draft: bool = False


@dataclass(eq=False)
class JobOutcome:
    """It ends with one of `finished`, `published` and `error`."""

    job: Job
    log: Path | None = None
    was_cached: bool = False
    finished: Finished | None = None
    published: WheelName | None = None
    error: Exception | None = None
    # Why some module was not seen to import. None if none was tried, or if the job failed by it.
    not_imported: str | None = None
    # It is then about the multi wheel of the job's family.
    is_multi: bool = False

    def __str__(self) -> str:
        return f"{self.job.package.name} {MULTI}" if self.is_multi else str(self.job)


@dataclass(eq=False)
class _Task:
    """A job on its way through the stages. Each fills in a field for the later ones."""

    inputs: Inputs
    outcome: JobOutcome
    runner: Runner
    # None where the cache holds the compiled wheel.
    interception: Interception | None = None
    compiled: CachedWheel | None = None
    stock: Stock = field(default_factory=Stock)
    # None for a plain wheel, which needs no more than its test.
    marked: Path | None = None
    # A pure project needs no wheel for this tier.
    is_spare: bool = False

    @property
    def job(self) -> Job:
        return self.inputs.job

    @property
    def has_ended(self) -> bool:
        return self.is_spare or bool(self.outcome.error or self.outcome.published)


@dataclass
class Pipeline:
    options: BuildOptions
    # By the source's location: a lock may give each Python another version.
    _sources: dict[str, Source] = field(default_factory=dict)
    _snapshots: dict[str, Source] = field(default_factory=dict)
    _tasks: list[_Task] = field(default_factory=list)
    _progress: JobProgress = field(default_factory=JobProgress)
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(self, jobs: Sequence[Job]) -> list[JobOutcome]:
        """A problem that is known beforehand raises. A job that fails later stops no other."""
        outcomes = [JobOutcome(job, published=self.published_as(job)) for job in jobs]
        tasks = self._tasks = [self._check(each) for each in outcomes if not each.published]
        self.options.output.mkdir(parents=True, exist_ok=True)
        for task in (task for task in tasks if not task.compiled):
            task.runner.start_log()
        trainings = Trainings(self.options.trainer, self._progress.say)
        with self._frozen_sources():
            self._run_all(self._check_overflow, tasks)
            self._run_all(partial(self._compile, trainings), [t for t in tasks if not t.compiled])
        self._run_all(self._audit_and_mark, tasks)
        self._run_all(self._import, tasks)
        self._run_all(self._run_package_tests, tasks)
        self._run_all(self._test_and_deliver, tasks)
        spare = [task.outcome for task in tasks if task.is_spare]
        return [outcome for outcome in outcomes if outcome not in spare]

    def test_on_each(self, outcome: JobOutcome, wheel: Path, tiers: Sequence[Tier]) -> set[Tested]:
        """Imports the multi wheel, and runs each tier's test on it. A failure goes to `outcome`."""
        model, found = next(task for task in self._tasks if task.job is outcome.job), set()

        def as_tier(tier: Tier) -> _Task:
            job = replace(model.job, tier=tier)
            inputs = replace(model.inputs, layout=replace(model.inputs.layout, job=job))
            runner = self._runner(job, model.runner.log, f" ({MULTI} wheel)")
            return _Task(inputs, outcome, runner, stock=model.stock, marked=wheel)

        def test(task: _Task) -> None:
            found.add(smoke_test(task.inputs, wheel, task.runner))

        self._run_all(self._import, [as_tier(BASELINE)])
        for task in map(as_tier, tiers):  # They share a log, so they take turns.
            if task.job.settings.test:
                self._run_all(test, [task])
        return found

    def published_as(self, job: Job) -> WheelName | None:
        published = self.options.published
        return published.before_building(job, self._source_of) if published else None

    def _source_of(self, job: Job) -> Source:
        package, cache = job.package, self.options.cache.root
        if (place := str(package.source)) not in self._sources:
            outputs = {cache, self.options.output.resolve()}
            self._sources[place] = fetch(package.source, cache / "sources", outputs)
        return self._sources[place]

    def _check(self, outcome: JobOutcome) -> _Task:
        job, cache = outcome.job, self.options.cache
        with naming(job):
            check_settings(job)
        source = self._source_of(job)
        with naming(job):
            inputs = gather_inputs(job, source, cache, self.options.trainer_key)
            compiled = cache.get(portable_key(inputs))
            interception = None if compiled else preflight(inputs)
            can_watch = self.options.watched or commands_to_watch(inputs)
            if job.settings.assume_no_overflow and not (can_watch or job.settings.package_tests):
                raise UsageError(
                    "--assume-no-overflow needs work to watch for overflow. Add --test or --train"
                )
        name = f"{job.package.name}-{job.python_version}-{job.tier}-{inputs.key[:8]}.log"
        outcome.log, outcome.was_cached = cache.root / "logs" / name, compiled is not None
        return _Task(inputs, outcome, self._runner(job, outcome.log), interception, compiled)

    def _runner(self, job: Job, log: Path, remark: str = "") -> Runner:
        runner: Runner = Runner(
            log, self._stopping, lambda doing: self._progress.announce(job, runner, doing + remark)
        )
        return runner

    @contextmanager
    def _frozen_sources(self) -> Iterator[None]:
        """A folder that is edited during the build must not give each tier other code."""
        with tempfile.TemporaryDirectory(prefix="tierwheel-sources-") as scratch:
            for name in {str(task.job.package.source) for task in self._tasks if not task.compiled}:
                source, copy = self._sources[name], Path(scratch, str(len(self._snapshots)))
                if not source.tree.is_pristine:
                    self._snapshots[name] = replace(source, tree=source.tree.copy_to(copy))
            yield

    def _frozen(self, task: _Task) -> Inputs:
        source = self._snapshots.get(str(task.job.package.source), task.inputs.source)
        return replace(task.inputs, source=source)

    def _check_overflow(self, task: _Task) -> None:
        """The tiers share the answer, so the first asks and the cache tells the others."""
        job, options = task.job, self.options
        if job.settings.assume_no_overflow and not (options.is_draft or task.inputs.is_stocks_own):
            tier = highest(
                t.job.tier for t in self._family_of(task) if host_tier().runs(t.job.tier)
            )
            check_overflow(self._frozen(task).for_tier(tier), options.watched, task.runner)

    def _compile(self, trainings: Trainings, task: _Task) -> None:
        family, inputs = self._compiled_beside(task), self._frozen(task)
        task.is_spare = bool(family) and all(map(is_plain, family))
        if task.interception and not task.is_spare:
            way = trainings.compile if task.job.settings.train else compile_wheel
            compile_it = partial(way, inputs, task.interception, task.runner)
            task.compiled = compile_job(inputs, compile_it, task.runner)

    def _audit_and_mark(self, task: _Task) -> None:
        assert task.compiled
        job, options, name = task.job, self.options, task.compiled.name
        if (stated := job.package.version) and Version(stated) != name.version:
            raise TierwheelError(
                f"the recipe says version {stated}, but {name.version} was built. Fix it"
            )
        siblings = [each.name for each in self._compiled_beside(task) if not is_plain(each)]
        if is_plain(task.compiled):
            if siblings:
                raise TierwheelError("it has no machine code, though other tiers have. See the log")
            # One plain wheel is enough, also where several Pythons each gave it.
            earlier = self._tasks[: self._tasks.index(task)]
            task.is_spare = any(each.compiled and each.compiled.name == name for each in earlier)
        if options.published:
            task.outcome.published = options.published.find(job, name.project, name.version)
            wheels = options.published.siblings(job, name.project, name.version)
            siblings += [wheel for wheel in wheels if wheel.claim.tier]
        if task.has_ended or is_plain(task.compiled) or options.is_draft:
            return
        if options.wants_stock or task.inputs.stock:
            task.stock = find_stock(task.inputs, task.compiled)
        name = final_name(job, name.with_tier(job.tier, options.rebuild), siblings, task.stock)
        task.marked = marked(task.inputs, task.compiled, name, task.stock, task.runner)

    def _import(self, task: _Task) -> None:
        is_ours = task.outcome.is_multi or not task.inputs.is_stocks_own
        if task.marked and is_ours and self.options.checks_imports:
            remark = check_imports(task.inputs, task.marked, task.stock.wheel, task.runner)
            task.outcome.not_imported = remark

    def _run_package_tests(self, task: _Task) -> None:
        can_run = task.job.settings.package_tests and host_tier().runs(task.job.tier)
        if task.marked and can_run and not task.inputs.is_stocks_own:
            check_package_tests(task.inputs, task.marked, task.stock.wheel, task.runner)

    def _test_and_deliver(self, task: _Task) -> None:
        """Only a wheel that has passed everything appears in the output folder."""
        assert task.compiled
        for other in self._family_of(task) if task.outcome.not_imported else ():
            if other.marked and other.outcome.not_imported is None and other.outcome.error:
                raise TierwheelError(
                    f"{other.job.tier} cannot be imported, and this tier was not seen to "
                    f"either: {task.outcome.not_imported}"
                )
        wheel = task.marked or task.compiled.wheel
        tested = smoke_test(task.inputs, wheel, task.runner) if task.job.settings.test else None
        with atomic_write(path := self.options.output / wheel.name) as draft:
            shutil.copyfile(wheel, draft)
        facts, marker = task.compiled.facts, read_wheel(path).marker
        task.outcome.finished = Finished(
            path,
            marker.audit if marker else None,
            tested,
            prebuilt_parts(facts.get("binaries", {})),
            task.stock,
            facts.get("trained_on"),
            facts.get("wraps", False),
            bool(facts.get("toolchain")),
        )

    def _family_of(self, task: _Task) -> list[_Task]:
        return [other for other in self._tasks if other.job.family == task.job.family]

    def _compiled_beside(self, task: _Task) -> list[CachedWheel]:
        return [other.compiled for other in self._family_of(task) if other.compiled]

    def _run_all(self, stage: Callable[[_Task], None], tasks: Sequence[_Task]) -> None:
        descendants = Descendants()
        futures: list[Future[None]] = []
        with ThreadPoolExecutor(self.options.parallel) as pool:
            try:
                futures += (pool.submit(self._attempt, stage, task) for task in tasks)
                while wait(futures, timeout=0.5).not_done:
                    self._progress.tick()
                    descendants.bury_daemons()
            finally:
                self._stopping.set()
                descendants.end()
                while wait(futures, timeout=0.5).not_done:  # One was just starting a command.
                    descendants.end()
        self._stopping.clear()
        for future in futures:
            future.result()

    def _attempt(self, stage: Callable[[_Task], None], task: _Task) -> None:
        job, log = task.job, task.runner.log
        try:
            if not self._stopping.is_set() and not task.has_ended:
                stage(task)
        except Stopped:
            pass
        except (TierwheelError, OSError) as error:
            task.outcome.error = error
            tail = textwrap.indent(error.tail, "  | ") if isinstance(error, CommandFailed) else ""
            where = f"  The whole log: {log}" if log.exists() else ""
            self._progress.say("\n".join(filter(None, [f"{task.outcome}: {error}", tail, where])))
        finally:
            self._progress.end(job)


@contextmanager
def naming(job: Job) -> Iterator[None]:
    """Says which job an error is about."""
    try:
        yield
    except TierwheelError as error:
        raise type(error)(f"{job}: {error}") from error
