"""Tries ways to build one package, and keeps a setting only if it measures better."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from builder.bench.speedups import FEWEST_ROUNDS
from builder.building.planning.inputs import digest_of
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder, Narrower, NotByModule, glibc_for
from builder.optimizing.findings import Prospect, Trial, Tuning, Unfit
from builder.optimizing.machine_code import rebuilt_code
from builder.optimizing.timing import Timer, WrongAnswer
from builder.toolchain.processes import CommandFailed, OutOfSpace
from tierwheel.arithmetic import Math
from tierwheel.files import atomic_write, sha256_of
from tierwheel.results import STOCK, Comparison, SpeedVerdict
from tierwheel.tiers import BASELINE, Tier

# Each build's comparisons with those before it.
_Race = dict[str, tuple[Comparison, ...]]
# With jumps threaded through a clamp, gcc 14 leaves a loop scalar that gcc 12 vectorises.
_FLAGS = ("-O3", "-funroll-loops", "-fno-semantic-interposition", "-fno-thread-jumps")


@dataclass
class Tuner:
    timer: Timer
    builder: Builder
    budget: Budget
    tier: Tier
    # The most that a kept build may take the liberty of.
    ceiling: Tuning
    # A folder for the races that are run, so that an interrupted run can go on.
    notes: Path
    # Whether a build's answer is checked at once, or only in its rounds.
    checks_each_build: bool = True

    def try_earlier(self, prospect: Prospect, tuning: Tuning) -> None:
        """An earlier winner runs as it is. One of another version or arithmetic is built anew."""
        tuning = tuning.within(self.ceiling)
        for file in prospect.earlier:
            marker = file.wheel and file.wheel.marker
            if marker and marker.tier == self.tier and self.ceiling.allows_marker(marker):
                label = f"{tuning.label(self.tier)}, from an earlier run"
                prospect.trials.append(trial := Trial(tuning, label, file.path, is_earlier=True))
                self._check(prospect, trial)
                prospect.is_earlier_wrong = isinstance(trial.fault, WrongAnswer)
                return
        if isinstance(fault := self._build(prospect, tuning).fault, Unfit) and prospect.earlier:
            raise fault  # Nothing could then show that another build is better than those wheels.

    def try_tier(self, prospect: Prospect) -> Trial:
        # At baseline, a build of single modules would be stock's own code.
        modules = prospect.modules if self.tier != BASELINE else ()
        plain = self._build(prospect, Tuning(modules), is_draft=False)
        if isinstance(plain.fault, CommandFailed):
            if all(trial.fault for trial in prospect.trials):
                raise plain.fault
            prospect.obstacle = plain.fault
        return plain

    def try_liberties(self, prospect: Prospect, plain: Trial, reserve: float) -> None:
        """Then times all so far against what is installed. `reserve` must be left afterwards."""
        for tuning in map(plain.tuning.joined, self._liberties(plain)):
            needed = reserve + 2 * self.timer.cost(len(prospect.trials) + 2)
            if self.ceiling.allows(tuning):
                if self._affords(prospect, 4, needed):
                    self._build(prospect, tuning)
            elif self.budget.left - needed > 12 * prospect.build_seconds:
                self._build(prospect, tuning)  # Only to say what it would gain.
        trials = [trial for trial in prospect.trials if not trial.fault]
        race = self._race(prospect, None, trials, reserve)
        best, *others = (trial for trial in trials if self.ceiling.allows(trial.tuning))
        winners = [best]
        for trial in others:
            if _wins(trial, winners, race) and self._is_safe(prospect, trial):
                winners.append(trial)
        prospect.best = winners[-1]
        if len(taken := [trial for trial in winners if trial.tuning.takes_liberty]) > 1:
            joined = self._build(prospect, _joined(taken))
            if not joined.fault:
                prospect.best = replace(joined, comparison=winners[-1].comparison)
        forbidden = (trial for trial in trials if not self.ceiling.allows(trial.tuning))
        prospect.forgone = [t for t in forbidden if t.is_faster and _beats(t, best, race)]

    def try_more(self, prospect: Prospect, reserve: float) -> None:
        """Each on top of the best so far. Those that win are then used together."""
        best = prospect.best
        assert best
        # Each with the builds that it takes now, and for the other tiers if it wins.
        extras = {Tuning(is_trained=True): 6, Tuning(flags=_FLAGS): 3, Tuning(flags=("-flto",)): 3}
        if not best.is_fetched:
            extras[Tuning(glibc=glibc_for(prospect.package))] = 3
        trials: list[Trial] = []
        for extra, builds in extras.items():
            tuning, needed = best.tuning.joined(extra), reserve + self.timer.cost(len(trials) + 2)
            is_tried = tuning != best.tuning and self._affords(prospect, builds, needed)
            if is_tried and not (trial := self._build(prospect, tuning)).fault:
                trials.append(trial)
        if trials:
            self._race(prospect, best, trials, reserve)
        winners = sorted((each for each in trials if each.is_faster), key=lambda t: -t.speedup)
        # Other flags would need another training.
        is_too_dear = self.timer.is_long and any(each.tuning.is_trained for each in winners)
        needed = reserve + self.timer.cost(2)
        if winners[1:] and not is_too_dear and self._affords(prospect, 6, needed):
            # What wins alone can lose beside another, so the two together must win too.
            if not (joined := self._build(prospect, _joined(winners))).fault:
                self._race(prospect, winners[0], [joined], reserve)
            winners = [joined] if not joined.fault and joined.is_faster else winners
        prospect.best = winners[0] if winners else best

    def try_once(self, prospect: Prospect, earlier: Tuning | None, reserve: float) -> None:
        """With no time for a search: this CPU's tier, the liberties if they win, and a profile."""
        with self.budget.leaving(0):
            if earlier:
                self.try_earlier(prospect, earlier)
            prospect.best = next((trial for trial in prospect.trials if not trial.fault), None)
            if prospect.best:
                return
            prospect.best = best = self.try_tier(prospect)
        # What overruns is left out, and the best so far still gets its rounds.
        with suppress(OutOfTime), self.budget.leaving(reserve):
            allowed = filter(self.ceiling.allows, self._liberties(best))
            loosest = functools.reduce(Tuning.joined, allowed, best.tuning)
            race_seconds = 2 * FEWEST_ROUNDS * self.timer.seconds
            if loosest != best.tuning and self._affords(prospect, 1, reserve + race_seconds):
                prospect.best = best = self._faster_of(prospect, best, loosest)
            is_own_training = self.timer.training.command != self.timer.workload.command
            if self._affords(prospect, 2, reserve + (0 if is_own_training else self.timer.seconds)):
                trained = self._build(prospect, replace(best.tuning, is_trained=True))
                prospect.best = best if trained.fault else trained

    def _faster_of(self, prospect: Prospect, strict: Trial, tuning: Tuning) -> Trial:
        if not (loose := self._build(prospect, tuning)).fault:
            try:
                # With no time to spare, that is the fewest rounds.
                self._race(prospect, strict, [loose], self.budget.left)
            except WrongAnswer as error:
                loose.fault = error
        # Only now has it shown whether the output holds an answer.
        has_won = loose.is_faster and self.timer.has_answer
        return loose if has_won and self._is_safe(prospect, loose) else strict

    def _liberties(self, plain: Trial) -> Iterator[Tuning]:
        if not self.timer.has_answer:
            return
        if plain.wraps:
            yield Tuning(assumes_no_overflow=True)
        if self.ceiling.math is not Math.STRICT:
            yield Tuning(math=Math.FUSED)
        yield Tuning(math=Math.RELAXED)

    def _is_safe(self, prospect: Prospect, trial: Trial) -> bool:
        """A full build runs the sanitizer."""
        try:
            if trial.tuning.assumes_no_overflow and not trial.is_earlier:
                self.budget.announce(f"{prospect.package.name}: checking for overflow")
                self.builder.build(prospect.package, trial.tuning, [self.tier])
        except Unfit as error:
            trial.fault, trial.comparison = error, None
        return not trial.fault

    def _affords(self, prospect: Prospect, builds: float, reserve: float) -> bool:
        if not (is_affordable := self.budget.left - reserve > builds * prospect.build_seconds):
            prospect.obstacle = OutOfTime()
        return is_affordable

    def _build(self, prospect: Prospect, tuning: Tuning, is_draft: bool = True) -> Trial:
        for trial in prospect.trials:
            is_superseded = trial.is_earlier or isinstance(trial.fault, Narrower)
            if trial.tuning == tuning and not is_superseded:
                return trial
        trial, started = Trial(tuning, tuning.label(self.tier)), time.monotonic()
        self.budget.announce(f"{prospect.package.name}: building for {trial.label}")
        prospect.trials.append(trial)
        try:
            is_draft &= bool(tuning.modules)  # A whole package may lack a part with any setting.
            [built] = self.builder.build(prospect.package, tuning, [self.tier], is_draft=is_draft)
        except Unfit as error:
            trial.fault = error
            if isinstance(error, NotByModule):
                return self._build(prospect, replace(tuning, modules=()))
            if isinstance(error, Narrower) and not tuning.glibc:
                older = replace(tuning, glibc=glibc_for(prospect.package))
                return self._build(prospect, older, is_draft)
            return trial
        trial.wheel, trial.wraps, trial.is_fetched = built.path, built.wraps, built.is_fetched
        # The first build of modules also surveys and audits, which no later one repeats.
        if (is_draft or not tuning.modules) and not tuning.is_trained:
            prospect.build_seconds = time.monotonic() - started
        self._check(prospect, trial)
        return trial

    def _check(self, prospect: Prospect, trial: Trial) -> None:
        assert trial.wheel
        trial.code = rebuilt_code(trial.wheel)
        for other in prospect.trials[:-1]:
            if not other.fault and other.code == trial.code:
                trial.fault = f"it gives the same code as {other.label}"
                return
        try:
            if self.checks_each_build or trial.is_earlier:
                self.timer.check([trial.wheel])
        except OutOfSpace:
            raise
        except CommandFailed as error:
            trial.fault = error
            if self.ceiling.allows(trial.tuning) and not isinstance(error, WrongAnswer):
                prospect.obstacle = error

    def _race(
        self, prospect: Prospect, rival: Trial | None, trials: Sequence[Trial], reserve: float
    ) -> _Race:
        """With no rival, against what is installed."""
        entrants = [rival or Trial(Tuning(), STOCK), *trials]
        builds = {each.label: [each.wheel] if each.wheel else [] for each in entrants}
        hashes = {name: list(map(sha256_of, wheels)) for name, wheels in builds.items()}
        workload = self.timer.workload
        note = self.notes / digest_of(workload.command, workload.serve, hashes)[:32]
        if note.is_file():
            race = msgspec.json.decode(note.read_bytes(), type=_Race)
        else:
            self.budget.announce(f"{prospect.package.name}: timing {len(builds)} builds")
            eligible = [trial.label for trial in trials if self.ceiling.allows(trial.tuning)]
            # One open race of a long job could take all that is left.
            seconds = (self.budget.left - reserve) / (3 if self.timer.is_long else 1)
            rounds = self.timer.race(builds, seconds, eligible)
            race = {name: rounds.comparisons(name) for name in builds}
            with atomic_write(note) as draft:
                draft.write_bytes(msgspec.json.encode(race))
        for trial in trials:
            trial.comparison = found = race[trial.label][0]
            figure = f"{found.speedup:.2f}x against {found.against}, {found.verdict}"
            self.budget.announce(f"{prospect.package.name}: {trial.label} is {figure}")
        return race


def _wins(trial: Trial, winners: Sequence[Trial], race: _Race) -> bool:
    """It must beat the first, and looser arithmetic also the stricter one that has won."""
    is_looser = trial.tuning.math is not Math.STRICT
    rivals = [w for w in winners[1:] if is_looser and w.tuning.math is not Math.STRICT]
    is_first_gain = trial.is_faster and not any(each.is_faster for each in winners)
    if is_first_gain and not trial.tuning.takes_liberty:
        return True
    return all(_beats(trial, other, race) for other in (winners[0], *rivals))


def _beats(trial: Trial, other: Trial, race: _Race) -> bool:
    found = (each for each in race[trial.label] if each.against == other.label)
    return any(each.verdict is SpeedVerdict.FASTER for each in found)


def _joined(trials: Sequence[Trial]) -> Tuning:
    return functools.reduce(Tuning.joined, (trial.tuning for trial in trials))
