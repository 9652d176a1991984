"""What `--python` means, to every command: a version, an interpreter or an environment."""

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tierwheel.errors import UsageError
from tierwheel.processes import ask
from tierwheel.python.interpreter import ANSWER_SECONDS, Interpreter
from tierwheel.settings import setting


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--python",
        help="a version, interpreter or environment (default: the active one, else Tierwheel's)",
    )


def find_environment(flag: str | None) -> Interpreter:
    in_conda = os.environ.get("CONDA_DEFAULT_ENV") != "base" and os.environ.get("CONDA_PREFIX")
    named = setting("python", flag) or os.environ.get("VIRTUAL_ENV") or in_conda or sys.executable
    return find_python(named)


def is_version(named: str) -> bool:
    return bool(re.fullmatch(r"3\.\d+t?", named))


def find_python(named: str, variables: dict[str, str] | None = None) -> Interpreter:
    """It is asked about itself with `variables`, in place of this process's own."""
    inside = (Path(named, tail) for tail in ("bin/python", "Scripts/python.exe", "python.exe"))
    if found := next(filter(Path.is_file, inside), None) or shutil.which(named):
        # Not resolved: a virtual environment's interpreter is a link to another.
        return Interpreter(Path(found).absolute(), variables)
    if not is_version(named):
        raise UsageError(
            f"there is no Python at {named}. Name an environment, an interpreter or a version"
        )
    for program in filter(None, map(shutil.which, _programs_of(named))):
        with suppress(OSError, UsageError):
            if (interpreter := Interpreter(Path(program), variables)).version == named:
                return interpreter
    raise UsageError(
        f"there is no working Python {named}. Put python{named} on PATH, or give its path"
    )


def _programs_of(version: str) -> Iterator[str]:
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
            yield os.fsdecode(ask([path, *arguments], ANSWER_SECONDS).stdout).strip()
