"""The whole path on a real package: build annoy per tier, measure, combine, publish, install."""

import argparse
import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

REQUIREMENT = "annoy==1.17.3"
WORKLOADS = Path(__file__).parent / "workloads"
BENCH = ["--command", "python annoy_index.py 1000", "--rounds", "10", "--no-stock", "--json"]
TIERWHEEL = [sys.executable, "-m", "tierwheel"]
READ_MARKER = (
    "from importlib.metadata import *; print(distribution('annoy').read_text('tierwheel.json'))"
)
READ_LOADED = (
    "import annoy; print(*{l.split()[-1] for l in open('/proc/self/maps') if 'annoy.tiers/' in l})"
)
HAS_MULTI_WHEELS = (platform.libc_ver()[0], platform.machine()) == ("glibc", "x86_64")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--serve", action="store_true", help="leave the index up until Ctrl-C")
    parser.add_argument("--port", type=int, default=0, help="the index's (default: a free one)")
    args = parser.parse_args()
    # The demo is about this CPU and its own index, whatever the user has configured.
    for name in [name for name in os.environ if name.startswith("TIERWHEEL_")]:
        del os.environ[name]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tierwheel-demo-") as scratch:
        folder = Path(scratch)
        os.environ["TIERWHEEL_CONFIG"] = str(folder / "config.toml")
        with running_index(folder / "store", args.port) as server:
            build_and_install(folder)
            if args.serve:
                page = f"{os.environ['TIERWHEEL_INDEX']}project/annoy/"
                print(f"\nThe index is up until you press Ctrl-C: {page}", flush=True)
                with suppress(KeyboardInterrupt):
                    server.wait()


def build_and_install(folder: Path) -> None:
    dist, jobs = folder / "dist", min(os.cpu_count() or 1, 3)
    tierwheel("build", REQUIREMENT, "-o", dist, "--jobs", jobs)
    [results] = json.loads(tierwheel("bench", dist, *BENCH, cwd=WORKLOADS))
    multi = tierwheel("combine", dist) if HAS_MULTI_WHEELS else None
    print(tierwheel("publish", dist), file=sys.stderr)
    python = make_environment(folder / "installed")
    print(tierwheel("install", "--python", python, REQUIREMENT), file=sys.stderr)
    installed = json.loads(output_of(python, "-c", READ_MARKER))["tier"]
    print_summary({build["name"]: build for build in results["builds"]}, installed)
    if multi:
        install_with_plain_pip(make_environment(folder / "plain"), Path(multi))


def install_with_plain_pip(python: Path, multi: Path) -> None:
    arguments = ["install", "--index-url", f"{os.environ['TIERWHEEL_INDEX']}simple/", REQUIREMENT]
    print("\n$ pip", shlex.join(arguments), file=sys.stderr)
    output_of(sys.executable, "-m", "pip", "--isolated", "--python", python, *arguments)
    loaded = output_of(python, "-c", READ_LOADED).partition("site-packages/")[2]
    print(f"\nPlain pip got {multi.name}, which runs on any CPU.\nHere it loads {loaded}")


@contextmanager
def running_index(store: Path, port: int) -> Iterator[subprocess.Popen[str]]:
    """It listens on this machine alone, and needs no token for reading."""
    token = tierwheel("token", "create", "demo", "--scope", "publish", "--store", store)
    arguments = ["serve", "--store", str(store), "--port", str(port), "--anonymous-read"]
    announce(*arguments)
    command = [*TIERWHEEL, *arguments]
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
            yield server
        finally:
            server.terminate()


def print_summary(builds: dict[str, Any], installed: str) -> None:
    width = max(len(build["filename"]) for build in builds.values())
    print(f"\n{'TIER':<9} {'WHEEL':<{width}}  INDEX BUILD")
    for tier, build in builds.items():
        timings, arrow = build["timings"], "  <- this host" * (tier == installed)
        timing = f"{timings[0]['median_seconds']:.2f} s" if timings else "not measured"
        print(f"{tier:<9} {build['filename']:<{width}}  {timing}{arrow}")
    if len(builds) == 1:
        print("\nThis architecture has the baseline tier alone, so there is nothing to compare.")
    elif installed == "baseline":
        print("\nThis host got the baseline wheel: no higher tier that it can run was published.")
    else:
        gain = builds[installed]["comparisons"][0]
        print(
            f"\nThis host got the {installed} wheel: {gain['speedup']:.1f} times as fast as "
            f"baseline (99% interval: {gain['low']:.1f} to {gain['high']:.1f})."
        )


def make_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


def tierwheel(*arguments: object, cwd: Path | None = None) -> str:
    announce(*arguments)
    return output_of(*TIERWHEEL, *arguments, cwd=cwd)


def announce(*arguments: object) -> None:
    print("\n$ tierwheel", shlex.join(map(str, arguments)), file=sys.stderr)


def output_of(*command: object, cwd: Path | None = None) -> str:
    """A command that fails has said why, so the demo just ends with its exit code."""
    result = subprocess.run(list(map(str, command)), cwd=cwd, stdout=subprocess.PIPE, text=True)
    if result.returncode:
        sys.exit(result.returncode)
    return result.stdout.strip()


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
