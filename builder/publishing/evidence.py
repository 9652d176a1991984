"""Finds the results of `tierwheel bench` among what is published, and binds them to its bytes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from builder.artifacts.files import LocalFile, collect
from builder.artifacts.results import SUFFIX, SavedResults, load
from tierwheel.errors import TierwheelError
from tierwheel.wheels.name import SUFFIXES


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


def check_bound(saved: SavedResults, sha256_by_filename: Mapping[str, str]) -> None:
    """The hashes are those of the files at hand and on the index."""
    if changed := saved.results.other_bytes(sha256_by_filename):
        raise TierwheelError(
            f"{saved.path} holds results for other bytes than {changed[0]}. "
            "Run `tierwheel bench` on that wheel, or remove the file"
        )
    if not any(build.filename in sha256_by_filename for build in saved.results.tiers):
        raise TierwheelError(
            f"{saved.path} holds results for wheels that are neither here nor on the index. "
            "Publish the wheels with it, or remove the file"
        )


def _results_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(path.glob(f"[!.]*{SUFFIX}"))
    return [path] if path.suffix.lower() == ".json" and path.is_file() else []


def _holds_results_alone(path: Path) -> bool:
    distributions = (path.glob(f"[!.]*{suffix}") for suffix in SUFFIXES)
    return bool(_results_at(path)) and not any(map(any, distributions))
