"""Results as a file beside the wheels, which `bench` writes and `publish` reads."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from builder.artifacts.repack import appearing_whole
from tierwheel.errors import TierwheelError
from tierwheel.results import MAX_RESULTS_BYTES, Results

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
    with appearing_whole(path := folder / (name + SUFFIX)) as draft:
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
