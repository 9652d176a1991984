"""The multi wheel beside the wheel of this host's tier: speed, time to import, and size.

    python benchmarks/multi_wheel.py [--dist DIR] [--rounds N]

Builds annoy and xxhash, unless DIR has their wheels, and runs the two wheels of each in turns.
Times are of the CPU, which a busy machine disturbs less. Needs pip's index.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tierwheel.cpu.probes import host_tier
from tierwheel.wheels.name import tier_build_tag

ROOT = Path(__file__).parents[1]
WORKLOADS = {
    "annoy==1.17.3": [ROOT / "examples/workloads/annoy_index.py", "500"],
    "xxhash==3.6.0": [ROOT / "benchmarks/gains/workloads.py", "xxh3"],
}
RUN = """import runpy, sys, time
time.perf_counter = time.process_time
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""
IMPORT = """import json, sys, time
started = time.process_time()
__import__(sys.argv[1])
print(json.dumps({"seconds": time.process_time() - started}))"""


def in_turns(folders: list[Path], rounds: int, *arguments: object) -> list[list[float]]:
    """Each round's seconds, by folder. Which one goes first alternates."""
    command, times = [sys.executable, "-c", *map(str, arguments)], []
    for number in range(rounds):
        turns = folders[:: (-1) ** number]
        printed = {each: subprocess.check_output(command, cwd=each) for each in turns}
        times.append([json.loads(printed[each])["seconds"] for each in folders])
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dist", type=Path)
    parser.add_argument("--rounds", type=int, default=60)
    args, tier = parser.parse_args(), host_tier()
    with tempfile.TemporaryDirectory() as scratch:
        dist = args.dist or Path(scratch)
        for requirement, workload in WORKLOADS.items():
            name = requirement.partition("=")[0]
            if not any(dist.rglob(f"{name}-*-1multi-*")):
                options = ["--multi", "--tier", "baseline", "--tier", tier.name, "-o", dist]
                build = [sys.executable, "-m", "tierwheel", "build", requirement, *options]
                subprocess.run(build, check=True)
            wheels = [next(dist.rglob(f"{name}-*-{t}-*")) for t in (tier_build_tag(tier), "1multi")]
            folders = [Path(scratch, wheel.stem) for wheel in wheels]
            for wheel, folder in zip(wheels, folders, strict=True):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(folder)
            ratios = [b / a for a, b in in_turns(folders, args.rounds, RUN, *workload)]
            added = [b - a for a, b in in_turns(folders, args.rounds, IMPORT, name)]
            low, middle, high = statistics.quantiles(ratios)
            own, multi = (wheel.stat().st_size / 1e3 for wheel in wheels)
            print(
                f"{name}: {middle:.3f} of {tier}'s time (quartiles {low:.3f} and {high:.3f}), "
                f"{statistics.median(added) * 1e3:+.2f} ms to import, "
                f"{multi:,.0f} kB against {own:,.0f} kB"
            )


if __name__ == "__main__":
    main()
