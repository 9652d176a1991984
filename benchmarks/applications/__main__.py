"""python -m benchmarks.applications [NAME...]: what `optimize` delivers to plain pip.

Each application is optimized on one seed's data. The wheels are published, plain pip installs them
from /simple/, and both environments are timed on another seed's data.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.deploying import deploy, environment
from tests.support.programs import TIERWHEEL, run

HERE = Path(__file__).parent
APPLICATIONS = {
    "mixed": (HERE / "near_duplicates.py", ["bitarray", "xxhash==3.6.0", "msgpack"]),
    "vector": (HERE / "backup.py", ["xxhash==3.6.0", "ujson", "lz4"]),
    "branchy": (HERE / "log_triage.py", ["regex", "mmh3", "msgpack"]),
    "nothing": (HERE / "forecast.py", ["numpy", "lz4"]),
}
ROUNDS = 15


def speedup(script, stock, optimized):
    """The median of paired ratios, on data that no profile has seen."""

    def seconds(python):
        started = time.perf_counter()
        answers.add(run(python, script, 2).stdout)
        return time.perf_counter() - started

    answers = set()
    ratio = statistics.median(seconds(stock) / seconds(optimized) for _ in range(ROUNDS))
    assert len(answers) == 1, answers
    return ratio


def measure(name, folder, args):
    script, requirements = APPLICATIONS[name]
    shutil.copy(script, folder / "app.py")
    stock = environment(folder / ".venv", *requirements)
    command = [
        *TIERWHEEL,
        "optimize",
        "--python",
        ".venv",
        "--command",
        "python app.py 1",
        "--json",
    ]
    for _ in range(args.runs):
        started = time.monotonic()
        report = json.loads(
            subprocess.check_output([*command, "--budget", args.budget], cwd=folder)
        )
        minutes = (time.monotonic() - started) / 60
        outcomes = (f"{p['name']} {p['share']:.0%} {p['outcome']}" for p in report["packages"])
        figure = "{speedup:.2f}x ({low:.2f} to {high:.2f})".format(**report)
        print(f"{name}: reported {figure} in {minutes:.1f} min; {', '.join(outcomes)}", flush=True)
    if kept := [p["name"] for p in report["packages"] if p["outcome"] == "kept"]:
        optimized = deploy(folder / "optimized", requirements, kept)
        print(f"{name}: timed {speedup(folder / 'app.py', stock, optimized):.2f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(APPLICATIONS)} (default: all)")
    parser.add_argument("--budget", default="30m")
    parser.add_argument("--runs", type=int, default=1, help="how often to optimize each")
    parser.add_argument("--keep", type=Path, help="work here, and leave the reports")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.names or APPLICATIONS:
            (folder := (args.keep or Path(scratch)) / name).mkdir(parents=True)
            measure(name, folder, args)


main()
