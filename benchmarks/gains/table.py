"""Builds and measures the packages of tierwheel.toml, and prints the table of gains as Markdown.

usage: python benchmarks/gains/table.py DIR
"""

import json
import subprocess
import sys
from pathlib import Path

RECIPE = Path(__file__).parent
TIERWHEEL = [sys.executable, "-m", "tierwheel"]
TIER = "avx2"
ROUNDS = "20"


def main(dist):
    if not any(dist.glob("*.whl")):
        tierwheel("build", RECIPE, "-o", dist)
    measured = tierwheel("bench", dist, "--recipe", RECIPE, "--rounds", ROUNDS, "--json")
    print(f"| Package | Median of {TIER} | Against baseline | Against stock |")
    print("|---|---|---|---|")
    for results in json.loads(measured):
        print("|", " | ".join(row(results)), "|")


def tierwheel(*arguments):
    answer = subprocess.run([*TIERWHEEL, *arguments], stdout=subprocess.PIPE)
    return sys.exit(answer.returncode) if answer.returncode else answer.stdout


def row(results):
    build = next(build for build in results["builds"] if build["name"] == TIER)
    if build["not_measured"]:
        sys.exit(f"{TIER} was not measured: {build['not_measured']}")
    gains = {
        each["against"]: "{speedup:.2f} ({low:.2f} to {high:.2f}), {verdict}".format(**each)
        for each in build["comparisons"]
    }
    return [
        f"{results['project']} {results['version']}",
        f"{build['timings'][0]['median_seconds'] * 1000:.0f} ms",
        gains["baseline"],
        gains.get("stock", "no stock wheel"),
    ]


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
