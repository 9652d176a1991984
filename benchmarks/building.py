"""What `tierwheel build` costs, and whether it repeats itself.

    python benchmarks/building.py [REQUIREMENT] [--rounds N]

Builds one tier of a real package in turns with a plain `python -m build --wheel`. Each round
has a new cache and a new source folder. Needs pip's index, for the build requirements.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from packaging.requirements import Requirement

from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.locations import Download
from tierwheel.files import sha256_of


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds on the clock, and seconds of CPU, which a busy machine disturbs less."""
    cpu_before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    result = subprocess.run([sys.executable, "-m", *map(str, arguments)], capture_output=True)
    if result.returncode:
        sys.exit((result.stdout + result.stderr).decode())
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
    return time.perf_counter() - started, cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("requirement", nargs="?", default="annoy==1.17.3")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    times: dict[str, list[tuple[float, float]]] = {"plain": [], "one tier": [], "cached": []}
    digests = set()
    with tempfile.TemporaryDirectory() as scratch:
        source = fetch(Download(Requirement(args.requirement)), Path(scratch) / "sources")
        for number in range(args.rounds):
            folder = Path(scratch) / f"round {number}"
            plain = source.tree.copy_to(folder / "plain").root
            tiered = source.tree.copy_to(folder / "tiered").root
            (tiered / "tierwheel.toml").write_text('tiers = ["avx2"]')
            build = [
                "tierwheel",
                "build",
                tiered,
                "-o",
                folder / "dist",
                "--cache-dir",
                folder / "c",
            ]
            times["plain"].append(timed("build", "--wheel", plain))
            times["one tier"].append(timed(*build))
            times["cached"].append(timed(*build))
            digests |= set(map(sha256_of, (folder / "dist").iterdir()))
    medians = {
        name: list(map(statistics.median, zip(*runs, strict=True))) for name, runs in times.items()
    }
    print(f"{args.requirement}, median of {args.rounds}")
    for name, (clock, cpu) in medians.items():
        ratios = (
            f"{clock / medians['plain'][0]:.2f} of plain; by CPU {cpu / medians['plain'][1]:.2f}"
        )
        print(f"{name:<9} {clock:6.2f} s, {cpu:6.2f} s of CPU  ({ratios})")
    print(f"{args.rounds} folders gave {len(digests)} distinct wheel(s)")


if __name__ == "__main__":
    main()
