"""Runs the workload under a sampler, and says how much CPU time each file's code took."""

import os
import shutil
import struct
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from builder.toolchain.servers import is_working
from builder.workload import Run, Workload
from tierwheel.errors import TierwheelError
from tierwheel.processes import ask

# As in sampler.c.
_PERIOD_SECONDS = 0.002
_HEADER, _REGION, _SAMPLE = map(struct.Struct, ("=II", "=QQQ1000s", "=IIQ"))
_REGIONS, _SHUTTING_DOWN = 1024, 2**64 - 1

_GLANCE_SECONDS = 0.05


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
    if (result := ask(command, None)).returncode:
        why = result.stderr[-500:].decode(errors="replace")
        raise TierwheelError(f"{compiler} cannot compile the profiler: {why}")
    return library


def profile(workload: Workload, sampler: Path) -> Profile:
    """Runs it once, as it is installed."""
    (folder := sampler.with_name("samples")).mkdir()
    (imports := folder.with_suffix(".imports")).write_text("")
    samples: dict[str, Counter[int]] = defaultdict(Counter)
    imported: list[float] = []

    def collect() -> None:
        imported.extend(map(float, imports.read_text().split()))
        for table in folder.iterdir():
            for path, offset, periods in _read(table):
                samples[path][offset] += periods

    @contextmanager
    def under_load() -> Iterator[None]:
        imports.write_text("")
        for table in folder.iterdir():
            _forget_samples(table)
        yield
        collect()

    # The loader splits LD_PRELOAD at spaces and colons, which a temporary folder may hold.
    with sampler.open("rb") as file, _glancing() as was_working:
        preload = f"/proc/{os.getpid()}/fd/{file.fileno()} {os.environ.get('LD_PRELOAD', '')}"
        variables = {"LD_PRELOAD": preload.strip(), "TIERWHEEL_SAMPLES": str(folder)}
        run = workload.time((), variables, under_load)
    if not run.is_served:
        collect()
    shutil.rmtree(folder)
    ending = sum(found.pop(_SHUTTING_DOWN, 0) for found in samples.values()) * _PERIOD_SECONDS
    seconds = {
        path: {offset: periods * _PERIOD_SECONDS for offset, periods in found.items()}
        for path, found in samples.items()
        if found
    }
    # What a static program or a process's last moment took is in the kernel's count alone.
    sampled = sum(sum(found.values()) for found in seconds.values())
    importing = ending + sum(imported)
    cpu_seconds = max(run.cpu_seconds - importing, sampled, _PERIOD_SECONDS)
    # A busy machine also gives a command little CPU time, but there it is ready to run.
    waits = run.cpu_seconds < run.seconds / 2 and sum(was_working) < len(was_working) / 2
    return Profile(run, cpu_seconds, importing, seconds, waits and not run.is_served)


@contextmanager
def _glancing() -> Iterator[list[bool]]:
    """Notes, many times a second, whether any process that we started has work to do."""
    found: list[bool] = []
    done = threading.Event()

    def glance() -> None:
        while not done.wait(_GLANCE_SECONDS):
            if started := psutil.Process().children(recursive=True):
                found.append(any(map(is_working, started)))

    threading.Thread(target=glance, daemon=True).start()
    try:
        yield found
    finally:
        done.set()


def _forget_samples(table: Path) -> None:
    with table.open("r+b") as file:
        file.seek(_HEADER.size // 2)
        file.write(bytes(_HEADER.size // 2))


def _read(table: Path) -> Iterator[tuple[str, int, int]]:
    with table.open("rb") as file:
        regions, samples = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        described = _REGION.iter_unpack(file.read(min(regions, _REGIONS) * _REGION.size))
        paths = [os.fsdecode(path.partition(b"\0")[0]) for *_, path in described]
        file.seek(_HEADER.size + _REGIONS * _REGION.size)
        for region, periods, offset in _SAMPLE.iter_unpack(file.read(samples * _SAMPLE.size)):
            yield paths[region], offset, periods
