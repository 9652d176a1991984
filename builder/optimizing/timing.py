"""Times the user's command with some wheels in place of the installed ones, and checks answers."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from builder.bench.answers import RightAnswer
from builder.bench.readings import Reading, read
from builder.bench.rounds import Rounds
from builder.bench.speedups import FEWEST_ROUNDS, MIN_ROUNDS, SMALLEST_DIFFERENCE, is_precise
from builder.environment import Environment
from builder.toolchain.processes import CommandFailed, Runner
from builder.workload import Run, Wheels, Workload
from tierwheel.console import progress
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import STOCK, Compared, Comparison, SpeedVerdict

# Below this, starting a process is much of what is timed.
MIN_SECONDS = 0.2
# And of the part that the command times by itself.
MIN_OWN_SECONDS = 0.01
# A job that takes this long is timed in as few rounds as will tell.
LONG_SECONDS = 10
# The counts of rounds after which a race may end.
_SHORT_ROUNDS, _LONG_ROUNDS = range(MIN_ROUNDS, 10_000, MIN_ROUNDS), (FEWEST_ROUNDS, 5, 9, 15, 25)
# A reported figure gets more rounds until its interval's ends are this near to each other.
_FINAL_ROUNDS, _WIDEST_INTERVAL = (15, 25, 40, 60), 1.15
# From here on, a long job gets more only for a verdict.
_ENOUGH_LONG_ROUNDS = 9
# A race that is still open goes on for this many rounds, within these bounds.
_OPEN_RACE_ROUNDS, _OPEN_RACE_SECONDS = 25, (75, 150)
# Noise must not hide a gain of this size.
_TOO_GOOD_TO_MISS = 1.15
# An instrumented build may be this many times as slow.
_TRAINING_SLOWDOWN = 20


class WrongAnswer(CommandFailed):
    pass


def workload_above(
    python: Interpreter,
    command: str,
    timeout: float,
    scratch: Path,
    *,
    serve: str | None = None,
    folder: Path | None = None,
) -> Workload:
    """The user's environment is only read: the wheels go into one that lies above it."""
    environment = Environment.create(python, scratch / "env", Runner(scratch / "log", umask=-1))
    environment.lay_above(python)
    environment.at_start_up("imports", Path(__file__).with_name("import_hook.py").read_text())
    # The program runs as its user runs it, but its bytecode is written elsewhere.
    variables = {
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
    }
    folder = folder or Path.cwd()
    command = _from_path(command, python, folder)
    serve = serve and _from_path(serve, python, folder)
    return Workload(
        command, folder, environment, timeout, "--budget", variables=variables, serve=serve
    )


