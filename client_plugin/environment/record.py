"""The files that an installed package's RECORD claims."""

import csv
import os
import shutil
from base64 import urlsafe_b64encode
from pathlib import Path


def files_intact(dist_info: Path) -> float:
    """The share of the recorded files that still hold the recorded bytes."""
    checks = [_has_digest(path, digest) for path, digest in _rows(dist_info) if digest]
    return sum(checks) / max(len(checks), 1)


def recorded_files(dist_info: Path) -> list[Path]:
    return [path for path, _ in _rows(dist_info)]


def is_whole(dist_info: Path) -> bool:
    """Whether an installer has finished here. It adds INSTALLER to RECORD at the very end."""
    return dist_info / "INSTALLER" in recorded_files(dist_info) and files_intact(dist_info) == 1


def remove_files(dist_info: Path, within: Path) -> None:
    """Uninstall from a folder in which pip cannot. Nothing outside `within` is touched."""
    if not (dist_info.is_relative_to(within) and dist_info.is_dir()):
        return
    for path in recorded_files(dist_info):
        if path.is_relative_to(within) and path.is_file():
            path.unlink()
    shutil.rmtree(dist_info)


def _rows(dist_info: Path) -> list[tuple[Path, str]]:
    record = dist_info / "RECORD"
    lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
    return [
        (Path(os.path.normpath(dist_info.parent / row[0])), row[1])
        for row in csv.reader(lines)
        if row[1:]
    ]


def _has_digest(path: Path, recorded: str) -> bool:
    from tierwheel.files import sha256_of  # Not at the top: `check` starts sooner.

    digest = bytes.fromhex(sha256_of(path)) if path.is_file() else b""
    return recorded == "sha256=" + urlsafe_b64encode(digest).rstrip(b"=").decode()
