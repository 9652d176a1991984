"""An audit's time and memory, beside the time to unzip: python -m benchmarks.audit.speed"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from unittest.mock import patch

import psutil

from benchmarks.audit.accuracy import download
from tests.support.programs import TIERWHEEL

# requirement: (its tier, the most seconds allowed)
WHEELS = {
    "msgspec==0.23.0": ("baseline", 2),
    "numpy==2.4.6": ("sse4", 10),
    "tensorflow-cpu==2.14.0": ("avx2", 90),
}
MAX_MEBIBYTES = 1024


def measure(*command: object) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and the peak MiB of all its processes together."""
    start, cpu_before, peak = time.perf_counter(), cpu_seconds(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(list(map(str, command)), **quiet) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, cpu_seconds() - cpu_before, peak / 1024**2


@contextlib.contextmanager
def empty_cache() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, TIERWHEEL_CACHE_DIR=folder),
    ):
        yield


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    passed = True
    for requirement, (tier, limit) in WHEELS.items():
        wheel = download(requirement, "linux")
        unzip, _, _ = measure(sys.executable, "-m", "zipfile", "--test", wheel)
        with empty_cache():
            seconds, cpu, memory = measure(*TIERWHEEL, "audit", "--tier", tier, wheel)
            again, _, _ = measure(*TIERWHEEL, "audit", "--tier", tier, wheel)
        print(
            f"{requirement:<24}{seconds:6.1f} s (limit {limit}), {cpu:.1f} s of CPU, "
            f"{memory:.0f} MiB, {seconds / unzip:.0f} times the time to unzip; {again:.1f} s again",
            flush=True,
        )
        passed &= seconds < limit and memory < MAX_MEBIBYTES
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
