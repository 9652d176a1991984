"""Finds the interpreter to serve, and asks it about itself."""

import argparse
import ast
import os
import shutil
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import packaging

from client_plugin.environment import probe
from tierwheel.errors import UsageError
from tierwheel.settings import setting


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--python",
        help="an interpreter or environment (default: the active environment, else Tierwheel's)",
    )


def find_interpreter(flag: str | None) -> "Interpreter":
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


class Interpreter:
    def __init__(self, executable: Path) -> None:
        self.executable = executable

    @property
    def prefix(self) -> Path:
        # A virtual environment can tell without the cost of starting it.
        above = self.executable.parent.parent
        return above if (above / "pyvenv.cfg").is_file() else Path(self._layout["prefix"])

    @property
    def path(self) -> list[Path]:
        """The import path, in order. A site folder joins it once an install has made it."""
        if any(Path(folder).is_dir() for folder in self._layout["absent"]):
            self._layout = self._ask()
        return [Path(entry) for entry in self._layout["path"]]

    @property
    def user_base(self) -> Path:
        return Path(self._layout["user_base"])

    @property
    def user_site(self) -> Path:
        return Path(self._layout["user_site"])

    @property
    def has_pip(self) -> bool:
        main = "pip/__main__.py"
        is_in_prefix = any(self.prefix.glob(f"lib/*/site-packages/{main}"))
        return is_in_prefix or any((folder / main).is_file() for folder in self.path)

    @cached_property
    def tags(self) -> dict[str, int]:
        """The tags of the wheels that it takes, each with its rank. Lower is preferred."""
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(self._abilities["tags"]))}

    @property
    def markers(self) -> dict[str, str]:
        return dict(self._abilities["markers"])

    def learn_layout(self) -> None:
        """Ask now, for a caller that has time to spare now and none later."""
        _ = self._layout

    @cached_property
    def _layout(self) -> dict[str, Any]:
        return self._ask()

    @cached_property
    def _abilities(self) -> dict[str, Any]:
        # Most environments are made from the very Python that runs Tierwheel.
        if self.executable.resolve() == Path(sys.executable).resolve():
            return probe.abilities()
        return self._ask(packaging.__path__[0])

    def _ask(self, *arguments: str) -> dict[str, Any]:
        command = [str(self.executable), "-S", probe.__file__, *arguments]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        try:
            return dict(ast.literal_eval(result.stdout.decode("ascii")))
        except (ValueError, SyntaxError, TypeError):
            last_words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UsageError(
                f"{self.executable} does not answer as Python 3.7 or later does "
                f"({last_words or 'no message'}). Give --python another interpreter"
            ) from None
