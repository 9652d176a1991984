"""The environment that a lock describes, with stock in place of each wheel of ours."""

import tempfile
import threading
from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from builder.cache import cache_root, filled_once
from builder.environment import Environment
from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import fetch
from builder.project.own import plain_wheel
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.locks.model import LockedPackage, LockKind
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, ListedFile, installer_choice
from tierwheel.tiers import BASELINE


@dataclass(frozen=True)
class LockedEnvironment:
    """It is only to be read: commands run in one that lies above it."""

    python: Interpreter
    # The files that went in.
    installed: Sequence[Path]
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


def downloaded(file: ListedFile, indexes: PipIndexes) -> Path:
    def fill(draft: Path) -> None:
        draft.mkdir()
        indexes.download(file.url, draft, file.digests)

    key = f"{file.filename} {file.sha256 or file.url}"
    return next(filled_once(cache_root() / "sources", key, fill).iterdir())


def _make(project: Project, python: Interpreter, runner: Runner) -> LockedEnvironment:
    """Tierwheel fetches the files itself, so that no token comes near a package's code."""
    lock, indexes, host = project.lock, PipIndexes(), Host(BASELINE, python.tags)
    if not lock.allows_python(version := python.markers["python_full_version"]):
        raise UsageError(
            f"{lock.path.name} is for Python {lock.requires_python}, and not for {version}. "
            "Choose another Python"
        )
    runner.announce(f"making the environment of {lock.path.name} for Python {python.version}")
    own, fetched, for_pip = [], [], []
    for locked in lock.for_host(python.markers, with_optional=True):
        if location := own_location(locked, project.root):
            source = fetch(location, cache_root() / "sources")
            own.append(plain_wheel(source, locked.subdirectory, python, runner))
        elif not locked.files and (locked.source or not locked.release):
            is_path = locked.source and "://" not in locked.source
            for_pip.append(str(project.root / locked.source) if is_path else locked.line)
        elif file := _stock_of(locked, host, indexes, project.rebuilt):
            fetched.append(downloaded(file, indexes))
            if "[" in locked.line and not locked.source:  # Extras may need more.
                for_pip.append(locked.line)
        elif lock.states_markers:
            raise TierwheelError(
                f"{lock.path.name} has no file of {locked} for Python {python.version} on this "
                "machine. Lock a version that has one, or take that Python out of the recipe"
            )
    folder = tempfile.TemporaryDirectory(prefix="tierwheel-project-")
    environment = Environment.create(python, Path(folder.name), runner)
    # Only a requirements file may leave out dependencies.
    options = [] if lock.kind is LockKind.REQUIREMENTS else ["--no-deps"]
    if wanted := [*map(str, own), *map(str, fetched), *for_pip]:
        environment.install([*options, "--", *wanted], f"installing {lock.path.name}")
    environment.prefer(own)
    return LockedEnvironment(Interpreter(environment.python), [*own, *fetched], folder)


def _stock_of(
    locked: LockedPackage, host: Host, indexes: PipIndexes, rebuilt: Set[str]
) -> ListedFile | None:
    """What hosts would get without the recipe. A lock may name our wheel alone."""
    files, is_rebuilt = [file for file in locked.files if file.url], locked.project in rebuilt
    has_stock = installer_choice((file for file in files if file.is_stock), host)
    if not files or (is_rebuilt and not has_stock and not all(file.is_stock for file in files)):
        listed = indexes.release_of(locked)
        files = listed if is_rebuilt else list(filter(locked.allows, listed))
    stock = installer_choice((file for file in files if file.is_stock), host)
    sdist = next((file for file in files if not file.name.is_wheel), None)
    ours = installer_choice(files, host)
    return stock or ((sdist or ours) if is_rebuilt else (ours or sdist))
