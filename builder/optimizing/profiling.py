"""Runs the workload under a sampler, and says how much CPU time each file's code took."""

import os
import resource
import shutil
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tierwheel.errors import TierwheelError
from tierwheel.processes import ask

# As in sampler.c.
_PERIOD_SECONDS = 0.002
_HEADER, _REGION, _SAMPLE = map(struct.Struct, ("=II", "=QQQ1000s", "=IIQ"))
_REGIONS, _SHUTTING_DOWN = 1024, 2**64 - 1


@dataclass(frozen=True)
class Profile:
    # Of every thread and child process, without Python's start-up, imports and shutdown.
    cpu_seconds: float
    import_seconds: float
    # By file: the seconds that were spent at each offset in it.
    samples: Mapping[str, Mapping[int, float]]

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


def profile(run: Callable[[Mapping[str, str]], object], sampler: Path) -> Profile:
    """`run` runs the workload once, with some more variables."""
    (folder := sampler.with_name("samples")).mkdir()
    (imports := folder.with_suffix(".imports")).touch()
    # The loader splits LD_PRELOAD at spaces and colons, which a temporary folder may hold.
    with sampler.open("rb") as file:
        preload = f"/proc/{os.getpid()}/fd/{file.fileno()} {os.environ.get('LD_PRELOAD', '')}"
        before = _childrens_seconds()
        run({"LD_PRELOAD": preload.strip(), "TIERWHEEL_SAMPLES": str(folder)})
        spent = _childrens_seconds() - before
    samples: dict[str, Counter[int]] = defaultdict(Counter)
    for table in folder.iterdir():
        for path, offset, periods in _read(table):
            samples[path][offset] += periods
    shutil.rmtree(folder)
    ending = sum(found.pop(_SHUTTING_DOWN, 0) for found in samples.values()) * _PERIOD_SECONDS
    seconds = {
        path: {offset: periods * _PERIOD_SECONDS for offset, periods in found.items()}
        for path, found in samples.items()
        if found
    }
    # What a static program or a process's last moment took is in the kernel's count alone.
    sampled = sum(sum(found.values()) for found in seconds.values())
    importing = ending + sum(map(float, imports.read_text().split()))
    return Profile(max(spent - importing, sampled, _PERIOD_SECONDS), importing, seconds)


def _read(table: Path) -> Iterator[tuple[str, int, int]]:
    with table.open("rb") as file:
        regions, samples = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        described = _REGION.iter_unpack(file.read(min(regions, _REGIONS) * _REGION.size))
        paths = [os.fsdecode(path.partition(b"\0")[0]) for *_, path in described]
        file.seek(_HEADER.size + _REGIONS * _REGION.size)
        for region, periods, offset in _SAMPLE.iter_unpack(file.read(samples * _SAMPLE.size)):
            yield paths[region], offset, periods


def _childrens_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
