"""The environment's compiled packages, each with its share of the CPU time."""

import csv
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any

from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.locations import Location
from builder.inputs.stock.modules import SHARED_LIBRARY
from builder.optimizing.profiling import Profile
from tierwheel.locks.model import LockedPackage
from tierwheel.processes import ask
from tierwheel.python.interpreter import Interpreter
from tierwheel.wheels.tags import tags_in_wheel_file

PYTHON_ITSELF = "Python itself"
_PYTHON = re.compile(r"/(lib)?python[^/]*$|/lib-dynload/")


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    distribution: Distribution
    # The folder or repository of the team's own package, and its place in there.
    own: Location | None = None
    subdirectory: str = "."

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def release(self) -> Version:
        return Version(self.version)

    @cached_property
    def files(self) -> list[Path]:
        rows = csv.reader((self.distribution.read_text("RECORD") or "").splitlines())
        return [Path(str(self.distribution.locate_file(row[0]))) for row in rows if row]

    @property
    def libraries(self) -> list[Path]:
        return [file for file in self.files if SHARED_LIBRARY.search(file.name)]

    @cached_property
    def tags(self) -> frozenset[Tag]:
        return tags_in_wheel_file(self.distribution.read_text("WHEEL") or "")

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it came from, if that was a path or URL and not an index."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.distribution.read_text("direct_url.json") or "{}"))
        return {}


@dataclass(frozen=True)
class HotFile:
    """One of a package's binaries, or the part of one that a library makes up."""

    path: str
    # As in its wheel.
    name: str
    share: float
    # Why no rebuild would change it.
    why_fixed: str | None = None


def installed_packages(
    python: Interpreter, project: Project | None = None
) -> list[InstalledPackage]:
    """As in an import, an earlier folder hides a later one."""
    found: dict[str, InstalledPackage] = {}
    for each in distributions(path=list(map(str, python.path))):
        if name := canonicalize_name(each.metadata["Name"] or ""):
            found.setdefault(name, InstalledPackage(name, each.version, each))
    return [_with_origin(found[name], project) for name in sorted(found)]


def _with_origin(package: InstalledPackage, project: Project | None) -> InstalledPackage:
    """An environment that was made from a lock has such a package from a wheel."""
    stated, origin = package.direct_url, LockedPackage(package.name, package.version)
    if "dir_info" in stated or stated.get("vcs_info", {}).get("vcs") == "git":
        commit = stated.get("vcs_info", {}).get("commit_id")
        source = f"git+{stated['url']}@{commit}" if commit else stated["url"]
        origin = replace(origin, source=source, subdirectory=stated.get("subdirectory", "."))
    elif project and stated:
        origin = next(iter(project.lock.named(package.name)), origin)
    own = own_location(origin, project.root if project else Path.cwd())
    return replace(package, own=own, subdirectory=origin.subdirectory)


def hot_files(
    packages: list[InstalledPackage], profile: Profile
) -> Iterator[tuple[InstalledPackage, list[HotFile]]]:
    """Of each compiled package, the hottest first. Python code runs in the interpreter."""
    unclaimed = set(profile.samples)
    # A checkout may hold the environment itself, so it gets only what no other package owns.
    for package in sorted(packages, key=lambda package: bool(package.own)):
        paths = sorted(set(_owned_by(package, unclaimed)), key=lambda p: (-profile.share_of(p), p))
        unclaimed -= set(paths)
        site = _checkout_of(package) or os.path.realpath(str(package.distribution.locate_file("")))
        if paths or package.libraries:
            yield (
                package,
                [HotFile(p, os.path.relpath(p, site), profile.share_of(p)) for p in paths],
            )


def rest_of(owned: list[HotFile], profile: Profile) -> dict[str, float]:
    """Where the time goes that no package's machine code took."""
    unowned = profile.samples.keys() - {file.path for file in owned}
    python = sum(map(profile.share_of, filter(_PYTHON.search, unowned)))
    others = 1 - python - sum(file.share for file in owned)
    return {PYTHON_ITSELF: python, "the system and other programs": max(others, 0)}


def is_unoptimized(python: Interpreter) -> bool:
    """Whether it was built without its own profile, as pyenv's are.

    A system's Python is left out, since Debian's is trained in a way that leaves no trace here.
    """
    question = (
        "import sys, sysconfig; print(sys.base_prefix, sysconfig.get_config_var('CONFIG_ARGS'))"
    )
    answer = ask([str(python.executable), "-I", "-c", question], None).stdout
    return bool(answer) and not re.search(rb"^/usr |--enable-optimizations(?!=no)", answer)


def _owned_by(package: InstalledPackage, sampled: set[str]) -> Iterator[str]:
    names = {os.path.basename(path) for path in sampled}  # noqa: PTH119
    yield from sampled & {os.path.realpath(file) for file in package.files if file.name in names}
    if folder := _checkout_of(package):
        yield from (path for path in sampled if path.startswith(f"{folder}/") and ".so" in path)


def _checkout_of(package: InstalledPackage) -> str | None:
    """Where an editable install has its code."""
    is_editable = package.direct_url.get("dir_info", {}).get("editable")
    return str(package.own) if is_editable and package.own else None
