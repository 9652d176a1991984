"""Finds the Python that a recipe asks for."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tierwheel.errors import TierwheelError

_QUESTION = """
import json, sys, sysconfig
get = sysconfig.get_config_var
print(json.dumps({
    "path": getattr(sys, "_base_executable", sys.executable),
    "version": "%d.%d" % sys.version_info[:2] + ("t" if get("Py_GIL_DISABLED") else ""),
    "identity": repr([sys.version, sysconfig.get_platform(), get("SOABI"), get("CFLAGS")]),
    "compilers": {name: get(name) for name in ("CC", "CXX") if get(name)},
}))
"""


@dataclass(frozen=True)
class Interpreter:
    path: str
    # Such as 3.12, or 3.13t for a free-threaded build.
    version: str
    identity: str
    compilers: Mapping[str, str]


def is_version(wanted: str) -> bool:
    return bool(re.fullmatch(r"3\.\d+t?", wanted))


def version_of(wanted: str | None) -> str:
    """A version stands for itself, so that a plan can name Pythons that are not installed."""
    return wanted if wanted and is_version(wanted) else find_interpreter(wanted).version


@functools.cache
def find_interpreter(wanted: str | None) -> Interpreter:
    """`wanted` is a version, a program, or None for the Python that runs Tierwheel."""
    if wanted and is_version(wanted):
        answers = filter(None, map(_ask, _candidates(wanted)))
        found = next((answer for answer in answers if answer.version == wanted), None)
    else:
        found = _ask([wanted or sys.executable])
    if not found:
        raise TierwheelError(
            f"there is no working Python {wanted}. Name a version such as 3.12 that is on PATH "
            "as python3.12, or give an interpreter's path"
        )
    return found


def _candidates(version: str) -> Iterator[list[str]]:
    yield [sys.executable]
    yield [f"python{version}"]
    yield ["py", f"-{version}"]
    # pyenv's shims refuse a version that is installed but not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for path in sorted(pyenv.glob(f"versions/*/bin/python{version}"), reverse=True):
        yield [str(path)]
    if uv := shutil.which("uv"):
        found = subprocess.run([uv, "python", "find", version], capture_output=True, text=True)
        yield [found.stdout.strip()]


def _ask(command: list[str]) -> Interpreter | None:
    try:
        answer = subprocess.run(
            [*command, "-I", "-c", _QUESTION], stdin=subprocess.DEVNULL, capture_output=True
        )
        return Interpreter(**json.loads(answer.stdout))
    except (OSError, ValueError, TypeError):
        return None
