"""Results as a file beside the wheels, which `bench` writes and `publish` reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.dist import LocalFile, collect
from tierwheel.errors import TierwheelError
from tierwheel.files import atomic_write
from tierwheel.results import MAX_RESULTS_BYTES, Results
from tierwheel.wheels.name import SUFFIXES

SUFFIX = ".bench.json"
# The index's limit is on compact JSON, and a file is indented.
_MAX_FILE_BYTES = 4 * MAX_RESULTS_BYTES


@dataclass(frozen=True)
class SavedResults:
    path: Path
    results: Results


def save(results: Results, folder: Path) -> Path:
    """A run replaces the last one of its release, Python and CPU."""
    cpu = "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\(\w+\)", "", results.cpu.lower())))[:60]
    name = f"{results.project}-{results.version}-py{results.python}-{cpu}-{results.cpu_tier}"
    with atomic_write(path := folder / (name + SUFFIX)) as draft:
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(results)) + b"\n")
    return path


def load(path: Path) -> SavedResults:
    way_out = "Run `tierwheel bench` again, or remove the file"
    too_large = TierwheelError(
        f"{path} is above the limit of {MAX_RESULTS_BYTES:,} bytes. {way_out}"
    )
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise too_large
    try:
        results = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Results)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TierwheelError(
            f"{path} holds no results of this Tierwheel, as JSON in UTF-8 ({error}). {way_out}"
        ) from error
    if len(msgspec.json.encode(results)) > MAX_RESULTS_BYTES:
        raise too_large
    return SavedResults(path, results)


def gather(paths: Sequence[Path]) -> tuple[list[LocalFile], list[SavedResults]]:
    """Results beside a wheel count too, so that `dist/*.whl` means the same as `dist`."""
    files = collect(path for path in paths if not _holds_results_alone(path))
    named = {found.resolve(): load(found) for path in paths for found in _results_at(path)}
    folders = sorted({file.path.parent for file in files})
    beside = {found.resolve(): found for folder in folders for found in _results_at(folder)}
    filenames = {file.path.name for file in files}
    relevant = [
        saved
        for saved in (load(found) for key, found in beside.items() if key not in named)
        if any(build.filename in filenames for build in saved.results.tiers)
    ]
    return files, [*named.values(), *relevant]


def _results_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob(f"[!.]*{SUFFIX}"))
    return [path] if path.suffix.lower() == ".json" and path.is_file() else []


def _holds_results_alone(path: Path) -> bool:
    distributions = (path.glob(f"[!.]*{suffix}") for suffix in SUFFIXES)
    return bool(_results_at(path)) and not any(map(any, distributions))
