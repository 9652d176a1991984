"""The environment that a lock describes, with stock in place of each wheel of ours."""

import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.environment import Environment
from builder.inputs.recipes.model import Project
from builder.project.fetching import Fetcher
from builder.toolchain.processes import Runner
from tierwheel.errors import UsageError
from tierwheel.python.interpreter import Interpreter


@dataclass(frozen=True)
class LockedEnvironment:
    """It is only to be read: commands run in one that lies above it."""

    python: Interpreter
    # The wheels that went in, by project.
    installed: Mapping[str, Path]
    # It goes with this process.
    folder: tempfile.TemporaryDirectory[str]


_made: dict[tuple[Project, str], LockedEnvironment] = {}
_making = threading.Lock()


def locked_environment(project: Project, python: Interpreter, runner: Runner) -> LockedEnvironment:
    """Every job of one Python shares it."""
    with _making:
        if (key := (project, python.version)) not in _made:
            _made[key] = _make(project, python, runner)
        return _made[key]


def environment_in(
    project: Project | None,
    python: Interpreter,
    folder: Path,
    runner: Runner,
    commands: Sequence[str],
) -> Environment:
    """A new one for a recipe's commands. With no project, it is empty."""
    environment = Environment.create(python, folder, runner, commands)
    if project:
        environment.lay_above(locked_environment(project, python, runner).python)
    return environment


def _make(project: Project, python: Interpreter, runner: Runner) -> LockedEnvironment:
    lock = project.lock
    if not lock.is_for(python.markers):
        raise UsageError(
            f"{lock.path.name} is not for Python {python.version} on this machine. "
            "Choose another Python"
        )
    runner.announce(f"making the environment of {lock.path.name} for Python {python.version}")
    folder = tempfile.TemporaryDirectory(prefix="tierwheel-project-")
    wheels = Fetcher(project, python, runner, Path(folder.name)).wheels()
    environment = Environment.create(python, Path(folder.name, "env"), runner)
    if paths := list(map(str, wheels.values())):
        environment.install(["--no-index", "--no-deps", *paths], f"installing {lock.path.name}")
    # The root may be a package, whose source lies in the folder where commands run.
    environment.prefer([wheel for wheel in wheels.values() if "-linux_" in wheel.name])
    return LockedEnvironment(Interpreter(environment.python), wheels, folder)
