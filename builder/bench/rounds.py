"""Runs every build under every setting, in rounds, until the speed-ups are precise."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from builder.bench.agreement import difference
from builder.bench.readings import Reading
from builder.bench.speedups import compare, is_precise
from builder.bench.variations import Setting, describe
from builder.toolchain.processes import CommandFailed
from tierwheel.console import progress
from tierwheel.results import Comparison, Timing

# Precision is judged after so many rounds. Looking after each would favour lucky streaks.
CHECKPOINTS = (15, 25, 40, 60, 90, 130, 200)
PATIENCE_SECONDS = 300


class Rounds:
    def __init__(
        self,
        names: Sequence[str],
        settings: Sequence[Setting],
        run: Callable[[str, Setting], Reading],
        tolerance: float,
        announce: Callable[[str], None] = progress,
    ) -> None:
        """`names` are the builds, and the first one's result is the right one."""
        self._names, self._settings, self._run, self._tolerance = names, settings, run, tolerance
        self._announce = announce
        self._order = [(name, setting) for setting in settings for name in names]
        self._expected: dict[Setting, object] = {}
        self._seconds: dict[tuple[str, Setting], list[float]] = defaultdict(list)
        self.is_own_timing: bool | None = None
        self.differences: dict[str, str] = {}
        self.count = 0

    def warm_up(self) -> None:
        for name, setting in self._order:
            self._read(name, setting)

    def run(self, count: int | None = None, patience: float | None = None) -> None:
        """With no count, a noisy machine gets more rounds, for `patience` seconds."""
        deadline = time.monotonic() + (PATIENCE_SECONDS if patience is None else patience)
        for target in (count,) if count else CHECKPOINTS:
            self._announce(f"rounds {self.count + 1} to {target}, of {len(self._order)} runs each")
            while self.count < target:
                self._run_round()
                if not count and self.count >= CHECKPOINTS[0] and time.monotonic() > deadline:
                    break
            comparisons = (each for name in self._names for each in self.comparisons(name))
            if all(map(is_precise, comparisons)):
                return
            if time.monotonic() > deadline:
                break
        self._announce(
            "warning: the timings are noisy, so a small difference may not show. "
            "Use a quieter machine, or more --rounds"
        )

    def timings(self, name: str) -> tuple[Timing, ...]:
        return tuple(
            Timing(dict(setting), float(f"{median(self._seconds[name, setting]):.6g}"))
            for setting in self._fastest_first(name)
        )

    def comparisons(self, name: str) -> tuple[Comparison, ...]:
        earlier = self._names[: self._names.index(name)]
        return tuple(self.compare(name, other) for other in earlier)

    def compare(self, name: str, other: str) -> Comparison:
        return compare(self._best(name), other, self._best(other))

    def _run_round(self) -> None:
        # In a new order each time, so that no rhythm of the machine favours one build.
        for name, setting in random.sample(self._order, len(self._order)):
            self._seconds[name, setting].append(self._read(name, setting).seconds)
        self.count += 1

    def _read(self, name: str, setting: Setting) -> Reading:
        try:
            reading = self._run(name, setting)
            self._check(name, setting, reading)
        except CommandFailed as failure:
            where = f"{name} with {describe(setting)}" if setting else name
            raise CommandFailed(f"on {where}, the command {failure}", failure.tail) from None
        return reading

    def _check(self, name: str, setting: Setting, reading: Reading) -> None:
        if self.is_own_timing not in (None, reading.is_own_timing):
            did = "printed" if reading.is_own_timing else "printed no"
            raise CommandFailed(
                f"{did} `seconds`, unlike its first run. Print it last on every run, or never",
                reading.output,
            )
        self.is_own_timing = reading.is_own_timing
        expected = self._expected.setdefault(setting, reading.result)
        if found := difference(reading.result, expected, self._tolerance):
            if name == self._names[0]:
                raise CommandFailed(
                    f"gave another result than on its first run ({found}). "
                    "Seed its random numbers, or raise --tolerance",
                    reading.output,
                )
            self.differences.setdefault(name, f"{found} as on {self._names[0]}")

    def _fastest_first(self, name: str) -> list[Setting]:
        return sorted(self._settings, key=lambda setting: median(self._seconds[name, setting]))

    def _best(self, name: str) -> list[float]:
        return self._seconds[name, self._fastest_first(name)[0]]
