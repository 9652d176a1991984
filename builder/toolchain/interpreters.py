"""Finds the Python that a recipe asks for."""

import functools
import os
import sys

from tierwheel.errors import TierwheelError, UsageError
from tierwheel.python.finding import find_python, is_version
from tierwheel.python.interpreter import Interpreter


class NoInterpreter(TierwheelError):
    """This host has no such Python."""


def version_of(wanted: str | None) -> str:
    """A version stands for itself, so that a plan can name Pythons that are not installed."""
    return wanted if wanted and is_version(wanted) else find_interpreter(wanted).version


@functools.cache
def find_interpreter(wanted: str | None) -> Interpreter:
    """None stands for the Python that runs Tierwheel."""
    variables = {n: v for n, v in os.environ.items() if n not in ("PYTHONPATH", "PYTHONHOME")}
    try:
        found = find_python(wanted or sys.executable, variables)
        _ = found.version  # One that does not answer fails here, and not in the middle of a build.
    except (OSError, UsageError) as error:
        can_be_fetched = is_version(wanted or "") and sys.platform == "linux"
        hint = ". With --glibc, a missing version is fetched" if can_be_fetched else ""
        raise NoInterpreter(f"{error}{hint}") from error
    return found
