"""Runs a build: check every job, compile each, agree on a platform tag, then finish each."""

import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from builder.building.beside_stock import Stock, find_stock
from builder.building.cache import Cache, Entry
from builder.building.compiling import compile_job, compile_wheel, is_plain, portable_key
from builder.building.finishing import Finished, finish, tested_once
from builder.building.guiding import Trainer, Trainings
from builder.building.planning.inputs import Inputs, gather_inputs
from builder.building.planning.jobs import Job
from builder.building.planning.preflight import check_settings, preflight
from builder.building.planning.published import Published
from builder.building.portability.platform_tags import common_platforms
from builder.building.smoke_test import Tested
from builder.building.status import Status
from builder.inputs.sources.fetch import Source, fetch
from builder.inputs.sources.tree import Tree
from builder.inputs.stock.reach import with_stock_tags
from builder.toolchain.interception import Interception
from builder.toolchain.processes import CommandFailed, Descendants, Runner, Stopped
from tierwheel.errors import TierwheelError
from tierwheel.tiers import Tier
from tierwheel.wheels.name import MULTI, WheelName


@dataclass(frozen=True)
class Options:
    output: Path
    cache: Cache
    parallel: int = 1
    rebuild: int = 0
    # Set to leave out what an index has.
    published: Published | None = None
    # Set to run a job's `train` in another way. The key stands for that way in the cache.
    trainer: Trainer | None = None
    trainer_key: str = ""
    wants_stock: bool = True


@dataclass(eq=False)
class Outcome:
    """It ends with one of `finished`, `published` and `error`."""

    job: Job
    log: Path | None = None
    was_cached: bool = False
    finished: Finished | None = None
    published: WheelName | None = None
    error: str | None = None
    # It is then about the multi wheel of the job's family.
    is_multi: bool = False

    def __str__(self) -> str:
        return f"{self.job.package.name} {MULTI}" if self.is_multi else str(self.job)


@dataclass(eq=False)
class _Task:
    inputs: Inputs
    outcome: Outcome
    runner: Runner
    compiled: Entry | None
    interception: Interception | None = None
    # A pure project needs no wheel for this tier.
    is_spare: bool = False


