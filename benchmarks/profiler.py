"""python -m benchmarks.profiler: how right `optimize`'s shares are, and what sampling costs."""

import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from builder.optimizing.profiling import build_sampler, profile
from builder.optimizing.timing import workload_above
from tests.builder.optimizing.conftest import SOURCE
from tests.support.programs import run
from tierwheel.python.finding import find_python

# The milliseconds of CPU time that each library takes.
TRUTH = {"main": 1800, "threads": 1200, "child": 1000}
KNOWN_SHARES = """
import ctypes, subprocess, sys, threading
burn = lambda name: ctypes.CDLL(f"./{name}.so").burn
threads = [threading.Thread(target=burn("threads"), args=[300]) for _ in range(4)]
[thread.start() for thread in threads]
subprocess.run([sys.executable, "-c", "import ctypes; ctypes.CDLL('./child.so').burn(1000)"])
burn("main")(1800)
"""
FIXED_WORK = """
import subprocess, sys, threading
threading.Thread(target=sum, args=[range(10**7)]).start()
subprocess.run([sys.executable, "-c", "sum(range(10**7))"])
sum(range(10**7))
"""
ROUNDS = 40


def cost(workload, sampler):
    return profile(workload, sampler).run.seconds / workload.time(()).seconds


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch).resolve()
    sampler = build_sampler(folder)
    run("cc", "-O2", "-fPIC", "-shared", SOURCE, "-o", folder / "work.so")
    for name in TRUTH:
        shutil.copy(folder / "work.so", folder / f"{name}.so")
    known, fixed = (shlex.join(["python", "-c", code]) for code in (KNOWN_SHARES, FIXED_WORK))
    workload = workload_above(find_python(sys.executable), known, 60, folder, folder=folder)
    found = profile(workload, sampler)
    for name, milliseconds in TRUTH.items():
        truth = milliseconds / 1000 / found.cpu_seconds
        print(f"{name}: {found.share_of(str(folder / f'{name}.so')):.1%}, truly {truth:.1%}")
    ratio = statistics.median(cost(workload.doing(fixed), sampler) for _ in range(ROUNDS))
    print(f"with the sampler, a run takes {ratio:.3f}x as long")
