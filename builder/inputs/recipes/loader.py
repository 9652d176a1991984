"""Reads `tierwheel.toml`, or the `[tool.tierwheel]` table of a `pyproject.toml`."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.inputs.recipes import values
from builder.inputs.recipes.locking import OUTPUT_FOLDER, joining
from builder.inputs.recipes.model import Layer, Package, Project, Settings
from builder.inputs.sources.locations import Download, Location, parse_location
from builder.inputs.sources.tree import RECIPE_FILENAME
from tierwheel.errors import UsageError
from tierwheel.locks.model import Lock
from tierwheel.locks.reading import read_lock

MAX_RECIPE_BYTES = 1024**2

_Readers = Mapping[str, Callable[[object], Any]]
_SETTINGS: _Readers = {
    "tiers": values.tiers,
    "python": values.pythons,
    "platforms": values.platforms,
    "patches": values.texts,
    "requires": values.requirements,
    "env": values.environment,
    "config-settings": values.config_settings,
    "flags": values.flags,
    "math": values.math,
    "assume-no-overflow": values.switch,
    "modules": values.modules,
    "steps": values.steps,
    "wheel": values.inner_path,
    "glibc": values.glibc,
    "gcc": values.gcc,
    "libraries": values.libraries,
    "platform-tag": values.platform_tag,
    "repair-exclude": values.texts,
    "waivers": values.waivers,
    "may-lack": values.waivers,
    "test": values.text,
    "test-requires": values.requirements,
    "package-tests": values.arguments,
    "train": values.text,
    "train-timeout": values.timeout,
    "bench": values.text,
    "serve": values.text,
    "tolerance": values.fraction,
    "multi": values.switch,
    "keep-baseline": values.texts,
    "allow-move": values.texts,
}
_IDENTITY: _Readers = {
    "name": values.name,
    "version": values.version,
    "source": values.text,
    "ref": values.text,
    "subdirectory": values.inner_path,
}
_PACKAGE: _Readers = {**_IDENTITY, **_SETTINGS, "override": values.tables}
_TOP_LEVEL: _Readers = {
    **_PACKAGE,
    "package": values.tables,
    "lock": values.text,
    "root": values.text,
}
_OVERRIDE: _Readers = {**_SETTINGS, "tier": values.tiers, "platform": values.platforms}
# These decide which jobs there are, or must be the same in all tiers.
_NOT_BY_TIER = {"tiers", "python", "platforms", "glibc", "platform-tag", "train", "bench", "serve"}
_NOT_BY_TIER |= {"math", "assume-no-overflow", "modules", "multi", "keep-baseline", "allow-move"}
_NOT_BY_TIER |= {"tolerance"}

# These become arguments, variables and paths.
_FOR_THE_SYSTEM = {"source", "ref", "subdirectory", "python", "patches", "requires", "env", "flags"}
_FOR_THE_SYSTEM |= {"steps", "wheel", "repair-exclude", "test", "test-requires", "train", "bench"}
_FOR_THE_SYSTEM |= {"package-tests", "serve", "lock", "root"}


class InvalidRecipe(UsageError):
    """The message starts with the file and the table."""


def find_recipe(folder: Path) -> Path | None:
    recipe, pyproject = folder / RECIPE_FILENAME, folder / "pyproject.toml"
    if recipe.is_file():
        return recipe
    return pyproject if pyproject.is_file() and _tool_table(pyproject) is not None else None


def recipe_at(given: Path | None) -> Path | None:
    """A command line's RECIPE. With none, that of the project in which the current folder lies."""
    if given and not given.is_dir():
        return given
    folders = [given] if given else [Path(), *Path.cwd().parents]
    places = (place for folder in folders for place in (folder, folder / OUTPUT_FOLDER))
    if not (found := next(filter(None, map(find_recipe, places)), None)) and given:
        raise UsageError(f"there is no recipe in {given}. Check the path")
    return found


def load_recipe(path: Path, *, follows_lock: bool = True) -> tuple[Package, ...]:
    """Reads it and its lock: nothing is fetched, and nothing is run."""
    table = _tool_table(path) if path.name == "pyproject.toml" else _read_toml(path)
    if table is None:
        raise InvalidRecipe(f"{path} has no [tool.tierwheel] table. Add one, or name its folder")
    top = _read_table(table, _TOP_LEVEL, str(path))
    own, lock = path.absolute().parent, None
    folder = (own / top["root"]).resolve() if "root" in top else own
    if "lock" in top and follows_lock:
        if not (folder / top["lock"]).is_file():
            folder = own  # A recipe that was moved to the root goes on working.
        if not (file := folder / top["lock"]).is_file():
            raise UsageError(f"there is no lock {file}. Lock the project, or correct 'lock'")
        lock = read_lock(str(file))
    packages = _packages(top, folder, lock, path)
    if not lock:
        return tuple(packages)
    names = frozenset(canonicalize_name(package.name) for package in packages)
    project = Project(folder, lock, names, Settings().changed_by(_changes(top, folder)))
    return tuple(joining(project, package) for package in packages)


