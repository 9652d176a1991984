"""From paired timings to a speed-up, its interval and a verdict.

A round's two timings share whatever else the machine was doing, so their ratio is the sample.
The estimate is Hodges and Lehmann's, and the interval is that of Wilcoxon's signed-rank test:
neither assumes a distribution, and a few disturbed rounds barely move them.

That interval needs more rounds than a long job has time for. With fewer, it is Student's, for the
means of the two builds' logarithms. Left unpaired, they give twice the degrees of freedom, and a
machine that drifts makes the interval wider, never too narrow.
"""

import math
from collections.abc import Sequence
from itertools import combinations_with_replacement
from statistics import NormalDist, fmean, median, variance

from tierwheel.results import CONFIDENCE, Comparison, SpeedVerdict

# For Wilcoxon's interval, and for Student's.
MIN_ROUNDS, FEWEST_ROUNDS = 10, 3
# By rounds: the 99.5% point of Student's t, with 2 * rounds - 2 degrees of freedom.
_STUDENT = {3: 4.605, 4: 3.708, 5: 3.356, 6: 3.170, 7: 3.055, 8: 2.977, 9: 2.921}
# Where a library lands in memory is worth a percent or two, however often it is measured.
SMALLEST_DIFFERENCE = 1.03
_NARROW = 1.05


def compare(seconds: Sequence[float], against: str, other_seconds: Sequence[float]) -> Comparison:
    """The timings are in the order of their rounds."""
    method = _by_ranks if len(seconds) >= MIN_ROUNDS else _by_means
    own, other = ([math.log(each) for each in timings] for timings in (seconds, other_seconds))
    speedup, low, high = map(math.exp, method(own, other))
    verdict = SpeedVerdict.UNCLEAR
    if low > 1 and speedup >= SMALLEST_DIFFERENCE:
        verdict = SpeedVerdict.FASTER
    elif high < 1 and speedup <= 1 / SMALLEST_DIFFERENCE:
        verdict = SpeedVerdict.SLOWER
    speedup, low, high = (float(f"{figure:.4g}") for figure in (speedup, low, high))
    return Comparison(against, speedup, low, high, verdict)


def _by_ranks(own: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    ratios = [theirs - ours for ours, theirs in zip(own, other, strict=True)]
    averages = sorted((a + b) / 2 for a, b in combinations_with_replacement(ratios, 2))
    cut = critical_rank_sum(len(ratios))
    return median(averages), averages[cut], averages[-1 - cut]


def _by_means(own: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    ratio = fmean(other) - fmean(own)
    reach = _STUDENT[len(own)] * math.sqrt((variance(own) + variance(other)) / len(own))
    return ratio, ratio - reach, ratio + reach


def critical_rank_sum(rounds: int) -> int:
    """By the normal approximation, which errs towards a wider interval this far in the tail."""
    mean = rounds * (rounds + 1) / 4
    deviation = math.sqrt(mean * (2 * rounds + 1) / 6)
    return math.floor(mean - NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * deviation)


def is_precise(comparison: Comparison) -> bool:
    """Whether more rounds would tell little. Stopping on the verdict would favour false ones."""
    half_width = math.log(comparison.high / comparison.low) / 2
    return half_width <= max(math.log(_NARROW), abs(math.log(comparison.speedup)) / 4)
