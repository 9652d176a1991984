"""How often a long job's 99% interval holds the truth, and how often its verdict is right.

The rounds are run and ended by `optimize`'s own rule, on simulated timings.
usage: python -m benchmarks.intervals [TRIALS]
"""

import math
import random
import sys
from contextlib import redirect_stderr
from io import StringIO
from itertools import count
from types import SimpleNamespace

from builder.optimizing.timing import Timer
from builder.workload import Run
from tierwheel.results import STOCK

# By the run's number, and whether it is of the rebuilt wheel.
NOISES = {
    "2% noise": lambda *_: random.lognormvariate(0, 0.02),
    "10% noise": lambda *_: random.lognormvariate(0, 0.1),
    "2%, and one run in five stalls": lambda *_: (
        random.lognormvariate(0, 0.02) * (random.uniform(1.3, 3) if random.random() < 0.2 else 1)
    ),
    "2%, and 1% slower with each run": lambda n, _: random.lognormvariate(n / 100, 0.02),
    "one build thrice as noisy": lambda _, ours: random.lognormvariate(0, 0.06 if ours else 0.02),
    "two speeds, 20% apart": lambda *_: random.lognormvariate(random.choice([0, 0.18]), 0.01),
}


def figure(noise, gain, seconds):
    numbers = count()

    def time(wheels):
        took = 100 * noise(next(numbers), bool(wheels)) / (gain if wheels else 1)
        return Run(took, b"", whole_seconds=100)

    timer = Timer.__new__(Timer)
    timer.is_long, timer.workload = True, SimpleNamespace(time=time)
    timer.answer = SimpleNamespace(build=STOCK, learn=lambda _: None, difference=lambda _: None)
    with redirect_stderr(StringIO()):
        return timer.race_for_a_figure(["wheel"], "rebuilt", seconds).compare("rebuilt", STOCK)


def main(trials):
    random.seed(0)
    print(f"{'':34}{'rounds':9}{'holds':>7}{'false gain':>12}{'finds 1.3x':>12}")
    for name, noise in NOISES.items():
        for rounds, seconds in {"3": -1, "3 to 25": math.inf}.items():
            same, faster = ([figure(noise, g, seconds) for _ in range(trials)] for g in (1, 1.3))
            holds = sum(each.low <= 1.3 <= each.high for each in faster) / trials
            false, found = (
                sum(c.verdict == "faster" for c in cs) / trials for cs in (same, faster)
            )
            print(f"{name:34}{rounds:9}{holds:7.1%}{false:12.1%}{found:12.1%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000)
