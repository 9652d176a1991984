"""Gets the files of a lock onto this machine.

pip does not do this. It would need the index's token while it runs packages' code, and it would
look for a private name on a public index.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import quote

from builder.cache import cache_root, filled_once
from builder.environment import Environment
from builder.inputs.recipes.locking import own_location
from builder.inputs.recipes.model import Project
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.locations import Sdist
from builder.project.own import plain_wheel
from builder.project.resolving import left_open, resolve
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError
from tierwheel.locks.model import LockedPackage, LockKind
from tierwheel.python.interpreter import Interpreter
from tierwheel.ranking import Host, ListedFile, installer_choice
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import FileName

_EXTRAS = re.compile(r"\[[\w\s,.-]+\](?=\s*(?:[=@;<>!~]|$))")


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
    scratch: Path
    _indexes: PipIndexes = field(default_factory=PipIndexes)
    # By name, the files that pip was told of.
    _listed: dict[str, ListedFile] = field(default_factory=dict)

    def wheels(self) -> dict[str, Path]:
        """By project, with stock in place of any of the recipe's."""
        lock, fixed, asked = self.project.lock, dict[str, Path](), []
        for locked in lock.for_host(self.python.markers, with_optional=True):
            if not locked.source and not locked.release:
                asked.append(locked.line)
            elif path := self._wheel_of(locked):
                fixed[name := FileName.parse(path.name).project] = path
                asked.append(name + "".join(_EXTRAS.findall(locked.line)[:1]))
        is_complete = lock.kind is not LockKind.REQUIREMENTS
        if is_complete or not (wanted := list(left_open(asked, fixed, self.python.markers))):
            return fixed
        environment = Environment.create(self.python, self.scratch / "pip", self.runner)
        pins = [f"{name}=={FileName.parse(path.name).version}" for name, path in fixed.items()]
        constraints = [*lock.constraints, *pins]
        more = resolve(wanted, constraints, partial(self._for_pip, fixed), environment)
        return {FileName.parse(path.name).project: path for path in more} | fixed

    def _for_pip(self, fixed: Mapping[str, Path], path: str) -> Path:
        """A page or a file. A pinned version has its one wheel."""
        project, _, filename = path.partition("/")
        pinned = fixed.get(project)
        if pinned and filename == pinned.name:
            return pinned
        if filename:
            return downloaded(self._listed[filename], self._indexes)
        is_indexed = any(not each.source for each in self.project.lock.named(project))
        names = self._list(project) if is_indexed or not pinned else []
        if pinned:  # An sdist may need another version to build.
            version = FileName.parse(pinned.name).version
            names = [pinned.name, *(n for n in names if self._listed[n].name.version != version)]
        page = self.scratch / "page.html"
        page.write_text("".join(f'<a href="{quote(name)}"></a>' for name in names))
        return page

    def _list(self, project: str) -> list[str]:
        """All its files come from one index: ours, if that has any."""
        index = self.project.lock.packages[0].index
        every_version = LockedPackage(project, "", index=index, line=f"{project}>=0.dev0")
        try:
            files = self._files_on_an_index(every_version)
        except TierwheelError:
            if self._indexes.failures:
                raise
            return []  # No index has it, and pip may find a way without it.
        self._listed |= {file.filename: file for file in files}
        return [f.filename for f in files if f.is_stock or project not in self.project.rebuilt]

    def _files_on_an_index(self, locked: LockedPackage) -> list[ListedFile]:
        version = self.python.markers["python_full_version"]
        return [file for file in self._indexes.release_of(locked) if file.suits(version)]

    def _wheel_of(self, locked: LockedPackage) -> Path | None:
        """None for what an older lock lists for other systems."""
        location = own_location(locked, self.project.root)
        if not location:
            if not (path := self._download(locked)) or path.suffix == ".whl":
                return path
            location = Sdist(path)
        source = fetch(location, cache_root() / "sources")
        return plain_wheel(source, locked.subdirectory, self.python, self.runner)

    def _download(self, locked: LockedPackage) -> Path | None:
        if (place := locked.source) and not any(file.url for file in locked.files):
            url = place if "://" in place else (self.project.root / place).as_uri()
            return self._indexes.download(url, self.scratch)
        if not (file := self._stock_of(locked)) and self.project.lock.states_markers:
            raise TierwheelError(
                f"there is no file of {locked.requirement} for Python {self.python.version} on "
                "this machine. Lock a version that has one, or take that Python out of the recipe"
            )
        return downloaded(file, self._indexes) if file else None

    def _stock_of(self, locked: LockedPackage) -> ListedFile | None:
        """What hosts would get without the recipe. A lock may name our wheel alone."""
        host, is_rebuilt = Host(BASELINE, self.python.tags), locked.project in self.project.rebuilt
        files = [file for file in locked.files if file.url]
        has_stock = installer_choice((file for file in files if file.is_stock), host)
        if not files or (is_rebuilt and not has_stock and not all(f.is_stock for f in files)):
            files = self._files_on_an_index(locked)
            files = files if is_rebuilt else list(filter(locked.allows, files))
        stock = installer_choice((file for file in files if file.is_stock), host)
        sdist = next((file for file in files if not file.name.is_wheel), None)
        ours = installer_choice(files, host)
        return stock or ((sdist or ours) if is_rebuilt else (ours or sdist))
