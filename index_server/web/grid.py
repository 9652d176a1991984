"""Lays out what each kind of host gets of a release as a table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, islice

from index_server.web.releases import ShownRelease
from tierwheel.coverage.hosts import Band, every_host, joined, tiers_of
from tierwheel.coverage.rule import Delivery, coverage
from tierwheel.ranking import ListedFile
from tierwheel.wheels.tags import Platform

# Kinds of host, times the release's files. numpy needs about 20,000.
MAX_WORK = 300_000


@dataclass(frozen=True)
class GridRow:
    python: Band
    system: Band
    # One for each tier that the architecture has.
    cells: tuple[Delivery, ...]
    # It stands only for the hosts that no row above it does.
    is_the_rest: bool = False

    @property
    def place(self) -> str:
        if not self.is_the_rest:
            return str(self.system)
        return "Any other host" if self.system.tag == "any" else f"Any other {self.system} host"

    @property
    def files(self) -> list[ListedFile]:
        return [f for cell in self.cells for f in (*cell.taken, cell.best, cell.missed) if f]

    @property
    def has_tiers(self) -> bool:
        return not all(file.is_stock for file in self.files)

    @property
    def is_telling(self) -> bool:
        """False where its hosts get nothing, or only what a row for more systems shows."""
        named = {t.platform for file in self.files for t in file.name.tags}
        systems = {Platform.parse(tag).system for tag in named} | {"any"}
        return bool(self.files) and Platform.parse(self.system.tag).system in systems


class Grid:
    """For hosts that pin the release, as the page's commands do."""

    def __init__(self, release: ShownRelease) -> None:
        files = [file.listed for file in release.files]
        hosts = list(islice(every_host(files, release.version), MAX_WORK // len(files) + 1))
        self.is_too_large = len(hosts) * len(files) > MAX_WORK
        self.tiers = tiers_of(files)
        self.rows: list[GridRow] = []
        if self.is_too_large:
            return
        listed = [file.listed for file in release.files if file.is_listed]
        gone = [file.listed for file in release.files if not file.is_listed]
        deliveries = coverage(listed, hosts, gone)
        for _, of_one_system in groupby(deliveries, lambda found: found.host.system.family):
            rows = _rows(of_one_system)
            above = [Platform.parse(row.system.tag) for row in self.rows]
            is_the_rest = any(map(Platform.parse(rows[0].system.tag).covers, above))
            self.rows += [replace(row, is_the_rest=is_the_rest) for row in rows if row.is_telling]


def _rows(deliveries: Iterator[Delivery]) -> list[GridRow]:
    """Neighbours that fare alike share a row. The newest Python comes first."""
    systems, pythons = defaultdict(list), defaultdict(list)
    for (python, system), alike in groupby(deliveries, lambda d: (d.host.python, d.host.system)):
        systems[python, tuple(alike)].append(system)
    for (python, cells), bands in systems.items():
        for system in joined(bands):
            pythons[system, cells].append(python)
    rows = [GridRow(python, *rest) for rest, bands in pythons.items() for python in joined(bands)]
    rows.sort(key=lambda row: row.system.first)
    rows.sort(key=lambda row: row.python.first, reverse=True)
    return sorted(rows, key=lambda row: row.python.family)
