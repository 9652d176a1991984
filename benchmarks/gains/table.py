"""Builds and measures the packages of tierwheel.toml, and prints the table of gains as Markdown.

usage: python benchmarks/gains/table.py DIR
"""

import json
import subprocess
import sys
from pathlib import Path

RECIPE = Path(__file__).parent
TIERWHEEL = [sys.executable, "-m", "tierwheel"]
# Each column is a tier, and what it is compared with.
COLUMNS = [("avx2", "stock"), ("avx2", "baseline"), ("avx512", "avx2")]
ROUNDS = "20"


def main(dist):
    if not any(dist.glob("*.whl")):
        tierwheel("build", RECIPE, "-o", dist)
    measured = tierwheel("bench", dist, "--recipe", RECIPE, "--rounds", ROUNDS, "--json")
    print("| Package | Median of baseline |", *(f"{a} against {b} |" for a, b in COLUMNS))
    print("|---" * (len(COLUMNS) + 2) + "|")
    for results in json.loads(measured):
        print("|", " | ".join(row(results)), "|")


def tierwheel(*arguments):
    answer = subprocess.run([*TIERWHEEL, *arguments], stdout=subprocess.PIPE)
    return sys.exit(answer.returncode) if answer.returncode else answer.stdout


def row(results):
    builds = {build["name"]: build for build in results["builds"]}
    return [
        f"{results['project']} {results['version']}",
        f"{builds['baseline']['timings'][0]['median_seconds'] * 1000:.0f} ms",
        *(gain(builds[tier], against) for tier, against in COLUMNS),
    ]


def gain(build, against):
    for comparison in build["comparisons"]:
        if comparison["against"] == against:
            return "{speedup:.2f} ({low:.2f} to {high:.2f}), {verdict}".format(**comparison)
    return "not measured" if build["not_measured"] else f"no {against} wheel"


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
