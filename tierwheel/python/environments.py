"""Finds the environment that a command works on."""

import argparse
import os
import sys

from tierwheel.python.finding import find_python
from tierwheel.python.interpreter import Interpreter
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
