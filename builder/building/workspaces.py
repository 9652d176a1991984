"""The folder that a job works in."""

import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from builder.toolchain.processes import Stopped
from tierwheel.errors import TierwheelError


@contextmanager
def workspace(folder: Path, stopping: threading.Event) -> Iterator[None]:
    """It is gone at the end. Another job that works in the same folder waits."""
    _make_private(folder.parent)
    with locked(folder.with_suffix(".lock"), stopping):
        try:
            yield
        finally:
            remove_tree(folder)


@contextmanager
def locked(file: Path, stopping: threading.Event) -> Iterator[None]:
    lock = FileLock(file)
    while not lock.is_locked:
        if stopping.is_set():
            raise Stopped
        with suppress(Timeout):
            lock.acquire(timeout=0.5)
    try:
        yield
    finally:
        lock.release()


def _make_private(root: Path) -> None:
    """Its name can be guessed, so another user could have made it first."""
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise TierwheelError(f"{root} is not yours alone. Remove it, or set TMPDIR")


def remove_tree(folder: Path) -> None:
    # Bazel and Go make folders that their owner may not write to.
    for parent, children, _ in os.walk(folder):
        for child in (Path(parent, name) for name in children):
            with suppress(OSError):
                if not child.is_symlink():
                    child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
