"""Keeps a package's files while an installer replaces them, so that the swap can be undone.

A backup is a folder beside the .dist-info, of hard links. One that outlives its swap is how
`check` knows of a kill: the installer may have removed every other trace of the package.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from client_plugin.environment.installed import BACKUP_JOURNAL, BACKUP_SUFFIX, Installed
from client_plugin.environment.record import is_whole, recorded_files, remove_files


def back_up(package: Installed) -> Path:
    site = package.dist_info.parent
    backup = package.dist_info.with_suffix(BACKUP_SUFFIX)
    shutil.rmtree(backup, ignore_errors=True)
    shutil.copytree(package.dist_info, backup / "metadata")
    files = [path for path in recorded_files(package.dist_info) if path.is_file()]
    for number, path in enumerate(files):
        _link(path, backup / str(number))
    names = [os.path.relpath(path, site) for path in files]
    journal = {"files": names, "present": sorted(_surroundings(site, names))}
    # The backup counts from the moment that this appears.
    (backup / "draft").write_text(json.dumps(journal))
    (backup / "draft").replace(backup / BACKUP_JOURNAL)
    return backup


def settle(backup: Path) -> None:
    """Keep what the installer has finished, or else put the old files back. Safe to repeat."""
    site, old = backup.parent, backup.with_suffix(".dist-info")
    journal = json.loads((backup / BACKUP_JOURNAL).read_text())
    project = _project(old)
    copies = [path for path in site.glob("*.dist-info") if _project(path) == project]
    appeared = _surroundings(site, journal["files"]).difference(journal["present"])
    if not any(map(is_whole, copies)):
        remove_files(old, within=site)
        claimed = {file for other in site.glob("*.dist-info") for file in recorded_files(other)}
        for path in {site / name for name in appeared} - claimed:
            if not path.is_dir():
                path.unlink(missing_ok=True)
        _restore(backup, journal["files"])
    for name in appeared:
        if name.startswith("~"):  # pip moves the old files to such folders.
            shutil.rmtree(site / name, ignore_errors=True)
    discard(backup)


def discard(backup: Path) -> None:
    (backup / BACKUP_JOURNAL).unlink()
    shutil.rmtree(backup, ignore_errors=True)


@contextmanager
def locked(site: Path) -> Iterator[None]:
    """Waits for another swap in this folder. An installer inherits the lock, and so holds it
    if it outlives Tierwheel. Windows, and some network disks, have no such lock.
    """
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(site, os.O_RDONLY)
    os.set_inheritable(descriptor, True)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _restore(backup: Path, names: list[str]) -> None:
    # RECORD comes last, since it vouches for the others.
    for number, name in sorted(enumerate(names), key=lambda each: each[1].endswith("RECORD")):
        path = backup.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        _link(backup / str(number), path)


def _surroundings(site: Path, names: list[str]) -> set[str]:
    """All that lies in the package's own folders, and what pip has set aside."""
    folders = {Path(name).parts[0] for name in names} - {os.pardir, "bin", "__pycache__"}
    inside = (path for folder in folders for path in (site / folder).rglob("*"))
    return {str(path.relative_to(site)) for path in (*inside, *site.glob("~*"))}


def _project(dist_info: Path) -> str:
    return canonicalize_name(dist_info.name.partition("-")[0])


def _link(source: Path, target: Path) -> None:
    """Installers remove a file before they write its successor, so a link keeps the old bytes."""
    if not source.is_symlink():
        with suppress(OSError):
            target.hardlink_to(source)
            return
    shutil.copy2(source, target, follow_symlinks=False)
