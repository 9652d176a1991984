"""From paired timings to a speed-up, its interval and a verdict.

A round's two timings share whatever else the machine was doing, so their ratio is the sample.
The estimate is Hodges and Lehmann's, and the interval is that of Wilcoxon's signed-rank test:
neither assumes a distribution, and a few disturbed rounds barely move them.
"""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import NormalDist, median

from tierwheel.results import CONFIDENCE, Comparison, SpeedVerdict

# Fewer rounds cannot give an interval of that confidence.
MIN_ROUNDS = 10
# Where a library lands in memory is worth a percent or two, however often it is measured.
SMALLEST_DIFFERENCE = 1.03
_NARROW = 1.05


def compare(seconds: Sequence[float], against: str, other_seconds: Sequence[float]) -> Comparison:
    """The timings are in the order of their rounds."""
    ratios = [math.log(other / own) for own, other in zip(seconds, other_seconds, strict=True)]
    averages = sorted((a + b) / 2 for a, b in combinations_with_replacement(ratios, 2))
    cut = critical_rank_sum(len(ratios))
    speedup, low, high = map(math.exp, (median(averages), averages[cut], averages[-1 - cut]))
    verdict = SpeedVerdict.UNCLEAR
    if low > 1 and speedup >= SMALLEST_DIFFERENCE:
        verdict = SpeedVerdict.FASTER
    elif high < 1 and speedup <= 1 / SMALLEST_DIFFERENCE:
        verdict = SpeedVerdict.SLOWER
    speedup, low, high = (float(f"{figure:.4g}") for figure in (speedup, low, high))
    return Comparison(against, speedup, low, high, verdict)


def critical_rank_sum(rounds: int) -> int:
    """By the normal approximation, which errs towards a wider interval this far in the tail."""
    mean = rounds * (rounds + 1) / 4
    deviation = math.sqrt(mean * (2 * rounds + 1) / 6)
    return math.floor(mean - NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * deviation)


def is_precise(comparison: Comparison) -> bool:
    """Whether more rounds would tell little. Stopping on the verdict would favour false ones."""
    half_width = math.log(comparison.high / comparison.low) / 2
    return half_width <= max(math.log(_NARROW), abs(math.log(comparison.speedup)) / 4)
