"""Tries ways to build one package, and keeps a setting only if it measures better."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from builder.building.planning.inputs import digest_of
from builder.optimizing.budget import Budget
from builder.optimizing.building import Builder, Narrower, Unfit, code_of, glibc_for
from builder.optimizing.findings import Finding, Trial, Tuning
from builder.optimizing.workload import CHANGES_THE_RESULT, Wheels, Workload
from builder.toolchain.processes import CommandFailed
from tierwheel.files import atomic_write, sha256_of
from tierwheel.results import Comparison, SpeedVerdict
from tierwheel.tiers import Tier

INSTALLED = "installed"
# Each build's comparisons with those before it.
_Race = dict[str, tuple[Comparison, ...]]


class Tuner:
    """`notes` is a folder for the races that are run, so that an interrupted run can go on."""

    def __init__(
        self, workload: Workload, builder: Builder, budget: Budget, tier: Tier, notes: Path
    ) -> None:
        self._workload, self._builder, self._budget = workload, builder, budget
        self._tier, self._notes = tier, notes

    def try_tier(self, finding: Finding) -> None:
        plain = self._build(finding, Tuning())
        if CHANGES_THE_RESULT in (plain.fault or ""):
            # Fused multiply-add rounds once where baseline code rounds twice.
            plain = self._build(finding, plain.tuning.joined(Tuning(flags=("-ffp-contract=off",))))
        if plain.fault:
            raise Unfit(plain.fault, None if plain.wheel else plain.log)

    def try_profile(self, finding: Finding, reserve: float) -> None:
        """Then times both against what is installed. `reserve` must be left afterwards."""
        plain = finding.trials[-1]
        # Two builds now, and those of the other tiers if it wins.
        if self._budget.left - reserve > 6 * plain.build_seconds + 2 * self._workload.cost(3):
            self._build(finding, replace(plain.tuning, is_trained=True))
        trials = [trial for trial in finding.trials if not trial.fault]
        race = self._race(finding, {INSTALLED: ()}, trials, reserve)
        finding.best = trials[0]
        for trial in trials[1:]:
            beats_plain = race[trial.label][-1].verdict is SpeedVerdict.FASTER
            if beats_plain or (trial.is_faster and not trials[0].is_faster):
                finding.best = trial

    def try_more(self, finding: Finding, reserve: float) -> None:
        """Each on top of the best so far. Those that win are then used together."""
        assert finding.best
        assert finding.best.wheel
        best, wheel = finding.best, finding.best.wheel
        extras = [Tuning(flags=("-flto",))]
        extras += [] if _had_o3(best) else [Tuning(flags=("-O3",))]
        extras += [] if best.tuning.glibc else [Tuning(glibc=glibc_for(finding.package))]
        trials: list[Trial] = []
        for extra in extras:
            needed = 1.5 * best.build_seconds + self._workload.cost(len(trials) + 2)
            if self._budget.left - reserve > needed:
                trial = self._build(finding, best.tuning.joined(extra), same_as=wheel)
                trials += [] if trial.fault else [trial]
        if trials:
            self._race(finding, {best.label: [wheel]}, trials, reserve)
        winners = [trial for trial in trials if trial.is_faster]
        if winners:
            fastest = max(winners, key=lambda trial: getattr(trial.comparison, "speedup", 0))
            for other in winners:
                fastest = replace(fastest, tuning=fastest.tuning.joined(other.tuning))
            finding.best = replace(fastest, label=fastest.tuning.label(self._tier))

    def _build(self, finding: Finding, tuning: Tuning, same_as: Path | None = None) -> Trial:
        trial, started = Trial(tuning, tuning.label(self._tier)), time.monotonic()
        self._budget.announce(f"{finding.package.name}: building for {trial.label}")
        finding.trials.append(trial)
        trial.fault = "the budget ran out"
        try:
            [(trial.wheel, trial.log)] = self._builder.build(finding.package, tuning, [self._tier])
        except Unfit as error:
            trial.fault, trial.log = str(error), error.log
            if isinstance(error, Narrower) and not tuning.glibc:
                return self._build(finding, replace(tuning, glibc=glibc_for(finding.package)))
            return trial
        trial.build_seconds = time.monotonic() - started
        is_same = same_as and code_of(trial.wheel) == code_of(same_as)
        trial.fault = (
            "it gives the same code" if is_same else self._workload.fault_of([trial.wheel])
        )
        return trial

    def _race(
        self, finding: Finding, rival: Mapping[str, Wheels], trials: Sequence[Trial], reserve: float
    ) -> _Race:
        builds = {**rival, **{trial.label: [trial.wheel] for trial in trials if trial.wheel}}
        hashes = {name: list(map(sha256_of, wheels)) for name, wheels in builds.items()}
        note = self._notes / digest_of(self._workload.command, hashes)[:32]
        if note.is_file():
            race = msgspec.json.decode(note.read_bytes(), type=_Race)
        else:
            self._budget.announce(f"{finding.package.name}: timing {len(builds)} builds")
            rounds = self._workload.race(builds, self._budget.left - reserve)
            if rounds.differences:
                name, found = min(rounds.differences.items())
                raise CommandFailed(f"with {name}, the result changed on some runs: {found}", "")
            race = {name: rounds.comparisons(name) for name in builds}
            with atomic_write(note) as draft:
                draft.write_bytes(msgspec.json.encode(race))
        for trial in trials:
            trial.comparison = race[trial.label][0]
        return race


def _had_o3(trial: Trial) -> bool:
    """Python hands its own -O3 to setuptools' compiler calls, and those are in the log."""
    log = trial.log.read_bytes() if trial.log and trial.log.is_file() else b""
    return set(re.findall(rb"\s(-O\w*)", log)) == {b"-O3"}
