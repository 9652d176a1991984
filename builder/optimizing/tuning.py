"""Tries ways to build one package, and keeps a setting only if it measures better."""

import functools
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from builder.building.planning.inputs import digest_of
from builder.building.portability.contents import code_digests
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder, Narrower, glibc_for
from builder.optimizing.findings import Prospect, Trial, Tuning, Unfit, looseness
from builder.optimizing.timing import Timer, WrongAnswer
from builder.toolchain.processes import CommandFailed, OutOfSpace
from builder.workload import Wheels
from tierwheel.arithmetic import Math
from tierwheel.files import atomic_write, sha256_of
from tierwheel.results import STOCK, Comparison, SpeedVerdict
from tierwheel.tiers import Tier

# Each build's comparisons with those before it.
_Race = dict[str, tuple[Comparison, ...]]


@dataclass
class Tuner:
    timer: Timer
    builder: Builder
    budget: Budget
    tier: Tier
    # Those that may be kept, from the strictest.
    maths: Sequence[Math]
    # A folder for the races that are run, so that an interrupted run can go on.
    notes: Path

    def try_earlier(self, prospect: Prospect, tuning: Tuning) -> None:
        """An earlier winner runs as it is. One of another version or arithmetic is built anew."""
        for file in prospect.earlier:
            marker = file.wheel and file.wheel.marker
            if marker and marker.tier == self.tier and marker.math in self.maths:
                label = f"{tuning.label(self.tier)}, from an earlier run"
                prospect.trials.append(trial := Trial(tuning, label, file.path, is_earlier=True))
                self._check(prospect, trial)
                prospect.is_earlier_wrong = isinstance(trial.fault, WrongAnswer)
                return
        allowed = replace(tuning, math=min(tuning.math, self.maths[-1], key=looseness))
        if isinstance(fault := self._build(prospect, allowed).fault, Unfit) and prospect.earlier:
            raise fault  # Nothing could then show that another build is better than those wheels.

    def try_tier(self, prospect: Prospect) -> Tuning:
        plain = self._build(prospect, Tuning())
        if isinstance(plain.fault, CommandFailed):
            if all(trial.fault for trial in prospect.trials):
                raise plain.fault
            prospect.obstacle = plain.fault
        return plain.tuning

    def try_profile(self, prospect: Prospect, plain: Tuning, reserve: float) -> None:
        """Then times all so far against what is installed. `reserve` must be left afterwards."""
        # Two builds now, and those of the other tiers if it wins.
        if self._affords(prospect, 6, reserve + 2 * self.timer.cost(3)):
            self._build(prospect, replace(plain, is_trained=True))
        trials = [trial for trial in prospect.trials if not trial.fault]
        race, best = self._race(prospect, {STOCK: ()}, trials, reserve), trials[0]
        for trial in trials[1:]:
            if _beats(trial, best, race) or (trial.is_faster and not best.is_faster):
                best = trial
        prospect.best = best

    def try_more(self, prospect: Prospect, reserve: float) -> None:
        """Each on top of the best so far. Those that win are then used together."""
        best = prospect.best
        assert best
        assert best.wheel
        extras = [*(Tuning(math=math) for math in self.maths), Tuning(flags=("-flto",))]
        if not _had_o3(best):
            extras.append(Tuning(flags=("-O3",)))
        extras.append(Tuning(glibc=glibc_for(prospect.package)))
        trials: list[Trial] = []
        for tuning in map(best.tuning.joined, extras):
            needed = reserve + self.timer.cost(len(trials) + 2)
            is_tried = tuning != best.tuning and self._affords(prospect, 1.5, needed)
            if is_tried and not (trial := self._build(prospect, tuning)).fault:
                trials.append(trial)
        race = self._race(prospect, {best.label: [best.wheel]}, trials, reserve) if trials else {}
        winners: list[Trial] = []
        for trial in (each for each in trials if each.is_faster):
            # Looser arithmetic must also beat the stricter one that has won already.
            is_looser = trial.tuning.math is not best.tuning.math
            if not is_looser or all(_beats(trial, stricter, race) for stricter in winners):
                winners.append(trial)
        if winners:
            tuning = functools.reduce(Tuning.joined, (each.tuning for each in winners))
            prospect.best = replace(winners[0], tuning=tuning, label=tuning.label(self.tier))

    def _affords(self, prospect: Prospect, builds: float, reserve: float) -> bool:
        seconds = max(trial.build_seconds for trial in prospect.trials)
        if not (is_affordable := self.budget.left - reserve > builds * seconds):
            prospect.obstacle = OutOfTime()
        return is_affordable

    def _build(self, prospect: Prospect, tuning: Tuning) -> Trial:
        for trial in prospect.trials:
            if trial.tuning == tuning and not (
                trial.is_earlier or isinstance(trial.fault, Narrower)
            ):
                return trial
        trial, started = Trial(tuning, tuning.label(self.tier)), time.monotonic()
        self.budget.announce(f"{prospect.package.name}: building for {trial.label}")
        prospect.trials.append(trial)
        try:
            [built] = self.builder.build(prospect.package, tuning, [self.tier], rebuild=None)
        except Unfit as error:
            trial.fault = error
            if isinstance(error, Narrower) and not tuning.glibc:
                return self._build(prospect, replace(tuning, glibc=glibc_for(prospect.package)))
            return trial
        trial.wheel, trial.log = built
        trial.build_seconds = time.monotonic() - started
        self._check(prospect, trial)
        return trial

    def _check(self, prospect: Prospect, trial: Trial) -> None:
        assert trial.wheel
        trial.code = code_digests(trial.wheel)
        for other in prospect.trials[:-1]:
            if not other.fault and other.code == trial.code:
                trial.fault = f"it gives the same code as {other.label}"
                return
        try:
            self.timer.check([trial.wheel])
        except OutOfSpace:
            raise
        except WrongAnswer as error:
            trial.fault = error
        except CommandFailed as error:
            trial.fault = prospect.obstacle = error

    def _race(
        self,
        prospect: Prospect,
        rival: Mapping[str, Wheels],
        trials: Sequence[Trial],
        reserve: float,
    ) -> _Race:
        builds = {**rival, **{trial.label: [trial.wheel] for trial in trials if trial.wheel}}
        hashes = {name: list(map(sha256_of, wheels)) for name, wheels in builds.items()}
        note = self.notes / digest_of(self.timer.workload.command, hashes)[:32]
        if note.is_file():
            race = msgspec.json.decode(note.read_bytes(), type=_Race)
        else:
            self.budget.announce(f"{prospect.package.name}: timing {len(builds)} builds")
            rounds = self.timer.race(builds, self.budget.left - reserve)
            race = {name: rounds.comparisons(name) for name in builds}
            with atomic_write(note) as draft:
                draft.write_bytes(msgspec.json.encode(race))
        for trial in trials:
            trial.comparison = race[trial.label][0]
        return race


def _beats(trial: Trial, other: Trial, race: _Race) -> bool:
    found = next(each for each in race[trial.label] if each.against == other.label)
    return found.verdict is SpeedVerdict.FASTER


def _had_o3(trial: Trial) -> bool:
    """Python hands its own -O3 to setuptools' compiler calls, and those are in the log."""
    log = trial.log.read_bytes() if trial.log and trial.log.is_file() else b""
    return set(re.findall(rb"\s(-O\w*)", log)) == {b"-O3"}
