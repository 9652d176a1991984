"""What each kind of host gets of a release, at each tier. Every answer is the ranking's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from packaging.tags import Tag

from index_server.web.hosts import Band, System, pythons_for, systems_of
from index_server.web.releases import Release, ShownFile
from tierwheel.ranking import Host, ListedFile, best_choice, pinned_choices, view
from tierwheel.tiers import BASELINE, TIERS, Tier, highest, in_order
from tierwheel.wheels.tags import dotted, python_version, tags_taken_by

# Kinds of host, times the files that each must look at. numpy needs about 3,000.
MAX_WORK = 50_000


@dataclass(frozen=True)
class Cell:
    """The answer for the hosts of one row and one tier."""

    tier: Tier
    # What plain pip and uv take from the tier's view: two files where installers disagree.
    taken: tuple[ShownFile, ...]
    # What `tierwheel install` ends with.
    best: ShownFile | None
    # A better wheel than that, which was yanked or deleted.
    withdrawn: ShownFile | None

    @property
    def code(self) -> Tier:
        """The tier of the code that then runs, which a multi wheel picks at import."""
        held = (
            tier for file in self.taken[:1] for tier in (file.listed.tier, *file.listed.contains)
        )
        return highest([BASELINE, *filter(self.tier.runs, held)])

    @property
    def is_outranked(self) -> bool:
        """Whether an installer settles for other code than the best."""
        best = self.best
        return best is not None and any(
            file.state == "available"
            and file.listed.merit < best.listed.merit
            and best.listed.tier not in file.listed.contains[1:]
            for file in self.taken
        )

    @property
    def has_yanked(self) -> bool:
        return any(file.state == "yanked" for file in self.taken)

    @property
    def is_sure(self) -> bool:
        """Every installer takes one file, and it is the right one."""
        return len(self.taken) == 1 and not self.has_yanked and not self.is_outranked


@dataclass(frozen=True)
class Row:
    python: Band
    system: Band
    # One for each tier of the grid, and None where the architecture has no such tier.
    cells: tuple[Cell | None, ...]
    # It stands only for the hosts that no row above it does.
    is_the_rest: bool = False

    @property
    def place(self) -> str:
        if not self.is_the_rest:
            return str(self.system)
        return "Any other host" if self.system.tag == "any" else f"Any other {self.system} host"

    @property
    def has_tiers(self) -> bool:
        files = (f for cell in self.cells if cell for f in (cell.best, cell.withdrawn) if f)
        return not all(file.listed.is_stock for file in files)


class Grid:
    def __init__(self, release: Release) -> None:
        self._shown = {file.listed.filename: file for file in release.files}
        files = [file.listed for file in release.files]
        held = (tier for file in files for tier in (file.tier, *file.contains) if tier.is_known)
        self.tiers = in_order([*(tier for tier in TIERS if tier.built_by_default), *held])
        self._platforms = {tag.platform for file in files for tag in file.name.tags}
        self.rows: list[Row] = []
        systems = systems_of(files)
        pythons = [pythons_for(system.files) for system in systems]
        self.is_too_large = sum(map(_work, systems, pythons)) > MAX_WORK
        if self.is_too_large:
            return
        listed = [file.listed for file in release.files if file.is_listed]
        self._views = {tier: {f.filename for f in view(listed, tier)} for tier in self.tiers}
        narrower: list[System] = []
        for system, families in zip(systems, pythons, strict=True):
            is_the_rest = any(system.platform.covers(other.platform) for other in narrower)
            rows = [row for bands in families for row in self._rows(system, bands)]
            self.rows += [replace(row, is_the_rest=is_the_rest) for row in rows]
            narrower += [system] if rows else []

    def _rows(self, system: System, pythons: Sequence[Band]) -> list[Row]:
        """Neighbours that fare alike share a row. The newest Python comes first."""
        finished: list[Row] = []
        growing: dict[object, Row] = {}
        for python in pythons:
            earlier, growing = growing, {}
            for row in self._rows_of_one_python(system, python):
                key = row.system, row.cells
                start = earlier.pop(key, row)
                growing[key] = replace(row, python=start.python.through(python))
            finished += earlier.values()
        rows = sorted([*finished, *growing.values()], key=lambda row: row.system.first)
        return sorted(rows, key=lambda row: row.python.first, reverse=True)

    def _rows_of_one_python(self, system: System, python: Band) -> Iterator[Row]:
        answers = ((band, self._cells(system, python, band)) for band in system.versions)
        for cells, group in groupby(answers, lambda answer: answer[1]):
            bands = [band for band, _ in group]
            if cells:
                yield Row(python, bands[0].through(bands[-1]), cells)

    def _cells(self, system: System, python: Band, band: Band) -> tuple[Cell | None, ...]:
        """Empty where no file of the system's own fits, which leaves the host to a catch-all."""
        interpreter, abi = python.tag.split("-")
        tag = Tag(interpreter, abi, band.tag)
        tags, version = tags_taken_by(tag, among=self._platforms), dotted(python_version(tag))
        taken = set(tags)
        fitting = [
            file
            for file in system.files
            if (not file.name.is_wheel or not taken.isdisjoint(file.name.tags))
            and (not version or file.suits(version))
        ]
        if system.own.isdisjoint(file.filename for file in fitting):
            return ()
        architectures = system.platform.architectures
        return tuple(
            self._cell(fitting, Host(tier, tags))
            if not architectures or tier.architecture in (None, *architectures)
            else None
            for tier in self.tiers
        )

    def _cell(self, files: Sequence[ListedFile], host: Host) -> Cell:
        listed = [file for file in files if file.filename in self._views[host.tier]]
        taken = pinned_choices(listed, host)
        best = best_choice(listed, host) or next(iter(taken), None)
        gone = (f for f in files if self._shown[f.filename].state != "available" and host.takes(f))
        lost = max(gone, key=lambda file: file.merit, default=None)
        is_missed = lost and lost not in taken and not (best and best.merit >= lost.merit)
        return Cell(
            host.tier,
            tuple(self._shown[file.filename] for file in taken),
            self._shown[best.filename] if best else None,
            self._shown[lost.filename] if lost and is_missed else None,
        )


def _work(system: System, pythons: Sequence[Sequence[Band]]) -> int:
    return len(system.versions) * sum(map(len, pythons)) * len(system.files)