def _packages(top: dict[str, Any], folder: Path, lock: Lock | None, path: Path) -> list[Package]:
    if "package" not in top:
        return [_package(top, (), folder, lock, str(path))]
    if misplaced := top.keys() & _IDENTITY.keys():
        raise InvalidRecipe(f"{path}: {min(misplaced)!r} belongs under a [[package]] header")
    shared = _layers(top, folder, str(path))
    packages: dict[str, Package] = {}
    for number, entry in enumerate(top["package"], start=1):
        where = f"{path}, package {entry.get('name', number)}"
        package = _package(_read_table(entry, _PACKAGE, where), shared, folder, lock, where)
        if packages.setdefault(canonicalize_name(package.name), package) is not package:
            raise InvalidRecipe(f"{where}: {package.name} is listed twice. Give each its own name")
    if not packages:
        raise InvalidRecipe(f"{path} lists no package. Add a [[package]] with a source")
    return list(packages.values())


def packages_for(source: str | None) -> tuple[Package, ...]:
    """What a command line's SOURCE stands for: a recipe's packages, or one with no settings."""
    path = Path(source or ".")
    if path.suffix.lower() == ".toml" and not path.is_dir():
        return load_recipe(path)
    if recipe := find_recipe(path):
        return load_recipe(recipe)
    if not source:
        raise UsageError(
            f"there is no {RECIPE_FILENAME} here. Name a folder, sdist, requirement, git URL "
            "or recipe, as in: tierwheel build ."
        )
    location = parse_location(source, Path.cwd())
    return (Package(location.name, location, Path.cwd()),)


def _package(
    fields: dict[str, Any], shared: tuple[Layer, ...], folder: Path, lock: Lock | None, where: str
) -> Package:
    typed = fields.get("source", ".")
    try:
        # A folder of that name may be the project's Python code, and no source tree.
        if lock and re.fullmatch(r"\w[\w.-]*", typed) and lock.named(typed):
            location: Location = Download(Requirement(typed))
        else:
            location = parse_location(typed, folder, fields.get("ref"))
    except UsageError as error:
        raise InvalidRecipe(f"{where}: {error}") from error
    is_bare = isinstance(location, Download) and str(location) == location.name
    return Package(
        name=fields.get("name", location.name),
        source=location,
        folder=folder,
        version=fields.get("version"),
        subdirectory=fields.get("subdirectory", "."),
        layers=shared + _layers(fields, folder, where),
        follows_lock=bool(lock) and is_bare,
    )


def _layers(fields: dict[str, Any], folder: Path, where: str) -> tuple[Layer, ...]:
    layers = [Layer(_changes(fields, folder))]
    for number, entry in enumerate(fields.get("override", ()), start=1):
        place = f"{where}, override {number}"
        override = _read_table(entry, _OVERRIDE, place)
        tiers, targets = override.get("tier", ()), override.get("platform", ())
        if not tiers and not targets:
            raise InvalidRecipe(f"{place}: say where it applies, with 'tier' or 'platform'")
        if tiers and (fixed := override.keys() & _NOT_BY_TIER):
            raise InvalidRecipe(f"{place}: {min(fixed)!r} cannot differ by tier. Remove 'tier'")
        layers.append(Layer(_changes(override, folder), tiers, targets))
    return tuple(layers)


def _changes(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    changes = {key.replace("-", "_"): value for key, value in fields.items() if key in _SETTINGS}
    if "patches" in changes:
        changes["patches"] = tuple(folder / patch for patch in changes["patches"])
    return changes


def _read_table(table: dict[str, object], readers: _Readers, where: str) -> dict[str, Any]:
    fields = {}
    for typed, value in table.items():
        key = typed.lower().replace("_", "-")
        if key not in readers:
            raise InvalidRecipe(
                f"{where}: unknown key {typed!r}. Did you mean {values.nearest(key, readers)!r}?"
            )
        if key in fields:
            raise InvalidRecipe(f"{where}: {key!r} is given twice. Remove one")
        try:
            fields[key] = readers[key](_for_the_system(value) if key in _FOR_THE_SYSTEM else value)
        except ValueError as error:
            raise InvalidRecipe(f"{where}: {key!r} {error}") from error
        except UsageError as error:
            raise InvalidRecipe(f"{where}: in {key!r}, {error}") from error
    return fields


def _for_the_system(value: object) -> object:
    """The system gets the recipe's own UTF-8, whatever the locale can spell."""
    match value:
        case str():
            return os.fsdecode(value.encode())
        case list():
            return list(map(_for_the_system, value))
        case dict():
            return {key: _for_the_system(item) for key, item in value.items()}
    return value


def _tool_table(pyproject: Path) -> dict[str, object] | None:
    match _read_toml(pyproject):
        case {"tool": {"tierwheel": dict() as table}}:
            return table
    return None


def _read_toml(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise InvalidRecipe(f"there is no recipe {path}. Check the path")
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InvalidRecipe(f"{path} is above the limit of {MAX_RECIPE_BYTES >> 20} MiB. Split it")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidRecipe(f"{path} is not TOML in UTF-8 ({error}). Fix it") from error
