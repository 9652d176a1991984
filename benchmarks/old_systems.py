"""What `--glibc` costs: the first fetch, each later build, and the speed of the wheel.

    python benchmarks/old_systems.py [--rounds N]

Builds annoy's avx2 wheel in turns with and without `--glibc 2.28`, and then runs its workload in
turns on the two wheels. Needs conda-forge, and pip's index.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from building import timed

from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.toolchain.fetched import fetch_toolchain

WORKLOAD = Path(__file__).parents[1] / "examples" / "workloads" / "annoy_index.py"
OPTIONS = {"host": [], "glibc": ["--glibc", "2.28"]}


def run_workload(site: Path) -> float:
    command = [sys.executable, WORKLOAD, "1000"]
    output = subprocess.check_output(command, env={"PYTHONPATH": str(site)})
    return json.loads(output)["seconds"]


def report(what: str, seconds: dict[str, list[float]]) -> None:
    ratios = [new / old for old, new in zip(seconds["host"], seconds["glibc"], strict=True)]
    host, glibc = map(statistics.median, seconds.values())
    print(
        f"{what}: {host:.2f} s, with --glibc {glibc:.2f} s. Ratio {statistics.median(ratios):.2f} "
        f"({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} rounds)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    clock, cpu, workload = ({name: [] for name in OPTIONS} for _ in range(3))
    with tempfile.TemporaryDirectory() as name:
        scratch, started = Path(name), time.perf_counter()
        fetch_toolchain(Settings(glibc="2.28"), Target.host(), None, False, scratch / "cache")
        print(f"first fetch: {time.perf_counter() - started:.1f} s")
        subprocess.run(["du", "-sh", *scratch.glob("cache/[ct]*")], check=True)
        build = ["tierwheel", "build", "annoy==1.17.3", "--tier", "avx2", "--no-cache"]
        for _ in range(rounds):
            for way, options in OPTIONS.items():
                times = timed(
                    *build, *options, "--cache-dir", scratch / "cache", "-o", scratch / way
                )
                clock[way].append(times[0])
                cpu[way].append(times[1])
        for way in OPTIONS:
            shutil.unpack_archive(next((scratch / way).glob("*.whl")), scratch / way, "zip")
        for _ in range(5 * rounds):
            for way in OPTIONS:
                workload[way].append(run_workload(scratch / way))
    report("build", clock)
    report("build, CPU time", cpu)
    report("workload", workload)


if __name__ == "__main__":
    main()
