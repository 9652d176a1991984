"""The folders and virtual environments that a job works in."""

import os
import re
import shutil
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import metadata
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.specifiers import SpecifierSet

from builder.building.planning.layout import inherited_variables
from builder.toolchain.processes import Runner, Stopped
from tierwheel.errors import TierwheelError
from tierwheel.python.interpreter import Interpreter


@contextmanager
def workspace(folder: Path, stopping: threading.Event) -> Iterator[None]:
    """It is gone at the end. Another job that works in the same folder waits."""
    _make_private(folder.parent)
    lock = FileLock(folder.with_suffix(".lock"))
    while not lock.is_locked:
        if stopping.is_set():
            raise Stopped
        with suppress(Timeout):
            lock.acquire(timeout=0.5)
    try:
        yield
    finally:
        remove_tree(folder)
        lock.release()


def create_environment(
    interpreter: Interpreter, python: Path, runner: Runner, commands: Sequence[str]
) -> None:
    """pip takes seconds to add. It is there if `commands` name it, or if ours cannot serve."""
    supported = SpecifierSet(metadata("pip")["Requires-Python"])
    is_too_old = interpreter.version.removesuffix("t") not in supported
    options = [] if is_too_old or re.search(r"\bpip3?\b", " ".join(commands)) else ["--without-pip"]
    command = [interpreter.base, "-I", "-m", "venv", *options, str(python.parent.parent)]
    runner.run("making an environment", command, inherited_variables(), is_brief=True)


def install(requirements: Sequence[str], python: Path, runner: Runner, activity: str) -> None:
    """With no wrapper and no tier flags, because what pip compiles lands in its shared cache."""
    if requirements:
        pip = [sys.executable, "-P", "-m", "pip", "--python", str(python), "install"]
        if shutil.which("pip", path=python.parent):
            # An old setuptools came with it, and must not pass for a requirement.
            pip = [str(python), "-I", "-m", "pip", "install", "--upgrade"]
        options = ["--no-input", "--no-compile", "--no-warn-script-location"]
        env = inherited_variables() | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_USER": "0"}
        runner.run(activity, [*pip, *options, *requirements], env)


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
