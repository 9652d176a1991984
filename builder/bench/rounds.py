"""Runs every build under every setting, in rounds, and compares their times and answers."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from builder.bench.answers import RightAnswer
from builder.bench.readings import Reading
from builder.bench.speedups import MIN_ROUNDS, compare
from builder.bench.variations import Setting, describe
from builder.toolchain.processes import CommandFailed
from tierwheel.results import Comparison, TimedBy, Timing


class Rounds:
    def __init__(
        self,
        names: Sequence[str],
        answers: Mapping[Setting, RightAnswer],
        run: Callable[[str, Setting], Reading],
    ) -> None:
        """`names` are the builds. Each setting has its own right answer."""
        self.names, self.answers, self._run = names, answers, run
        self._order = [(name, setting) for setting in answers for name in names]
        self._seconds: dict[tuple[str, Setting], list[float]] = defaultdict(list)
        # By build, whatever the rounds are timed by.
        self.wall_seconds: dict[str, list[float]] = defaultdict(list)
        self.cpu_seconds: dict[str, list[float]] = defaultdict(list)
        self.timed_by: TimedBy | None = None
        self.differences: dict[str, str] = {}
        self.count = 0

    def warm_up(self) -> None:
        for name, setting in self._order:
            self._read(name, setting)

    def run(self, count: int) -> None:
        """Until that many have been run in all."""
        while self.count < count:
            # In a new order each time, so that no rhythm of the machine favours one build.
            for name, setting in random.sample(self._order, len(self._order)):
                reading = self._read(name, setting)
                self._seconds[name, setting].append(reading.seconds)
                self.wall_seconds[name].append(reading.run.seconds)
                self.cpu_seconds[name].append(reading.run.cpu_seconds)
            self.count += 1

    def run_until(
        self, is_settled: Callable[[Comparison], bool], checkpoints: Sequence[int], seconds: float
    ) -> bool:
        """Whether all were settled in time. To look after each round would favour lucky streaks."""
        deadline, round_seconds = time.monotonic() + seconds, 0.0
        fewest = min(checkpoints[0], MIN_ROUNDS)
        for checkpoint in checkpoints:
            while self.count < checkpoint:
                started = time.monotonic()
                if self.count >= fewest and started + 2 * round_seconds > deadline:
                    break
                self.run(self.count + 1)
                round_seconds = time.monotonic() - started
            settled = all(is_settled(c) for name in self.names for c in self.comparisons(name))
            if settled or self.count < checkpoint:
                return settled
        return False

    def timings(self, name: str) -> tuple[Timing, ...]:
        return tuple(
            Timing(dict(setting), float(f"{median(self._seconds[name, setting]):.6g}"))
            for setting in self._fastest_first(name)
        )

    def comparisons(self, name: str) -> tuple[Comparison, ...]:
        return tuple(self.compare(name, other) for other in self.names[: self.names.index(name)])

    def compare(self, name: str, other: str) -> Comparison:
        return compare(self._best(name), other, self._best(other))

    def _read(self, name: str, setting: Setting) -> Reading:
        try:
            reading = self._run(name, setting)
            self._check(name, self.answers[setting], reading)
        except CommandFailed as failure:
            where = f"{name} with {describe(setting)}" if setting else name
            raise type(failure)(f"on {where}, {failure}", failure.tail) from None
        return reading

    def _check(self, name: str, answer: RightAnswer, reading: Reading) -> None:
        if self.timed_by not in (None, reading.timed_by):
            raise CommandFailed(
                f"the command printed {'' if reading.own_seconds else 'no '}`seconds`, unlike its "
                "first run. Print it last on every run, or never",
                reading.run.tail,
            )
        self.timed_by = reading.timed_by
        if name == answer.build:
            answer.learn(reading)
        elif name not in self.differences and (found := answer.difference(reading)):
            self.differences[name] = f"{found} as on {answer.build}"

    def _fastest_first(self, name: str) -> list[Setting]:
        return sorted(self.answers, key=lambda setting: median(self._seconds[name, setting]))

    def _best(self, name: str) -> list[float]:
        return self._seconds[name, self._fastest_first(name)[0]]
