"""Finds the environment that a command works on."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from tierwheel.errors import UsageError
from tierwheel.python.interpreter import Interpreter
from tierwheel.settings import setting


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--python",
        help="an interpreter or environment (default: the active environment, else Tierwheel's)",
    )


def find_environment(flag: str | None) -> Interpreter:
    in_conda = os.environ.get("CONDA_DEFAULT_ENV") != "base" and os.environ.get("CONDA_PREFIX")
    named = setting("python", flag) or os.environ.get("VIRTUAL_ENV") or in_conda or sys.executable
    inside = (Path(named, tail) for tail in ("bin/python", "Scripts/python.exe", "python.exe"))
    found = next((str(path) for path in inside if path.is_file()), None) or shutil.which(named)
    if found is None:
        raise UsageError(
            f"there is no Python at {named}. Give --python an interpreter or a virtual environment"
        )
    # Not resolved: a virtual environment's interpreter is a link to another.
    return Interpreter(Path(found).absolute())
