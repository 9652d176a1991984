"""A job of minutes, where the budget has no room for a search: each package gets one build."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from builder.bench.speedups import FEWEST_ROUNDS
from builder.optimizing.budget import OutOfTime
from builder.optimizing.building import BUILT_TIERS
from builder.optimizing.confirming import confirm_package
from builder.optimizing.findings import Fate, Prospect, Tuning, settling
from builder.optimizing.tuning import Tuner

# Runs of the job. A training is slower than a plain run, and at times by much more than this.
_RACE, _TRAINING = 2 * FEWEST_ROUNDS, 3
# How many builds a search times for one package, from the first trial to the last rounds.
_RACED_IN_A_SEARCH = 14
# A run may take longer than the first one did. A budget that is advised has more room still.
_MARGIN, _ADVISED_MARGIN = 1.05, 1.2
# Of a build, besides compiling.
_SETUP_SECONDS = 5


@dataclass(frozen=True)
class LongJob:
    """Its costs are in seconds."""

    tuner: Tuner
    # The largest share first.
    candidates: Sequence[Prospect]

    @property
    def search_cost(self) -> float:
        races = self.tuner.timer.cost(_RACED_IN_A_SEARCH)
        return sum(races + _builds(each, 12) for each in self.candidates)

    @property
    def budget_advice(self) -> str | None:
        if (needed := self._with_training(self.candidates)) <= self.tuner.budget.left:
            return None
        return (
            f"One run takes {self.tuner.timer.seconds:.0f} s, so the budget may be too small to "
            f"build, train and time each candidate: {self._budget_for(needed)} would do"
        )

    def build_once(self, earlier: dict[str, Tuning]) -> None:
        """For as long as the budget lasts."""
        tuner, budget = replace(self.tuner, checks_each_build=False), self.tuner.budget
        enough = self._budget_for(self._with_training(self.candidates))
        for place, prospect in enumerate(self.candidates):
            name, later = prospect.package.name, self.candidates[place + 1 :]
            end = self._end(1 + sum(each.fate is Fate.KEPT for each in self.candidates))
            with settling(prospect):
                if (reserve := self._least(prospect) + end) > budget.left:
                    raise OutOfTime(f"too little time is left for its rounds. {enough} would do")
                tuner.try_once(prospect, earlier.get(name), reserve)
                with budget.leaving(0):
                    confirm_package(prospect, tuner, self._with_training(later) + end)
                if prospect.fate is Fate.NO_GAIN and prospect.best:
                    more = f"other settings need {self._budget_for(self.search_cost)}"
                    raise OutOfTime(f"{prospect.best.label} gained nothing, and {more}")

    def _runs(self, count: float) -> float:
        return count * _MARGIN * self.tuner.timer.seconds

    def _end(self, kept: int) -> float:
        """One package's rounds give the figure. Several must be timed together."""
        return self._runs(kept if kept < 2 else 1 + _RACE)

    def _least(self, prospect: Prospect) -> float:
        """Every tier is built, each lower one must give the right answer, and one is raced."""
        lower = BUILT_TIERS.index(self.tuner.tier)
        return _builds(prospect, len(BUILT_TIERS)) + self._runs(lower + _RACE)

    def _with_training(self, prospects: Sequence[Prospect]) -> float:
        more = self._runs(_TRAINING + (_RACE + 1 if self.tuner.ceiling.takes_liberty else 0))
        each = (self._least(p) + _builds(p, 4) + more for p in prospects)
        return sum(each) + self._end(len(prospects))

    def _budget_for(self, seconds: float) -> str:
        """The option that leaves that much after the profile."""
        return f"--budget {math.ceil(_ADVISED_MARGIN * (self._runs(1) + seconds) / 60)}m"


def _builds(prospect: Prospect, count: int) -> float:
    return count * (prospect.build_seconds + _SETUP_SECONDS)
