"""The one figure of a release: the CPU time that all its wheels together save."""

from collections.abc import Sequence
from statistics import median

import msgspec

from builder.bench.speedups import compare
from builder.dist import LocalFile
from builder.optimizing.timing import Timer
from tierwheel.errors import TierwheelError
from tierwheel.results import CONFIDENCE, STOCK, SpeedVerdict

_OURS = "all the wheels"


class Figure(msgspec.Struct):
    python: str
    # The names of the wheels that were put in.
    wheels: list[str]
    # "load" for a service, and otherwise "run".
    per: str
    rounds: int
    # All of CPU time. `low` and `high` are the ends of the saving's interval.
    stock_seconds: float
    saved_seconds: float
    low: float
    high: float
    speedup: float

    def __str__(self) -> str:
        saved, low, high = (f"{each:.3g}" for each in (self.saved_seconds, self.low, self.high))
        return (
            f"CPU time saved per {self.per} on Python {self.python}: {saved} s of "
            f"{self.stock_seconds:.3g} s ({CONFIDENCE:.0%} interval: {low} to {high} s), "
            f"which is {self.speedup:.2f}x as fast."
        )


def measure_together(wheels: Sequence[LocalFile], timer: Timer, seconds: float) -> Figure:
    """Raises if together they change the answer, or are slower."""
    paths = [wheel.path for wheel in wheels]
    timer.check(paths)
    rounds = timer.race_for_a_figure(paths, _OURS, seconds)
    if (verdict := rounds.compare(_OURS, STOCK)).verdict is SpeedVerdict.SLOWER:
        raise TierwheelError(
            f"it is slower than stock ({verdict.speedup:.2f}x). Run `optimize` again"
        )
    found = compare(rounds.cpu_seconds[_OURS], STOCK, rounds.cpu_seconds[STOCK])
    stock = median(rounds.cpu_seconds[STOCK])
    saved, low, high = (round(stock - stock / s, 4) for s in (found.speedup, found.low, found.high))
    names, per = [path.name for path in paths], "load" if timer.workload.serve else "run"
    python = timer.python.version
    return Figure(
        python, names, per, rounds.count, round(stock, 4), saved, low, high, found.speedup
    )
