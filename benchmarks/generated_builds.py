"""Whether every accepted wheel runs on its tier's weakest CPU, and every honest one is accepted.

Each build is a seeded mix of flags, the places that set them, languages and kinds of dispatch.
usage: python -m benchmarks.generated_builds [COUNT [FIRST_SEED]]
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.builder.building.generated import generate, outcome_of
from tests.support.downloads import wheelhouse


def main(count=200, first=0):
    env = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheelhouse("setuptools")}
    totals = Counter()
    for seed in range(first, first + count):
        case = generate(seed)
        with tempfile.TemporaryDirectory() as folder:
            outcome = outcome_of(case, Path(folder), env)
        print(f"{seed:>4}  {case}: {outcome}", flush=True)
        kind = "must build" if case.must_build else "may be refused"
        kind = "looks like dispatch" if case.looks_like_dispatch and not case.must_build else kind
        totals[kind, outcome.partition(":")[0]] += 1
    for (kind, outcome), number in sorted(totals.items()):
        print(f"{kind:<20} {outcome:<16} {number:>4}")
    return int(any(outcome not in ("runs", "refused") for _, outcome in totals))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
