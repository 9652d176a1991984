"""Finds the lock of the project in the current folder, or else pins what is installed."""

import os
from collections.abc import Sequence
from pathlib import Path

from builder.inputs.recipes.loader import find_recipe, load_recipe
from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.locations import Folder
from builder.optimizing.packages import InstalledPackage
from tierwheel.errors import TierwheelError
from tierwheel.locks.reading import read_lock

_LOCKS = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock")


def project_here(requirements: Sequence[str]) -> Project | None:
    """By its recipe, or else by the usual names. `requirements` are the files that -r gave."""
    recipe = find_recipe(root := Path.cwd())
    if recipe and (project := load_recipe(recipe)[0].project):
        return project
    for name in requirements[:1] or (*_LOCKS, "requirements.txt"):
        try:
            if Path(name).is_file() and not requirements[1:]:
                return Project(root, read_lock(name))
        except TierwheelError:
            if name in _LOCKS:  # A requirements file need not be meant as a lock.
                raise
    return None


def is_pinned(package: InstalledPackage, project: Project) -> bool:
    lock = project.lock
    if isinstance(package.own, Folder):
        return any(own_location(each, project.root) == package.own for each in lock.packages)
    return any(each.release or each.source for each in lock.named(package.name))


def relative(path: Path) -> str:
    way = Path(os.path.relpath(path)).as_posix()
    return way if way.startswith(".") else f"./{way}"


def pin_of(package: InstalledPackage) -> str:
    """As a line of a requirements file."""
    if isinstance(package.own, Folder):
        return relative(package.own.path / package.subdirectory)
    if package.own:
        return f"{package.name} @ {package.own}#subdirectory={package.subdirectory}"
    url = package.direct_url.get("url")
    return f"{package.name} @ {url}" if url else package.pin
