"""What requirements files make each kind of host ask for."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tierwheel.coverage.hosts import HostKind
from tierwheel.errors import TierwheelError
from tierwheel.locks.model import Lock, LockedPackage
from tierwheel.requirements import PATH_OR_URL, Line
from tierwheel.tiers import BASELINE, Tier

# The options that say where files come from, as pip lets them be abbreviated, and their values.
_SOURCE = re.compile(r"(?:^|\s)(?:(-i|--i[\w-]*|--pypi[\w-]*)|-f|--(?:ex|f|no-i)[\w-]*)[=\s]*(\S*)")


class Needs:
    def __init__(
        self, lines: Iterable[Line] = (), tier_at: Callable[[str], Tier | None] = lambda _: None
    ) -> None:
        """`tier_at` tells which of the index's views a URL is."""
        self._view: Tier | None = None
        self._named: dict[str, list[tuple[Requirement, Line]]] = defaultdict(list)
        self._from_source: set[str] = set()
        self._any_version = SpecifierSet()
        for line in lines:
            if line.text.startswith("-"):
                for is_main, url in _SOURCE.findall(line.text):
                    if not is_main or tier_at(url.strip("\"'")) != BASELINE:
                        raise TierwheelError(
                            f"{line.place} has pip look elsewhere than at this index's /simple/, "
                            "so what hosts get cannot be told. Remove that line, or give --index "
                            "the Tierwheel index that it names"
                        )
                    self._view = BASELINE
                for names in re.findall(r"--no-binary[=\s]+[\"']?([^\s\"']+)", line.text):
                    self._from_source |= set(map(canonicalize_name, names.split(",")))
                if "--pre" in line.text.split():
                    self._any_version = SpecifierSet(prereleases=True)
            elif not PATH_OR_URL.match(line.text):
                requirement = _requirement_in(line)
                self._named[canonicalize_name(requirement.name)].append((requirement, line))

    @property
    def names(self) -> list[str]:
        """Those that are required, and not only constrained."""
        return [n for n, named in self._named.items() if not all(x.is_constraint for _, x in named)]

    def markers(self, name: str) -> list[str]:
        return [str(each.marker) for each, _ in self._named[name] if each.marker]

    def versions(self, name: str) -> SpecifierSet:
        """Those that the lines with no marker allow."""
        return self._allowed_by(each for each, _ in self._named[name] if not each.marker)

    def asking(self, name: str, kind: HostKind, *, is_wanted_anyway: bool) -> HostKind | None:
        """None where such a host does not ask an index for the project."""
        facts = kind.facts
        ours = [(r, x) for r, x in self._named[name] if not r.marker or r.marker.evaluate(facts)]
        is_required = is_wanted_anyway or not all(line.is_constraint for _, line in ours)
        if not is_required or any(requirement.url for requirement, _ in ours):
            return None
        return replace(
            kind,
            versions=self._allowed_by(requirement for requirement, _ in ours),
            hashes=_hashes_in_all([line.hashes for _, line in ours if line.hashes]),
            takes_wheels=self._from_source.isdisjoint([name, ":all:"]),
            view=self._view,
        )

    def _allowed_by(self, requirements: Iterable[Requirement]) -> SpecifierSet:
        allowed = self._any_version
        for requirement in requirements:
            allowed &= requirement.specifier
        return allowed


class LockedNeeds(Needs):
    """Hosts install the lock, which was made against /simple/."""

    def __init__(self, lock: Lock) -> None:
        super().__init__()
        self.lock = lock

    @property
    def names(self) -> list[str]:
        return [each.project for each in self.lock.packages if each.name and not each.source]

    def markers(self, name: str) -> list[str]:
        return [each.marker for each in self.lock.named(name)]

    def versions(self, name: str) -> SpecifierSet:
        named = self.lock.named(name)
        return _version_of(named[0]) if len(named) == 1 else SpecifierSet()

    def asking(self, name: str, kind: HostKind, *, is_wanted_anyway: bool) -> HostKind | None:
        latest = kind.facts | {"python_full_version": kind.facts["python_version"] + ".99"}
        if is_wanted_anyway and not self.lock.is_for(latest):
            return replace(kind, versions=SpecifierSet("<0"))  # It can install nothing.
        if not (named := self.lock.named(name)):
            return replace(kind, view=BASELINE) if is_wanted_anyway else None
        for locked in self.lock.for_host(kind.facts, with_optional=is_wanted_anyway):
            if locked in named:
                versions = _version_of(locked)
                return replace(kind, versions=versions, hashes=locked.hashes, view=BASELINE)
        return None


def _version_of(locked: LockedPackage) -> SpecifierSet:
    return SpecifierSet(f"=={locked.release}" if locked.release else "")


def _hashes_in_all(lists: list[frozenset[str]]) -> frozenset[str]:
    """pip takes only a file that each line allows. No hash at all would mean any file."""
    return (frozenset.intersection(*lists) or frozenset(["none"])) if lists else frozenset()


def _requirement_in(line: Line) -> Requirement:
    if line.hashes and not any(each.startswith("sha256:") for each in line.hashes):
        raise TierwheelError(f"{line.place} has no sha256 hash, which the index goes by. Add one")
    try:
        requirement = Requirement(line.text)
        # Both can parse and still have no meaning.
        _ = [specifier.contains("0") for specifier in requirement.specifier]
        _ = requirement.marker and requirement.marker.evaluate({"extra": ""})
    except (ValueError, KeyError, RecursionError):
        raise TierwheelError(
            f"{line.place} is not a requirement like numpy>=2. Correct it"
        ) from None
    return requirement
