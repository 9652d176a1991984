"""What a lock file pins, and what each host takes of it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.ranking import ListedFile, allows_python
from tierwheel.tiers import BASELINE, Tier, highest
from tierwheel.wheels.name import FileName, WheelName
from tierwheel.wheels.specifiers import version_in

# The values of a host's environment markers.
Facts = Mapping[str, str]
# The key in `LockedPackage.needs` of what is always needed.
ALWAYS = ""
# A marker's test of an extra or a group: in pylock's words, or in those of uv.lock.
_CHOICE = re.compile(
    r"""["'][^"']*["']\s+(?P<not_in>not\s+)?in\s+(extras|dependency_groups)"""
    r"|extra (==|(?P<unequal>!=)) '(?P<kind>extra|group)-(?P<length>\d{1,4})-(?P<encoded>[^']+)'"
)


class LockKind(Enum):
    UV = auto()
    PYLOCK = auto()
    POETRY = auto()
    PDM = auto()
    REQUIREMENTS = auto()


class Dependency(NamedTuple):
    name: str
    # Stated where the lock has several.
    version: str = ""
    marker: str = ""
    extras: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class LockedPackage:
    # Both can be empty in a requirements file, and the version for a folder.
    name: str
    version: str
    # In the lock's order. A requirements file names none, and Poetry's have no URL.
    files: Sequence[ListedFile] = ()
    hashes: frozenset[str] = frozenset()
    marker: str = ""
    # The URL of the index, where the lock states it.
    index: str = ""
    # A path, or a git or archive URL. Empty for what an index supplies.
    source: str = ""
    subdirectory: str = "."
    # Of a requirements file: the line without its options, and the file that has it.
    line: str = ""
    place: Path | None = None
    # Of uv.lock: its dependencies, by extra or group. A virtual project is never installed.
    needs: Mapping[str, Sequence[Dependency]] = field(default_factory=dict)
    is_virtual: bool = False
    # pip takes the first wheel of a pylock.toml that fits, whatever its build tag.
    goes_by_order: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def project(self) -> str:
        return canonicalize_name(self.name)

    @property
    def release(self) -> Version | None:
        return version_in(self.version)

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.line or self.name

    @property
    def filenames(self) -> list[str]:
        return [file.filename for file in self.files]

    @property
    def wheels(self) -> list[WheelName]:
        """Of those with one tag, an installer takes the first."""
        wheels = [file.name for file in self.files if isinstance(file.name, WheelName)]
        return wheels if self.goes_by_order else sorted(wheels, key=lambda w: w.build, reverse=True)

    @property
    def taken_files(self) -> list[str]:
        """Without the wheels that no host gets."""
        behind = {wheel.filename for wheel in set(self.wheels) - set(self._taken.values())}
        return [name for name in self.filenames if name not in behind]

    def passes_over(self, others: Iterable[FileName]) -> dict[str, str]:
        """By each wheel that is taken, the best of the `others` whose build tag outranks it."""
        taken = self._taken
        return {
            taken[tag].filename: other.filename
            for other in sorted(others, key=lambda other: other.build)
            for tag in other.tags & taken.keys()
            if other.version == taken[tag].version and other.build > taken[tag].build
        }

    def allows(self, file: ListedFile) -> bool:
        """Whether an installer may take that file of the index."""
        if self.release not in (None, file.name.version):
            return False
        if self.hashes and file.sha256:
            return f"sha256:{file.sha256}" in self.hashes
        return not self.files or file.filename in self.filenames

    def named_by(self, known: Iterable[ListedFile]) -> "LockedPackage":
        """A requirements file has hashes alone, and an index can tell which files they are."""
        is_nameless = self.hashes and not self.files
        return replace(self, files=list(filter(self.allows, known))) if is_nameless else self

    @cached_property
    def _taken(self) -> dict[Tag, WheelName]:
        return {tag: wheel for wheel in reversed(self.wheels) for tag in wheel.tags}


@dataclass(frozen=True, eq=False)
class Lock:
    path: Path
    kind: LockKind
    packages: Sequence[LockedPackage]
    requires_python: str = ""
    # The markers of the hosts that it is for. With none, it is for all.
    environments: Sequence[str] = ()
    # Of uv.lock: the workspace's own dependencies, and its extras and groups that exclude each
    # other, as packages and keys of their `needs`. The first of each such set is the one in use.
    workspace: LockedPackage | None = None
    conflicts: Sequence[Sequence[tuple[str, str]]] = ()
    # Of a requirements file: the lines of its -c files.
    constraints: Sequence[str] = ()
    _by_host: dict[object, list[LockedPackage]] = field(default_factory=dict, init=False)

    @property
    def states_markers(self) -> bool:
        """Older locks of Poetry and pdm list a package for Windows like any other."""
        return self.kind not in (LockKind.POETRY, LockKind.PDM)

    def allows_python(self, full_version: str) -> bool:
        return allows_python(self.requires_python, full_version)

    def is_for(self, facts: Facts) -> bool:
        is_supported = any(self._holds(each, facts, False) for each in self.environments or [""])
        return is_supported and self.allows_python(facts["python_full_version"])

    def named(self, name: str) -> list[LockedPackage]:
        """A lock may hold one version for some hosts, and another for the rest."""
        return self._by_project.get(canonicalize_name(name), [])

    def for_host(self, facts: Facts, *, with_optional: bool) -> list[LockedPackage]:
        """The optional ones are those of extras and dependency groups."""
        if (key := (tuple(facts.items()), with_optional)) not in self._by_host:
            self._by_host[key] = self._needed(facts, with_optional)
        return self._by_host[key]

    def _needed(self, facts: Facts, with_optional: bool) -> list[LockedPackage]:
        if self.workspace:
            reached = self._reached(self.workspace, facts, with_optional)
            return [each for each in self.packages if each in reached and not each.is_virtual]
        return [each for each in self.packages if self._holds(each.marker, facts, with_optional)]

    def _reached(self, top: LockedPackage, facts: Facts, with_optional: bool) -> set[LockedPackage]:
        pending = [(top, ALWAYS)]
        for own in (top, *(p for need in top.needs[ALWAYS] for p in self.named(need.name))):
            optional = (part for part in own.needs if (own.name, part) not in self._excluded)
            pending += [(own, part) for part in optional if with_optional]
        seen = set(pending)
        while pending:
            package, part = pending.pop()
            for need in package.needs.get(part, ()):
                if self._holds(need.marker, facts, with_optional):
                    fresh = {
                        (found, extra)
                        for found in self.named(need.name)
                        if need.version in ("", found.version)
                        for extra in (ALWAYS, *need.extras)
                    }
                    pending += fresh - seen
                    seen |= fresh
        return {package for package, _ in seen}

    def _holds(self, marker: str, facts: Facts, with_optional: bool) -> bool:
        def settled(choice: re.Match[str]) -> str:
            is_chosen, is_negated = with_optional, choice["not_in"] or choice["unequal"]
            if choice["encoded"]:
                length, rest = int(choice["length"]), choice["encoded"]
                part = "group " * (choice["kind"] == "group") + rest[length + 1 :]
                is_chosen &= (rest[:length], part) not in self._excluded
            return "os_name != ''" if is_chosen != bool(is_negated) else "os_name == ''"

        try:
            return not marker or Marker(_CHOICE.sub(settled, marker)).evaluate(dict(facts))
        except (ValueError, KeyError) as error:
            message = f"{self.path} has a marker that cannot be read: {marker}. Lock it again"
            raise TierwheelError(message) from error

    @cached_property
    def _excluded(self) -> set[tuple[str, str]]:
        return {part for parts in self.conflicts for part in parts[1:]}

    @cached_property
    def _by_project(self) -> dict[str, list[LockedPackage]]:
        found = defaultdict(list)
        for package in self.packages:
            found[package.project].append(package)
        return found


def wheels_among(locations: Iterable[str]) -> Iterator[WheelName]:
    """From paths or URLs."""
    for location in locations:
        with suppress(InvalidDistribution):
            yield WheelName.parse(filename_in(location))


def tier_in_name(location: str) -> Tier:
    return highest(wheel.claim.tier or BASELINE for wheel in wheels_among([location]))


def filename_in(location: str) -> str:
    return unquote(re.split(r"[/\\]", re.split(r"[?#]", location)[0])[-1])
