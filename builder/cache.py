"""Where builds and audits keep what they need not do twice, and how commands share that.

The cache is ROOT/KIND/ENTRY. An entry's modification time is its last use, and each running
command holds a lock under ROOT/running. What was used since the oldest of them began is in use.
"""

import argparse
import functools
import hashlib
import math
import os
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from tierwheel.files import DRAFT_PREFIX
from tierwheel.settings import setting


def add_cache_argument(parser: argparse.ArgumentParser) -> None:
    default = "default: TIERWHEEL_CACHE_DIR, or ~/.cache/tierwheel"
    parser.add_argument("--cache-dir", metavar="DIR", help=default)


def choose_cache(flag: str | None) -> Path:
    """For the rest of the command, whose audits ask `cache_root` wherever they run."""
    if flag:
        os.environ["TIERWHEEL_CACHE_DIR"] = str(Path(flag).expanduser().resolve())
    return cache_root()


def cache_root() -> Path:
    if chosen := setting("cache-dir", None):
        return Path(chosen).expanduser().resolve()
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache").resolve() / "tierwheel"


def scratch_in(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """By its name, `cache prune` tells one that a killed command left from other programs'."""
    return tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder, ignore_cleanup_errors=True)


def in_use(entry: Path) -> Path:
    """Keeps the entry, whether it exists yet or not, from being pruned until this process ends."""
    root = entry.parent.parent
    with turn(root):
        _announce(root)
        with suppress(FileNotFoundError):
            os.utime(entry)
    return entry


def filled_once(kind: Path, key: str, fill: Callable[[Path], None], refresh: bool = False) -> Path:
    """A folder that appears whole, or not at all. Whoever else needs it meanwhile waits."""
    folder = in_use(kind / hashlib.sha256(key.encode()).hexdigest()[:32])
    kind.mkdir(exist_ok=True)
    with FileLock(kind.parent / "locks" / folder.name):
        if refresh or not folder.exists():
            with scratch_in(kind) as scratch:
                fill(draft := Path(scratch) / "draft")
                if folder.exists():
                    folder.rename(Path(scratch) / "old")
                os.utime(draft)
                draft.rename(folder)
    return folder


def turn(root: Path) -> BaseFileLock:
    """Held for a moment, to take an entry into use or out of the cache."""
    (root / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(root / "locks" / "turn")


def busy_since(root: Path) -> float:
    """When the oldest running command began. Call it during a `turn`."""
    starts = [math.inf]
    for started in root.glob("running/*.started"):
        try:
            with FileLock(started.with_suffix(".lock"), timeout=0):
                started.unlink()
            started.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            starts.append(started.stat().st_mtime)
    return min(starts)


@functools.cache
def _announce(root: Path) -> BaseFileLock:
    """The lock is never released: the system does that, however the process ends."""
    busy_since(root)  # Clears away what earlier commands left.
    name = root / "running" / uuid.uuid4().hex
    name.parent.mkdir(exist_ok=True)
    lock = FileLock(name.with_suffix(".lock"), thread_local=False)
    lock.acquire()
    name.with_suffix(".started").touch()
    return lock
