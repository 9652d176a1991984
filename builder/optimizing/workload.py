"""Runs the user's command with some wheels in place of the installed ones."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from builder.bench.agreement import difference
from builder.bench.environments import Environments
from builder.bench.readings import Reading, take_reading
from builder.bench.rounds import Rounds
from builder.bench.speedups import MIN_ROUNDS, SMALLEST_DIFFERENCE
from builder.building.planning.inputs import digest_of
from builder.toolchain.processes import CommandFailed
from tierwheel.files import sha256_of
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import SpeedVerdict

# Below this, starting a process is much of what is timed.
MIN_SECONDS = 0.2
# And of the part that the command times by itself.
MIN_OWN_SECONDS = 0.01
# A race that is still open goes on for this many rounds, or for this long if that is more.
_OPEN_RACE_ROUNDS, _OPEN_RACE_SECONDS = 25, 90
# Noise must not hide a gain of this size.
_TOO_GOOD_TO_MISS = 1.15
CHANGES_THE_RESULT = "it changes the result"
# An instrumented build may be this many times as slow.
_TRAINING_SLOWDOWN = 20

Wheels = Sequence[Path]


class Workload:
    """The user's environment is only read: each set of wheels goes into one that lies above it."""

    def __init__(
        self, command: str, train: str | None, python: Interpreter, tolerance: float, scratch: Path
    ) -> None:
        self.python, self.tolerance = python, tolerance
        self.command = _from_path(command, python)
        self.train_command = _from_path(train, python) if train else self.command
        self._environments = Environments(scratch, announce=lambda _: None)
        self._environments.create_above(python)
        self._added: set[str] = set()
        self._timeout = 0.0
        # The program runs as its user runs it, but its bytecode is written elsewhere.
        self._variables = self._environments.variables | {
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "PYTHONSAFEPATH": os.environ.get("PYTHONSAFEPATH", ""),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        }
        self.result: object = None
        # Of one whole run, however the command times itself.
        self.seconds = 0.0

    def check(self, timeout: float) -> None:
        """Runs it as it is installed, and refuses a command that cannot be measured."""
        self._timeout = timeout
        if self.train_command != self.command:
            with _speaking_of("the training command"):
                self._first_run(self.train_command)
        with _speaking_of("the command"):
            self.result = self._first_run(self.command).result
            started = time.monotonic()
            second = self.run(())
            self.seconds = time.monotonic() - started
            if found := difference(second.result, self.result, self.tolerance):
                way_out = "Seed its random numbers, or raise --tolerance"
                raise CommandFailed(
                    f"gave another result on its second run ({found}). {way_out}", ""
                )
            if self.seconds < MIN_SECONDS or second.seconds < MIN_OWN_SECONDS:
                took = f"took {min(self.seconds, second.seconds):.2g} s"
                way_out = "Give it enough work for about a second"
                raise CommandFailed(f"{took}, which is too short to measure. {way_out}", "")
        self._timeout = 10 * self.seconds + 30

    def run(self, wheels: Wheels, variables: Mapping[str, str] | None = None) -> Reading:
        return self._run_in(self._environment(wheels), variables or {}, self.command)

    def train(self, wheel: Path, variables: Mapping[str, str]) -> None:
        name = self._environment([wheel])
        with _speaking_of("the training command"):
            self._run_in(name, variables, self.train_command, _TRAINING_SLOWDOWN)

    def fault_of(self, wheels: Wheels) -> str | None:
        """Why these wheels must not be kept, however fast they are."""
        try:
            found = difference(self.run(wheels).result, self.result, self.tolerance)
        except CommandFailed as failure:
            return f"the command {str(failure).partition('. ')[0]}"
        return found and f"{CHANGES_THE_RESULT}: {found}"

    def rounds(self, builds: Mapping[str, Wheels]) -> Rounds:
        """Fresh ones, of which none has run. The first build is the one to beat."""
        names = {name: self._environment(wheels) for name, wheels in builds.items()}

        def run(name: str, _: object) -> Reading:
            return self._run_in(names[name], {}, self.command)

        return Rounds(list(builds), [()], run, self.tolerance, announce=lambda _: None)

    def race(self, builds: Mapping[str, Wheels], seconds: float) -> Rounds:
        """Few rounds, and more within `seconds` while a gain is neither clear nor ruled out."""
        rounds = self.rounds(builds)
        wanted = max(_OPEN_RACE_ROUNDS, self.rounds_within(_OPEN_RACE_SECONDS, len(builds)))
        most = min(wanted, self.rounds_within(seconds, len(builds)))
        rounds.run(MIN_ROUNDS)
        while rounds.count < most and any(
            each.verdict is SpeedVerdict.UNCLEAR
            and (each.speedup >= SMALLEST_DIFFERENCE or each.high >= _TOO_GOOD_TO_MISS)
            for name in builds
            for each in rounds.comparisons(name)
        ):
            rounds.run(min(rounds.count + MIN_ROUNDS, most))
        return rounds

    def cost(self, builds: int, rounds: int = MIN_ROUNDS) -> float:
        """In seconds, with a margin, and with installing each build and running it once first."""
        return builds * (1.2 * (rounds + 1) * self.seconds + 2)

    def rounds_within(self, seconds: float, builds: int) -> int:
        return int(seconds / (1.2 * builds * self.seconds)) - 1

    def _first_run(self, command: str) -> Reading:
        name = self._environment(())
        self._environments.forget_use()
        reading = self._run_in(name, {}, command)
        if not self._environments.were_used:
            raise CommandFailed(
                f"never started the Python of {self.python.prefix}. Begin it with `python`, or "
                "with a script of that environment, and do not activate one in it",
                reading.output,
            )
        return reading

    def _environment(self, wheels: Wheels) -> str:
        if (name := digest_of(*map(sha256_of, wheels))[:16]) not in self._added:
            self._environments.add(name, wheels)
            self._added.add(name)
        return name

    def _run_in(
        self, name: str, variables: Mapping[str, str], command: str, slowdown: float = 1
    ) -> Reading:
        with self._environments.using(name):
            env = self._variables | dict(variables)
            return take_reading(command, Path.cwd(), env, self._timeout * slowdown, "--budget")


@contextmanager
def _speaking_of(subject: str) -> Iterator[None]:
    try:
        yield
    except CommandFailed as failure:
        raise CommandFailed(f"{subject} {failure}", failure.tail) from failure


def _from_path(command: str, python: Interpreter) -> str:
    """`.venv/bin/python` becomes `python`, so that it starts whichever environment is on trial."""

    def shorten(found: re.Match[str]) -> str:
        is_theirs = os.path.realpath(os.path.expanduser(found[2])) == str(folder)  # noqa: PTH111
        return found[1] if is_theirs else found[0]

    folder = python.executable.parent.resolve()
    return re.sub(r"""(["']?)((?:(?<=["'])[^"']*|[^\s"';&|=(]*)\bbin)/""", shorten, command)
