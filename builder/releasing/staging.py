"""The folder in which `release` keeps what is built until it is published.

Each entry appears whole, so a run that is killed is taken up from there. In CI, the folder travels
from the jobs that build to the one that publishes.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from pathlib import Path

import msgspec

from builder.building.planning.inputs import digest_of
from builder.dist import LocalFile, collect
from builder.releasing.figure import Figure
from builder.releasing.plan import Need, Row
from tierwheel.errors import TierwheelError
from tierwheel.index.published import Declined
from tierwheel.wheels.name import SUFFIXES

_NOTE = "entry.json"


class Entry(msgspec.Struct):
    """What lies beside an entry's files. It is a build, an sdist or a figure."""

    package: str
    row: Row | None = None
    declined: Declined | None = None
    figure: Figure | None = None

    def is_for(self, package: str, python: str) -> bool:
        """An sdist is for every Python."""
        of_one = self.row or self.figure
        return self.package == package and (not of_one or of_one.python == python)


class Staging:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def of_build(self, need: Need) -> Path:
        source = need.own_source and need.own_source.sha256
        digest = digest_of(need.settings, need.tiers, source)[:8]
        return self.folder / f"{need.published.name}-{need.version}-py{need.python}-{digest}"

    def of_sdist(self, need: Need) -> Path:
        source = need.own_source.sha256[:8] if need.own_source else ""
        return self.folder / f"{need.published.name}-{need.version}-sdist-{source}"

    def of_figure(self, need: Need) -> Path:
        return self.folder / f"{need.published.name}-figure-py{need.python}"

    def places(self) -> list[Path]:
        return sorted(note.parent for note in self.folder.glob(f"[!.]*/{_NOTE}"))

    @contextmanager
    def filling(self, place: Path, entry: Entry) -> Iterator[Path]:
        """A folder for its files. The block may still change the entry."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tierwheel-", dir=self.folder) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            yield draft
            (draft / _NOTE).write_bytes(msgspec.json.encode(entry))
            self.discard(place)
            draft.rename(place)

    def keep_only(self, places: Sequence[Path], among: Set[tuple[str, str]]) -> None:
        """Of these packages and Pythons, discards what an earlier recipe or source left."""
        for place in set(self.places()) - set(places):
            entry = entry_at(place)
            if entry and any(entry.is_for(package, python) for package, python in among):
                self.discard(place)

    def discard(self, place: Path) -> None:
        # The note goes first, since what has none is no entry.
        (place / _NOTE).unlink(missing_ok=True)
        shutil.rmtree(place, ignore_errors=True)


def entry_at(place: Path) -> Entry | None:
    try:
        return msgspec.json.decode((place / _NOTE).read_bytes(), type=Entry)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise TierwheelError(f"{place} is damaged ({error}). Remove that folder") from error


def files_at(place: Path) -> list[LocalFile]:
    return collect(path for path in sorted(place.glob("*")) if path.name.endswith(SUFFIXES))
