"""The environment's compiled packages, each with its share of the CPU time."""

import csv
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.optimizing.profiling import Profile
from tierwheel.python.interpreter import Interpreter
from tierwheel.wheels.tags import tags_in_wheel_file

_PYTHON = re.compile(r"/(lib)?python[^/]*$|/lib-dynload/")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    distribution: Distribution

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
        return [file for file in self.files if _LIBRARY.search(file.name)]

    @cached_property
    def tags(self) -> frozenset[Tag]:
        return tags_in_wheel_file(self.distribution.read_text("WHEEL") or "")

    @cached_property
    def direct_url(self) -> dict[str, Any]:
        """Where it came from, if that was a path or URL and not an index."""
        with suppress(ValueError, TypeError):
            return dict(json.loads(self.distribution.read_text("direct_url.json") or "{}"))
        return {}

    @property
    def is_from_folder(self) -> bool:
        return not self.direct_url.keys().isdisjoint({"dir_info", "vcs_info"})


@dataclass(frozen=True)
class Share:
    package: InstalledPackage
    share: float
    # Those of its files that were sampled.
    files: tuple[str, ...]


def installed_packages(python: Interpreter) -> list[InstalledPackage]:
    """As in an import, an earlier folder hides a later one."""
    found: dict[str, InstalledPackage] = {}
    for each in distributions(path=list(map(str, python.path))):
        if name := canonicalize_name(each.metadata["Name"] or ""):
            found.setdefault(name, InstalledPackage(name, each.version, each))
    return [found[name] for name in sorted(found)]


def shares_of(packages: list[InstalledPackage], profile: Profile) -> list[Share]:
    """Largest first. Python code runs in the interpreter, so a pure package has none."""
    shares, unclaimed = [], set(profile.samples)
    # A checkout may hold the environment itself, so it gets only what no other package owns.
    for package in sorted(packages, key=lambda package: package.is_from_folder):
        files = tuple(sorted(set(_owned_by(package, unclaimed))))
        unclaimed -= set(files)
        if files or package.libraries:
            shares.append(Share(package, sum(map(profile.share_of, files)), files))
    return sorted(shares, key=lambda each: (-each.share, each.package.name))


def rest_of(shares: list[Share], profile: Profile) -> dict[str, float]:
    """Where the time goes that no package's machine code took."""
    owned = {file for each in shares for file in each.files}
    python = sum(map(profile.share_of, filter(_PYTHON.search, profile.samples.keys() - owned)))
    others = 1 - python - sum(each.share for each in shares)
    return {"Python itself": python, "the system and other programs": max(others, 0)}


def _owned_by(package: InstalledPackage, sampled: set[str]) -> Iterator[str]:
    names = {os.path.basename(path) for path in sampled}  # noqa: PTH119
    yield from sampled & {os.path.realpath(file) for file in package.files if file.name in names}
    if package.direct_url.get("dir_info", {}).get("editable"):
        folder = os.path.realpath(unquote(urlsplit(package.direct_url["url"]).path))
        yield from (path for path in sampled if path.startswith(f"{folder}/") and ".so" in path)
