"""How often `tierwheel bench` is right about a wheel with the same code, and one 20% slower.

Each trial is one whole `tierwheel bench`, with its defaults, on three small wheels that spin.
usage: python -m benchmarks.verdicts [TRIALS]
"""

import json
import sys
import tempfile
from collections import Counter

from tests.support.programs import tierwheel
from tests.support.wheels import make_wheel

WORK = """
import time
started = time.perf_counter()
for _ in range({steps}):
    pass
print('{{"seconds": %r}}' % (time.perf_counter() - started))
"""
# Build: (steps, the right verdict against stock). Any CPU runs the first two, and sse4 the last.
BUILDS = {
    None: (500_000, None),
    "baseline": (500_000, "no clear difference"),
    "sse4": (600_000, "slower"),
}


def main(trials):
    right = Counter()
    with tempfile.TemporaryDirectory() as dist:
        for tier, (steps, _) in BUILDS.items():
            make_wheel(dist, tier=tier, files={"demo/work.py": WORK.format(steps=steps)})
        for trial in range(1, trials + 1):
            answer = tierwheel("bench", dist, "--command", "python -c 'import demo.work'", "--json")
            [results] = json.loads(answer.stdout)
            print(f"{trial:>3}: {results['rounds']:>3} rounds", end="")
            for build in results["builds"][1:]:
                found = build["comparisons"][0]
                right[build["name"]] += found["verdict"] == BUILDS[build["name"]][1]
                print(
                    "   {speedup:.2f} ({low:.2f} to {high:.2f}) {verdict}".format(**found), end=""
                )
            print(flush=True)
    print(f"same code:  'no clear difference' in {right['baseline']} of {trials}")
    print(f"20% slower: 'slower' in {right['sse4']} of {trials}")
    return 0 if min(right.values()) >= 0.95 * trials else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
