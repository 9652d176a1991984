"""What a job of minutes needs of the budget. It gets one build, and no search among many."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from builder.bench.speedups import FEWEST_ROUNDS
from builder.optimizing.findings import Prospect
from builder.optimizing.timing import Timer
from tierwheel.cpu.probes import host_tier
from tierwheel.tiers import BASELINE, Tier

# Runs of the job. A training is slower than a plain run, and at times by much more than this.
_RACE, _TRAINING = 2 * FEWEST_ROUNDS, 3
# How many builds a search times for one package, from the first trial to the last rounds.
_RACED_IN_A_SEARCH = 14
# A run may take longer than the first one did. A budget that is advised has more room still.
_MARGIN, _ADVISED_MARGIN = 1.05, 1.2
# Of a build, besides compiling.
_SETUP_SECONDS = 5


@dataclass(frozen=True)
class Costs:
    """In seconds."""

    timer: Timer
    tiers: Sequence[Tier]
    may_take_liberty: bool

    def of_runs(self, count: float) -> float:
        return count * _MARGIN * self.timer.seconds

    def of_the_end(self, kept: int) -> float:
        """One package's rounds give the figure. Several must be timed together."""
        return self.of_runs(1 if kept == 1 else 1 + _RACE)

    def at_least(self, prospect: Prospect) -> float:
        """Every tier is built, each lower one must give the right answer, and one is raced."""
        runnable = [tier for tier in self.tiers if host_tier().runs(tier)]
        checked = [tier for tier in runnable[:-1] if tier != BASELINE or not prospect.modules]
        return _of_builds(prospect, len(self.tiers)) + self.of_runs(len(checked) + _RACE)

    def with_training(self, prospects: Sequence[Prospect]) -> float:
        more = self.of_runs(_TRAINING + (_RACE + 1 if self.may_take_liberty else 0))
        each = (self.at_least(p) + _of_builds(p, 4) + more for p in prospects)
        return sum(each) + self.of_the_end(len(prospects))

    def of_a_search(self, prospects: Sequence[Prospect]) -> float:
        return sum(self.timer.cost(_RACED_IN_A_SEARCH) + _of_builds(p, 12) for p in prospects)

    def budget_for(self, seconds: float) -> str:
        """The option that leaves that much after the profile."""
        return f"--budget {math.ceil(_ADVISED_MARGIN * (self.of_runs(1) + seconds) / 60)}m"


def _of_builds(prospect: Prospect, count: int) -> float:
    return count * (prospect.build_seconds + _SETUP_SECONDS)
