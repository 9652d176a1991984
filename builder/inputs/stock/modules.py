"""The stock wheel that a build of single modules starts from, and the binaries in it."""

import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import msgspec

from builder.cache import filled_once
from builder.elf import Elf, read_elf, without_hash
from builder.inputs.sources.fetch import Source, pip_places
from builder.inputs.stock.finding import StockFinder, closest
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import WheelName

SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_WHOLE = "Leave out --module, or the recipe's 'modules', to build the whole package"


class Listing(msgspec.Struct):
    """What pip's indexes said of the stock wheel."""

    filename: str
    sha256: str
    uploaded_at: datetime | None
    # The release's stock wheels that some host could take in its place.
    rivals: list[str]


@dataclass(frozen=True)
class StockModules:
    wheel: Path
    listing: Listing
    # Unpacked, by their paths in the wheel.
    binaries: Mapping[str, Elf]
    # Those to rebuild.
    chosen: tuple[str, ...]

    @property
    def name(self) -> WheelName:
        return WheelName.parse(self.wheel.name)

    @property
    def neighbours(self) -> dict[str, Elf]:
        """The project's own binaries that stay as they are."""
        others = (name for name in self.binaries if name not in self.chosen)
        return {name: self.binaries[name] for name in others if not is_bundled(name)}

    def carried(self, library: str) -> Elf | None:
        """The wheel's own copy of a library that one of its binaries needs."""
        found = (elf for name, elf in self.binaries.items() if PurePosixPath(name).name == library)
        return next(found, None)


def is_bundled(path: str) -> bool:
    """A library that a repair tool copied in, and that the sdist therefore does not build."""
    return ".libs/" in path or without_hash(path) != path


def fetch_stock_modules(
    source: Source, release: WheelName, patterns: Sequence[str], cache: Path
) -> StockModules:
    """`release` is named like a wheel for the job's Python and platform."""

    def fill(draft: Path) -> None:
        finder, marker = StockFinder(), Marker(BASELINE, source.description, source.sha256)
        rivals = finder.public(release, marker)
        if not (found := closest(rivals, release)):
            raise TierwheelError(f"{source.description} has no stock wheel for this Python")
        draft.mkdir()
        stock = finder.fetch(found, draft)
        with open_archive(stock.path) as archive:
            libraries = [name for name in archive.namelist() if SHARED_LIBRARY.search(name)]
            archive.extractall(draft / "files", libraries)
        names = [rival.filename for rival in rivals]
        listing = Listing(stock.path.name, stock.sha256, found.uploaded_at, names)
        (draft / "listing.json").write_bytes(msgspec.json.encode(listing))

    try:
        folder = filled_once(cache / "sources", f"{source.sha256} {release} {pip_places()}", fill)
    except TierwheelError as error:
        raise TierwheelError(f"single modules go into a stock wheel: {error}. {_WHOLE}") from error
    listing = msgspec.json.decode((folder / "listing.json").read_bytes(), type=Listing)
    binaries = _binaries_in(folder / "files")
    return StockModules(folder / listing.filename, listing, binaries, _chosen(binaries, patterns))


@functools.cache
def _binaries_in(folder: Path) -> dict[str, Elf]:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return {file.relative_to(folder).as_posix(): elf for file in files if (elf := read_elf(file))}


def _chosen(binaries: Mapping[str, Elf], patterns: Sequence[str]) -> tuple[str, ...]:
    own, chosen = [name for name in binaries if not is_bundled(name)], set()
    for pattern in patterns:
        if not (found := {name for name in own if name == pattern or fnmatchcase(name, pattern)}):
            nearest = difflib.get_close_matches(pattern, map(pattern_for, own), cutoff=0)
            way_out = f"The nearest are: {', '.join(nearest)}" if nearest else _WHOLE
            raise TierwheelError(f"the stock wheel has no compiled module {pattern!r}. {way_out}")
        chosen |= found
    return tuple(sorted(chosen))


def pattern_for(module: str) -> str:
    """One that holds for every Python."""
    return re.sub(r"\.(cpython-[^/]+|abi3)\.so$", ".*", module)