@dataclass
class Build:
    options: Options
    _sources: dict[str, Source] = field(default_factory=dict)
    _snapshots: dict[str, Tree] = field(default_factory=dict)
    _tasks: list[_Task] = field(default_factory=list)
    _trainings: dict[tuple[str, str], Trainings] = field(default_factory=dict)
    _status: Status = field(default_factory=Status)
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(self, jobs: Sequence[Job]) -> list[Outcome]:
        """A problem that is known beforehand raises. A job that fails later stops no other."""
        outcomes = [Outcome(job, published=self.published_as(job)) for job in jobs]
        self._tasks = [self._check(outcome) for outcome in outcomes if not outcome.published]
        options = self.options
        self._trainings = {
            job.family: Trainings(
                options.cache, options.trainer, options.trainer_key, self._status.say
            )
            for job in jobs
        }
        self.options.output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="tierwheel-sources-") as scratch:
            self._take_snapshots(Path(scratch))
            self._run_all(self._compile, [task for task in self._tasks if not task.compiled])
        for task in self._tasks:
            self._settle_plain_wheel(task)
        self._run_all(self._finish, [t for t in self._tasks if t.compiled and not t.is_spare])
        spare = [task.outcome for task in self._tasks if task.is_spare]
        return [outcome for outcome in outcomes if outcome not in spare]

    def test_on_each(self, outcome: Outcome, wheel: Path, tiers: Sequence[Tier]) -> set[Tested]:
        """Runs each tier's smoke test on the multi wheel. A failure goes into `outcome`."""
        model, found = next(t for t in self._tasks if t.inputs.job is outcome.job), set()

        def test(task: _Task) -> None:
            found.add(tested_once(task.inputs, wheel, self.options.cache, task.runner))

        for job in (replace(outcome.job, tier=tier) for tier in tiers):
            if job.settings.test and not outcome.error:
                inputs = replace(model.inputs, layout=replace(model.inputs.layout, job=job))
                runner = self._runner(job, model.runner.log, f" ({MULTI} wheel)")
                self._run_all(test, [_Task(inputs, outcome, runner, None)])
        return found

    def published_as(self, job: Job) -> WheelName | None:
        published = self.options.published
        return published.before_building(job, self._source_of) if published else None

    def _source_of(self, job: Job) -> Source:
        package, cache = job.package, self.options.cache.root
        if package.name not in self._sources:
            outputs = {cache, self.options.output.resolve()}
            self._sources[package.name] = fetch(package.source, cache / "sources", outputs)
        return self._sources[package.name]

    def _check(self, outcome: Outcome) -> _Task:
        job, cache = outcome.job, self.options.cache
        with naming(job):
            check_settings(job)
        source = self._source_of(job)
        with naming(job):
            inputs = gather_inputs(job, source, cache.root, self.options.trainer_key)
            compiled = cache.get(portable_key(inputs))
            interception = None if compiled else preflight(inputs)
        name = f"{job.package.name}-{job.python_version}-{job.tier}-{inputs.key[:8]}.log"
        outcome.log, outcome.was_cached = cache.root / "logs" / name, compiled is not None
        return _Task(inputs, outcome, self._runner(job, outcome.log), compiled, interception)

    def _runner(self, job: Job, log: Path, remark: str = "") -> Runner:
        runner: Runner = Runner(
            log, self._stopping, lambda doing: self._status.announce(job, runner, doing + remark)
        )
        return runner

    def _take_snapshots(self, scratch: Path) -> None:
        """A folder that is edited during the build must not give each tier other code."""
        for name in {task.inputs.job.package.name for task in self._tasks if not task.compiled}:
            tree = self._sources[name].tree
            copy = scratch / str(len(self._snapshots))
            self._snapshots[name] = tree if tree.is_pristine else tree.copy_to(copy)

    def _compile(self, task: _Task) -> None:
        family = [other.compiled for other in self._family_of(task) if other.compiled]
        task.is_spare = bool(family) and all(map(is_plain, family))
        if task.interception and not task.is_spare:
            inputs, job, cache = task.inputs, task.inputs.job, self.options.cache
            way = self._trainings[job.family].compile if job.settings.train else compile_wheel
            tree = self._snapshots[job.package.name]
            compile_it = partial(way, inputs, tree, task.interception, task.runner)
            task.compiled = compile_job(inputs, compile_it, cache, task.runner, self._stopping)

    def _settle_plain_wheel(self, task: _Task) -> None:
        """One plain wheel is enough, also where several Pythons each gave it."""
        if task.compiled and is_plain(task.compiled):
            earlier = self._tasks[: self._tasks.index(task)]
            name = task.compiled.wheel.name
            task.is_spare = any(t.compiled and t.compiled.wheel.name == name for t in earlier)

    def _finish(self, task: _Task) -> None:
        assert task.compiled
        job, options = task.inputs.job, self.options
        name = task.compiled.name
        family = [other.compiled for other in self._family_of(task) if other.compiled]
        if is_plain(task.compiled) and not all(map(is_plain, family)):
            raise TierwheelError("it has no machine code, though other tiers have. See the log")
        siblings = [entry.name for entry in family if not is_plain(entry)]
        if options.published:
            if found := options.published.find(job, name.project, name.version):
                task.outcome.published = found
                return
            wheels = options.published.siblings(job, name.project, name.version)
            siblings += [wheel for wheel in wheels if wheel.claim.tier]
        asked = job.settings.platform_tag
        name = name.with_platforms((asked,) if asked else common_platforms([name, *siblings]))
        name = name.with_tier(job.tier, options.rebuild)
        stock = Stock()
        if options.wants_stock and not is_plain(task.compiled):
            stock = find_stock(task.inputs, task.compiled, options.cache)
        retagged = with_stock_tags(name, stock.names)
        # A tag that a higher tier was published without would put this wheel above it.
        higher = (each for each in siblings if not job.tier.runs(each.claim.tier or job.tier))
        if retagged == name or all(each.platforms == retagged.platforms for each in higher):
            name = retagged
        task.outcome.finished = finish(
            task.inputs, task.compiled, name, stock, options.output, options.cache, task.runner
        )

    def _family_of(self, task: _Task) -> list[_Task]:
        return [other for other in self._tasks if other.inputs.job.family == task.inputs.job.family]

    def _run_all(self, stage: Callable[[_Task], None], tasks: Sequence[_Task]) -> None:
        descendants = Descendants()
        futures: list[Future[None]] = []
        with ThreadPoolExecutor(self.options.parallel) as pool:
            try:
                futures += (pool.submit(self._attempt, stage, task) for task in tasks)
                while wait(futures, timeout=0.5).not_done:
                    self._status.tick()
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
        job, log = task.inputs.job, task.runner.log
        try:
            if not self._stopping.is_set():
                stage(task)
        except Stopped:
            pass
        except (TierwheelError, OSError) as error:
            task.outcome.error = str(error)
            tail = textwrap.indent(error.tail, "  | ") if isinstance(error, CommandFailed) else ""
            where = f"  The whole log: {log}" if log.exists() else ""
            self._status.say("\n".join(filter(None, [f"{task.outcome}: {error}", tail, where])))
        finally:
            self._status.end(job)


@contextmanager
def naming(job: Job) -> Iterator[None]:
    """Says which job an error is about."""
    try:
        yield
    except TierwheelError as error:
        raise type(error)(f"{job}: {error}") from error
