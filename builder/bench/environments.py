"""A virtual environment for each build, alike in all but that build's wheel.

They are hard-linked copies of one environment, and take turns at one path. So the dependencies
are the very same files, and no variable or path gives one build another layout of memory.
"""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from builder.building.workspaces import create_environment, install
from builder.planning.layout import activated, inherited_variables, python_in
from builder.recipes.targets import Target
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.console import progress
from tierwheel.python.interpreter import Interpreter


class Environments:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._active = scratch / "env"
        self._sign_of_use = scratch / "used"
        self._runner = Runner(scratch / "log", threading.Event(), progress)
        self.python = python_in(self._active, Target.host())
        # Without PYTHONSAFEPATH, a source folder here would be imported in place of the wheel.
        self.variables = activated(self.python, inherited_variables()) | {"PYTHONSAFEPATH": "1"}

    def create(
        self, interpreter: Interpreter, requirements: Sequence[str], wheels: Mapping[str, Path]
    ) -> None:
        create_environment(interpreter, self.python, self._runner, commands=())
        self._install("the dependencies", requirements)
        site_packages = next(self._active.glob("[Ll]ib/**/site-packages"))
        (site_packages / "tierwheel-bench.pth").write_text(
            f"import io; io.open({str(self._sign_of_use)!a}, 'wb').close()\n"
        )
        shared = self._active.rename(self._scratch / "shared")
        for name, wheel in wheels.items():
            shutil.copytree(shared, self._parked(name), symlinks=True, copy_function=os.link)
            with self.using(name):
                options = ["--no-index", "--no-deps", "--force-reinstall"]
                self._install(name, [*options, str(wheel.absolute())])
        self._sign_of_use.unlink(missing_ok=True)

    @contextmanager
    def using(self, name: str) -> Iterator[None]:
        self._parked(name).rename(self._active)
        try:
            yield
        finally:
            self._active.rename(self._parked(name))

    @property
    def were_used(self) -> bool:
        """Whether a command has started their Python."""
        return self._sign_of_use.exists()

    def _parked(self, name: str) -> Path:
        return self._scratch / f"env-{name}"

    def _install(self, what: str, arguments: Sequence[str]) -> None:
        self._runner.start_log()
        try:
            install(arguments, self.python, self._runner, f"installing {what}")
        except CommandFailed as failure:
            raise CommandFailed(f"{failure}. pip says why above", failure.tail) from failure