class Timer:
    """What is installed counts as stock."""

    def __init__(
        self,
        workload: Workload,
        train: str | None,
        python: Interpreter,
        tolerance: float,
        first: Run | None = None,
    ) -> None:
        """Runs the commands as they are installed, and refuses one that cannot be measured.

        `first` is a run of the workload that was already made.
        """
        self.answer = RightAnswer(STOCK, lambda: read(self.workload.time(())), tolerance)
        self.answer.learn(reading := read(first or workload.time(())))
        # The first run also fills caches, which matters less the longer it is.
        if reading.run.whole_seconds < 3 * LONG_SECONDS:
            self.answer.learn(reading := read(workload.time(())))
        _require_enough_work(reading)
        # Of one whole run, however the command times itself.
        self.seconds = reading.run.whole_seconds
        self.is_long = self.seconds >= LONG_SECONDS
        train = _from_path(train, python, workload.folder) if train else workload.command
        training = replace(workload.doing(train), name="the training command")
        if train != workload.command and not self.is_long:
            training.time(())
        self.python = python
        self.workload: Workload = replace(workload, timeout=10 * self.seconds + 30)
        self.training = replace(training, timeout=_TRAINING_SLOWDOWN * self.workload.timeout)

    def check(self, wheels: Wheels) -> None:
        """Raises for wheels that must not be kept, however fast they are."""
        if found := self.answer.difference(read(self.workload.time(wheels))):
            raise WrongAnswer(f"it changes the result: {found}")

    @property
    def has_answer(self) -> bool:
        """Without one, nothing would show that a liberty does no harm."""
        return self.answer.compared is not Compared.NOTHING

    def race(
        self, builds: Mapping[str, Wheels], seconds: float, eligible: Sequence[str] = ()
    ) -> Rounds:
        """Few rounds, and more within `seconds` while a gain is neither clear nor ruled out.

        It also ends once one of the `eligible` builds has beaten all the others.
        """

        def is_settled(rounds: Rounds, found: Comparison) -> bool:
            return is_decided(found) or any(_beats_all(rounds, name) for name in eligible)

        if not self.is_long:
            wanted = median([_OPEN_RACE_ROUNDS * len(builds) * self.seconds, *_OPEN_RACE_SECONDS])
            seconds = min(seconds, wanted)
        return self._run(builds, is_settled, _SHORT_ROUNDS, seconds)

    def race_for_a_figure(self, wheels: Wheels, name: str, seconds: float) -> Rounds:
        """Against what is installed, and within `seconds` until the interval is narrow."""

        def is_settled(rounds: Rounds, found: Comparison) -> bool:
            has_run_enough = self.is_long and rounds.count >= _ENOUGH_LONG_ROUNDS
            is_narrow = is_precise(found) and found.high / found.low <= _WIDEST_INTERVAL
            return is_decided(found) and (has_run_enough or is_narrow)

        return self._run({STOCK: (), name: wheels}, is_settled, _FINAL_ROUNDS, seconds)

    def cost(self, builds: int) -> float:
        """Of a short race, in seconds: with a margin, and with installing and checking each."""
        rounds = FEWEST_ROUNDS if self.is_long else MIN_ROUNDS
        return builds * (1.2 * (rounds + 1) * self.seconds + 2)

    def _run(
        self,
        builds: Mapping[str, Wheels],
        is_settled: Callable[[Rounds, Comparison], bool],
        checkpoints: Sequence[int],
        seconds: float,
    ) -> Rounds:
        """Fresh rounds. The first build is the one to beat."""

        def run(name: str, _: object) -> Reading:
            if self.is_long:
                progress(f"round {rounds.count + 1}: {name}")
            elif name == rounds.names[0] and rounds.count in checkpoints:
                progress(f"{rounds.count} rounds leave it unclear, so there are more")
            return read(self.workload.time(builds[name]))

        rounds = Rounds(list(builds), {(): self.answer}, run)
        rounds.run_until(
            lambda found: bool(rounds.differences) or is_settled(rounds, found),
            _LONG_ROUNDS if self.is_long else checkpoints,
            seconds,
        )
        for name, found in rounds.differences.items():
            raise WrongAnswer(f"with {name}, the result changed on some runs: {found}")
        return rounds


def _require_enough_work(reading: Reading) -> None:
    run = reading.run
    seconds = run.cpu_seconds if run.is_served else run.seconds
    if seconds < MIN_SECONDS or (reading.own_seconds and reading.seconds < MIN_OWN_SECONDS):
        raise CommandFailed(
            f"it took {min(seconds, reading.seconds):.2g} s by the {reading.timed_by}, which is "
            "too short to measure. Give it enough work for about a second",
            run.tail,
        )


def _beats_all(rounds: Rounds, name: str) -> bool:
    others = (other for other in rounds.names if other != name)
    return all(rounds.compare(name, other).verdict is SpeedVerdict.FASTER for other in others)


def is_decided(found: Comparison) -> bool:
    """False where noise may hide a gain."""
    may_gain = found.speedup >= SMALLEST_DIFFERENCE or found.high >= _TOO_GOOD_TO_MISS
    return found.verdict is not SpeedVerdict.UNCLEAR or not may_gain


def _from_path(command: str, python: Interpreter, folder: Path) -> str:
    """`.venv/bin/python` becomes `python`, so that it starts whichever environment is on trial."""

    def shorten(found: re.Match[str]) -> str:
        is_theirs = (folder / os.path.expanduser(found[2])).resolve() in programs  # noqa: PTH111
        return found[1] if is_theirs else found[0]

    programs = (python.executable.parent.resolve(), (folder / ".venv/bin").resolve())
    return re.sub(r"""(["']?)((?:(?<=["'])[^"']*|[^\s"';&|=(]*)\bbin)/""", shorten, command)
