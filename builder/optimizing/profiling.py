"""Runs the workload under a sampler, and says how much CPU time each file's code took."""

import os
import shutil
import struct
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import psutil

from builder.toolchain.processes import Runner
from builder.toolchain.servers import is_working
from builder.workload import Run, Workload
from tierwheel.console import warn
from tierwheel.errors import TierwheelError

# As in sampler.c.
_PERIOD_SECONDS = 0.002
_HEADER, _REGION, _SAMPLE = map(struct.Struct, ("=II", "=QQQ1000s", "=IIQ"))
_REGIONS, _LEFT_OUT = 1024, 2**64 - 1

_GLANCE_SECONDS = 0.05
# A command that is idle for this many glances is told of --serve.
_IDLE_GLANCES = 100
_IDLE = "the command is idle. If it is a server, give it as --serve, and its load as --command"


@dataclass(frozen=True)
class Profile:
    run: Run
    # Of every thread and child process, without Python's start-up, imports and shutdown.
    cpu_seconds: float
    import_seconds: float
    # By file: the seconds that were spent at each offset in it.
    samples: Mapping[str, Mapping[int, float]]
    is_mostly_waiting: bool

    def share_of(self, file: str) -> float:
        return sum(self.samples.get(file, {}).values()) / self.cpu_seconds


def build_sampler(scratch: Path) -> Path:
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise TierwheelError(
            "profiling needs a C compiler. Install one (on Debian: apt install g++)"
        )
    source, library = Path(__file__).with_name("sampler.c"), scratch / "sampler.so"
    command = [compiler, "-O2", "-shared", "-fPIC", str(source), f"-o{library}", "-ldl", "-pthread"]
    Runner(scratch / "sampler.log").run("compiling the profiler", command, os.environ)
    return library


def profile(workload: Workload, sampler: Path, runs: int = 1) -> Profile:
    """The mean of that many runs, as it is installed."""
    found = [_profile_once(workload, sampler) for _ in range(runs)]
    samples = defaultdict[str, dict[int, float]](lambda: defaultdict(float))
    for path, seconds_at in (item for each in found for item in each.samples.items()):
        for offset, seconds in seconds_at.items():
            samples[path][offset] += seconds / runs
    return replace(found[-1], samples=samples, cpu_seconds=fmean(f.cpu_seconds for f in found))


def _profile_once(workload: Workload, sampler: Path) -> Profile:
    (folder := sampler.with_name("samples")).mkdir()
    folder.with_suffix(".imports").write_text("")
    periods: Counter[tuple[str, int]] = Counter()

    @contextmanager
    def under_load() -> Iterator[None]:
        periods.subtract(_periods_in(folder))
        yield
        periods.update(_periods_in(folder))

    # The loader splits LD_PRELOAD at spaces and colons, which a temporary folder may hold.
    with sampler.open("rb") as file, _glancing(workload) as was_working:
        preload = f"/proc/{os.getpid()}/fd/{file.fileno()} {os.environ.get('LD_PRELOAD', '')}"
        variables = {"LD_PRELOAD": preload.strip(), "TIERWHEEL_SAMPLES": str(folder)}
        run = workload.time((), variables, under_load)
    if not run.is_served:
        periods = _periods_in(folder)
    shutil.rmtree(folder)
    importing, seconds = 0.0, defaultdict[str, dict[int, float]](dict)
    for (path, offset), count in (+periods).items():
        if offset == _LEFT_OUT:
            importing += count * _PERIOD_SECONDS
        else:
            seconds[path][offset] = count * _PERIOD_SECONDS
    # What a static program or a process's last moment took is in the kernel's count alone.
    sampled = sum(sum(found.values()) for found in seconds.values())
    cpu_seconds = max(run.cpu_seconds - importing, sampled, _PERIOD_SECONDS)
    # A busy machine also gives a command little CPU time, but there it is ready to run.
    waits = run.cpu_seconds < run.seconds / 2 and sum(was_working) < len(was_working) / 2
    return Profile(run, cpu_seconds, importing, seconds, waits and not run.is_served)


@contextmanager
def _glancing(workload: Workload) -> Iterator[list[bool]]:
    """Notes, many times a second, whether any process that we started has work to do."""
    found: list[bool] = []
    done = threading.Event()

    def glance() -> None:
        may_tell = not workload.serve
        while not done.wait(_GLANCE_SECONDS):
            if started := psutil.Process().children(recursive=True):
                found.append(any(map(is_working, started)))
            if may_tell and found[-_IDLE_GLANCES:].count(False) > 0.9 * _IDLE_GLANCES:
                warn(_IDLE)
                may_tell = False

    threading.Thread(target=glance, daemon=True).start()
    try:
        yield found
    finally:
        done.set()


def _periods_in(folder: Path) -> Counter[tuple[str, int]]:
    """So far, by file and offset. Start-up, imports and shutdown have the offset _LEFT_OUT."""
    importing = sum(map(float, folder.with_suffix(".imports").read_text().split()))
    found = Counter({("", _LEFT_OUT): round(importing / _PERIOD_SECONDS)})
    for table in folder.iterdir():
        with table.open("rb") as file:
            regions, samples = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            described = _REGION.iter_unpack(file.read(min(regions, _REGIONS) * _REGION.size))
            paths = [os.fsdecode(path.partition(b"\0")[0]) for *_, path in described]
            file.seek(_HEADER.size + _REGIONS * _REGION.size)
            for region, periods, offset in _SAMPLE.iter_unpack(file.read(samples * _SAMPLE.size)):
                found[paths[region], offset] += periods
    return found
