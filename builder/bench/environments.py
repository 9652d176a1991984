"""A virtual environment for each build, alike in all but that build's wheel.

They are hard-linked copies of one environment, and take turns at one path. So the dependencies
are the very same files, and no variable or path gives one build another layout of memory.
"""

import os
import re
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from builder.building.planning.layout import activated, inherited_variables, python_in
from builder.building.workspaces import create_environment, install
from builder.inputs.recipes.targets import Target
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.console import progress
from tierwheel.python.interpreter import Interpreter


class Environments:
    def __init__(self, scratch: Path, announce: Callable[[str], None] = progress) -> None:
        self._scratch = scratch
        self._active = scratch / "env"
        self._shared = scratch / "shared"
        self._sign_of_use = scratch / "used"
        self._replacing = "--force-reinstall"
        self._runner = Runner(scratch / "log", threading.Event(), announce)
        self.python = python_in(self._active, Target.host())
        # Without PYTHONSAFEPATH, a source folder here would be imported in place of the wheel.
        self.variables = activated(self.python, inherited_variables()) | {"PYTHONSAFEPATH": "1"}

    def create(self, interpreter: Interpreter, requirements: Sequence[str]) -> None:
        """What all builds share."""
        create_environment(interpreter, self.python, self._runner, commands=())
        self._install("the dependencies", requirements)
        self._share()

    def create_above(self, interpreter: Interpreter) -> None:
        """All builds share what that interpreter has installed, which is only read."""
        create_environment(interpreter, self.python, self._runner, commands=())
        sites = [str(folder) for folder in interpreter.path if folder.name.endswith("-packages")]
        for program in interpreter.executable.parent.iterdir():
            _lend(program, self.python)
        self._share(f"import site; list(map(site.addsitedir, {sites!a}))")
        self._replacing = "--ignore-installed"  # pip must not uninstall the user's own copy.

    def add(self, name: str, wheels: Sequence[Path]) -> None:
        shutil.copytree(self._shared, self._parked(name), symlinks=True, copy_function=os.link)
        options = ["--no-index", "--no-deps", self._replacing]
        with self.using(name):
            paths = [str(wheel.absolute()) for wheel in wheels]
            self._install(name, [*options, *paths] if paths else [])
        self.forget_use()

    def forget_use(self) -> None:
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

    def _share(self, start_up: str = "") -> None:
        site_packages = next(self._active.glob("[Ll]ib/**/site-packages"))
        (site_packages / "tierwheel-bench.pth").write_text(
            f"import io; io.open({str(self._sign_of_use)!a}, 'wb').close()\n{start_up}\n"
        )
        self._active.rename(self._shared)

    def _parked(self, name: str) -> Path:
        return self._scratch / f"env-{name}"

    def _install(self, what: str, arguments: Sequence[str]) -> None:
        self._runner.start_log()
        try:
            install(arguments, self.python, self._runner, f"installing {what}")
        except CommandFailed as failure:
            raise CommandFailed(f"{failure}. pip says why above", failure.tail) from failure


def _lend(program: Path, python: Path) -> None:
    """A script that starts its own environment's Python is copied, to start `python`."""
    copy = python.with_name(program.name)
    if copy.exists() or not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
        return
    with program.open("rb") as file:
        is_script = re.match(rb"(?s)#!.*python", file.read(300))
    if is_script:
        theirs = re.escape(os.fsencode(program.parent)) + rb"/python[\d.]*"
        copy.write_bytes(re.sub(theirs, lambda _: bytes(python), program.read_bytes(), count=1))
        copy.chmod(0o755)
    else:
        copy.symlink_to(program)
