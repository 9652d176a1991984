"""Gets the files of a lock onto this machine.

pip does not do this. It would need the index's token while it runs packages' code, and it would
look for a private name on a public index.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from builder.cache import cache_root, filled_once
from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.locations import Sdist
from builder.project.own import plain_wheel
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError
from tierwheel.locks.model import LockedPackage, LockKind
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, ListedFile, installer_choice
from tierwheel.tiers import BASELINE
from tierwheel.wheels.reader import read_wheel


def downloaded(file: ListedFile, indexes: PipIndexes) -> Path:
    def fill(draft: Path) -> None:
        draft.mkdir()
        indexes.download(file.url, draft, file.digests)

    key = f"{file.filename} {file.sha256 or file.url}"
    return next(filled_once(cache_root() / "sources", key, fill).iterdir())


@dataclass
class Fetcher:
    project: Project
    python: Interpreter
    runner: Runner
    # For a file that comes by its URL alone.
    scratch: Path
    _indexes: PipIndexes = field(default_factory=PipIndexes)

    def wheels(self) -> list[Path]:
        """One for each package, with stock in place of any of the recipe's."""
        lock = self.project.lock
        packages = lock.for_host(self.python.markers, with_optional=True)
        found = (self._wheel_of(each) for each in packages if each.source or each.release)
        fixed = list(filter(None, found))
        if lock.kind is not LockKind.REQUIREMENTS:
            return fixed
        asked = [Requirement(each.line) for each in packages if each.line and not each.source]
        return self._completed(fixed, asked, next((each.index for each in packages), ""))

    def _completed(self, fixed: list[Path], asked: Sequence[Requirement], index: str) -> list[Path]:
        """With the newest that fits of what is not pinned. A clash narrows it, and starts over."""
        allowed = defaultdict[str, SpecifierSet](SpecifierSet)
        pinned = {wheel.name.project: wheel for wheel in map(read_wheel, fixed)}
        start = [*asked, *map(Requirement, pinned)]
        chosen, pending, seen = dict(pinned), [*start], set[tuple[str, str]]()
        while pending:
            name = canonicalize_name((wanted := pending.pop(0)).name)
            allowed[name] &= wanted.specifier
            if name not in chosen:
                locked = LockedPackage(name, "", index=index, line=f"{name}{allowed[name]}")
                path = self._wheel_of(locked)
                assert path
                chosen[name] = read_wheel(path)
            elif name not in pinned and not allowed[name].contains(chosen[name].name.version, True):
                chosen, pending, seen = dict(pinned), [*start], set()
                continue
            for extra in (each for each in ("", *wanted.extras) if (name, each) not in seen):
                seen.add((name, extra))
                pending += self._needed(chosen[name].metadata.requires_dist, extra)
        return [wheel.path for wheel in chosen.values()]

    def _needed(self, lines: Sequence[str], extra: str) -> Iterator[Requirement]:
        facts = self.python.markers | {"extra": extra}
        return (r for r in map(Requirement, lines) if not r.marker or r.marker.evaluate(facts))

    def _wheel_of(self, locked: LockedPackage) -> Path | None:
        """None for what an older lock lists for other systems."""
        lock, sources = self.project.lock, cache_root() / "sources"
        if location := own_location(locked, self.project.root):
            return plain_wheel(
                fetch(location, sources), locked.subdirectory, self.python, self.runner
            )
        if locked.source and not any(file.url for file in locked.files):
            url = (
                locked.source
                if "://" in locked.source
                else (self.project.root / locked.source).as_uri()
            )
            path = self._indexes.download(url, self.scratch)
        elif file := self._stock_of(locked):
            path = downloaded(file, self._indexes)
        elif lock.states_markers:
            raise TierwheelError(
                f"there is no file of {locked.requirement} for Python {self.python.version} on "
                "this machine. Lock a version that has one, or take that Python out of the recipe"
            )
        else:
            return None
        if path.suffix == ".whl":
            return path
        return plain_wheel(
            fetch(Sdist(path), sources), locked.subdirectory, self.python, self.runner
        )

    def _stock_of(self, locked: LockedPackage) -> ListedFile | None:
        """What hosts would get without the recipe. A lock may name our wheel alone."""
        host, is_rebuilt = Host(BASELINE, self.python.tags), locked.project in self.project.rebuilt
        files = [file for file in locked.files if file.url]
        has_stock = installer_choice((file for file in files if file.is_stock), host)
        if not files or (is_rebuilt and not has_stock and not all(f.is_stock for f in files)):
            listed = self._indexes.release_of(locked)
            files = [f for f in listed if f.suits(self.python.markers["python_full_version"])]
            files = files if is_rebuilt else list(filter(locked.allows, files))
        for _, of_a_version in groupby(files, lambda file: file.name.version):
            release = list(of_a_version)
            stock = installer_choice((file for file in release if file.is_stock), host)
            sdist = next((file for file in release if not file.name.is_wheel), None)
            ours = installer_choice(release, host)
            if found := stock or ((sdist or ours) if is_rebuilt else (ours or sdist)):
                return found
        return None
