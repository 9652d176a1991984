"""Finds the Python that a recipe asks for."""

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tierwheel.errors import TierwheelError, UsageError
from tierwheel.python.interpreter import Interpreter


class NoInterpreter(TierwheelError):
    """This host has no such Python."""


def is_version(wanted: str) -> bool:
    return bool(re.fullmatch(r"3\.\d+t?", wanted))


def version_of(wanted: str | None) -> str:
    """A version stands for itself, so that a plan can name Pythons that are not installed."""
    return wanted if wanted and is_version(wanted) else find_interpreter(wanted).version


@functools.cache
def find_interpreter(wanted: str | None) -> Interpreter:
    """`wanted` is a version, a program, or None for the Python that runs Tierwheel."""
    by_version = wanted is not None and is_version(wanted)
    variables = {n: v for n, v in os.environ.items() if n not in ("PYTHONPATH", "PYTHONHOME")}
    for program in _candidates(wanted) if wanted and by_version else [wanted or sys.executable]:
        with suppress(OSError, UsageError):
            found = Interpreter(Path(shutil.which(program) or program), variables)
            if found.version == wanted or not by_version:
                return found
    can_be_fetched = by_version and sys.platform == "linux"
    raise NoInterpreter(
        f"there is no working Python {wanted}. Name a version such as 3.12 that is on PATH "
        "as python3.12, or give an interpreter's path"
        + (". With --glibc, a missing version is fetched" if can_be_fetched else "")
    )


def _candidates(version: str) -> Iterator[str]:
    yield sys.executable
    yield f"python{version}"
    # pyenv's shims refuse a version that is installed but not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob(f"versions/*/bin/python{version}"), reverse=True))
    for finder, *arguments in (
        ("py", f"-{version}", "-c", "import sys; print(sys.executable)"),
        ("uv", "python", "find", version),
    ):
        if path := shutil.which(finder):
            yield subprocess.run([path, *arguments], capture_output=True, text=True).stdout.strip()
