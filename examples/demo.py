"""The whole path on a real package: build annoy per tier, publish, install, and measure."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REQUIREMENT = "annoy==1.17.3"
WORKLOAD = Path(__file__).parent / "workloads" / "annoy_index.py"
TIERWHEEL = [sys.executable, "-m", "tierwheel"]
ROUNDS = 5
READ_MARKER = (
    "from importlib.metadata import *; print(distribution('annoy').read_text('tierwheel.json'))"
)


def main() -> None:
    # The demo is about this CPU and its own index, whatever the user has configured.
    for name in [name for name in os.environ if name.startswith("TIERWHEEL_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="tierwheel-demo-") as scratch:
        folder = Path(scratch)
        os.environ["TIERWHEEL_CONFIG"] = str(folder / "config.toml")
        dist, jobs = folder / "dist", min(os.cpu_count() or 1, 3)
        built = json.loads(tierwheel("build", REQUIREMENT, "-o", dist, "--jobs", jobs, "--json"))
        wheels = {job["tier"]: Path(job["wheel"]) for job in built}
        with running_index(folder / "store"):
            print(tierwheel("publish", dist), file=sys.stderr)
            installed = make_environment(folder / "installed")
            print(tierwheel("install", "--python", installed, REQUIREMENT), file=sys.stderr)
        tier = json.loads(output_of(installed, "-c", READ_MARKER))["tier"]
        pythons = {tier: installed}
        if tier != "baseline":
            pythons["baseline"] = make_environment(folder / "baseline")
            pip = [sys.executable, "-m", "pip", "--python", pythons["baseline"]]
            output_of(*pip, "install", "--no-index", wheels["baseline"])
        print_summary(wheels, tier, measure(pythons))


@contextmanager
def running_index(store: Path) -> Iterator[None]:
    token = tierwheel("token", "create", "demo", "--scope", "publish", "--store", store)
    announce("serve", "--store", store, "--port", 0)
    command = [*TIERWHEEL, "serve", "--store", str(store), "--port", "0"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            assert server.stdout
            if not (url := server.stdout.readline().strip()):
                log.seek(0)
                sys.exit(log.read())
            os.environ |= {"TIERWHEEL_INDEX": url, "TIERWHEEL_TOKEN": token}
            yield
        finally:
            server.terminate()


def measure(pythons: dict[str, Path]) -> dict[str, float]:
    """The tiers take turns, so that a busy moment slows them alike."""
    print(f"\nTiming an index build, {ROUNDS} times each", file=sys.stderr)
    seconds: dict[str, list[float]] = {tier: [] for tier in pythons}
    for _ in range(ROUNDS):
        for tier, python in pythons.items():
            seconds[tier].append(json.loads(output_of(python, WORKLOAD))["seconds"])
    return {tier: statistics.median(times) for tier, times in seconds.items()}


def print_summary(wheels: dict[str, Path], installed: str, seconds: dict[str, float]) -> None:
    width = max(len(wheel.name) for wheel in wheels.values())
    print(f"\n{'TIER':<9} {'WHEEL':<{width}}  INDEX BUILD")
    for tier, wheel in wheels.items():
        timing = f"{seconds[tier]:.2f} s" if tier in seconds else "-"
        print(f"{tier:<9} {wheel.name:<{width}}  {timing}{'  <- this host' * (tier == installed)}")
    if len(wheels) == 1:
        print("\nThis architecture has the baseline tier alone, so there is nothing to compare.")
    elif installed == "baseline":
        print("\nThis CPU lacks AVX2, so it got the baseline wheel.")
    else:
        speed_up = seconds["baseline"] / seconds[installed]
        print(f"\nThis host got the {installed} wheel: {speed_up:.1f} times as fast as baseline.")


def make_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def tierwheel(*arguments: object) -> str:
    announce(*arguments)
    return output_of(*TIERWHEEL, *arguments)


def announce(*arguments: object) -> None:
    print("\n$ tierwheel", *arguments, file=sys.stderr)


def output_of(*command: object) -> str:
    """A command that fails has said why, so the demo just ends with its exit code."""
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout.strip()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
