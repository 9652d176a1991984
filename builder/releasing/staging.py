"""The folder in which `release` keeps what is built until it is published.

Each package and Python has a folder in it, which counts once it has its note. So a run that is
killed is taken up from there. In CI, it travels from the jobs that build to the one that publishes.
"""

import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from builder.dist import LocalFile, collect
from builder.releasing.figure import Figure
from builder.releasing.plan import Row
from tierwheel.errors import TierwheelError
from tierwheel.files import rewrite
from tierwheel.index.published import Declined
from tierwheel.wheels.name import SUFFIXES

# Such a folder gets removed, so its name must be none that a user would give.
_SUFFIX = ".staged"
_NOTE = "note.json"


class Note(msgspec.Struct):
    # A digest of all that the build came from.
    inputs: str
    row: Row
    declined: Declined | None = None
    # Of its wheel together with the others for that Python.
    figure: Figure | None = None


@dataclass
class Staged:
    folder: Path
    note: Note

    @classmethod
    def read(cls, folder: Path) -> "Staged | None":
        try:
            return cls(folder, msgspec.json.decode((folder / _NOTE).read_bytes(), type=Note))
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise TierwheelError(f"{folder} is damaged ({error}). Remove that folder") from error

    @cached_property
    def files(self) -> list[LocalFile]:
        """A build's own code may have written here, so no other project's file is believed."""
        found = collect(p for p in sorted(self.folder.glob("[!.]*")) if p.name.endswith(SUFFIXES))
        return [file for file in found if file.name.project == self.note.row.package]

    def save(self) -> None:
        rewrite(self.folder / _NOTE, msgspec.json.encode(self.note))


def folder_of(row: Row, output: Path) -> Path:
    return output / f"{row.package}-py{row.python}{_SUFFIX}"


def staged_in(output: Path) -> list[Staged]:
    return list(filter(None, map(Staged.read, sorted(output.glob(f"*{_SUFFIX}")))))


def discard(folder: Path) -> None:
    (folder / _NOTE).unlink(missing_ok=True)  # First, so that what is left does not count.
    shutil.rmtree(folder, ignore_errors=True)
