"""python -m benchmarks.mainstream [JOB...]: what `optimize` delivers on everyday packages.

Each job is optimized on one seed's data, with no recipe, first with both liberties allowed. If the
winner took one, it is optimized again with the defaults. What is kept is published, plain pip
installs it, and it is timed against stock on another seed's data.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path

from benchmarks.deploying import deploy, environment
from benchmarks.mainstream import jobs
from builder.bench.agreement import difference
from tests.support.programs import TIERWHEEL, run

BOTH = ("--math", "relaxed", "--assume-no-overflow")
ROUNDS = 11


def speedup(name, stock, optimized):
    """The median of paired ratios of the main step's CPU time."""
    ratios = []
    for _ in range(ROUNDS):
        theirs, ours = (
            json.loads(run(p, jobs.__file__, name, 2).stdout) for p in (stock, optimized)
        )
        assert not difference(ours["result"], theirs["result"], 1e-5), (ours, theirs)
        ratios.append(theirs["seconds"] / ours["seconds"])
    return statistics.median(ratios)


def measure(name, folder, stock, options):
    """Prints one line. Returns whether the winner took a liberty."""
    output, started = folder / ("both" if options else "defaults"), time.monotonic()
    command = [*TIERWHEEL, "optimize", "--python", stock, "--command", f"python jobs.py {name} 1"]
    done = subprocess.run(
        [*command, "-o", output, "--json", *options], cwd=folder, stdout=subprocess.PIPE
    )
    minutes, report = (time.monotonic() - started) / 60, json.loads(done.stdout)
    hottest, figure, winners = report["packages"][0], "nothing kept", []
    if kept := [each["name"] for each in report["packages"] if each["outcome"] == "kept"]:
        optimized = deploy(output, jobs.JOBS[name][1], kept)
        figure = "reported {speedup:.2f}x ({low:.2f} to {high:.2f})".format(**report)
        figure += f", timed {speedup(name, stock, optimized):.2f}x"
        winners = tomllib.loads((output / "tierwheel.toml").read_text())["package"]
    outcomes = "; ".join(
        "{name} {share:.0%} {outcome}, {reason}".format(**each)
        for each in report["packages"]
        if each is hottest or each["share"] >= 0.05
    )
    print(f"{name}, {output.name}: {figure}, in {minutes:.1f} min. {outcomes}", flush=True)
    return any(each["math"] != "strict" or each.get("assume-no-overflow") for each in winners)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(jobs.JOBS)} (default: all)")
    parser.add_argument("--keep", type=Path, help="work here, and leave the reports")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or jobs.JOBS:
            (folder := (args.keep or Path(scratch)).absolute() / name).mkdir(parents=True)
            shutil.copy(jobs.__file__, folder)
            stock = environment(folder / ".venv", *jobs.JOBS[name][1])
            if measure(name, folder, stock, BOTH):
                measure(name, folder, stock, ())


main()
