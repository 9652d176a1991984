"""Which install commands a release's page shows, and what each promises. Read off the grid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from index_server.web.grid import Cell, Grid, Row
from index_server.web.releases import ShownFile
from tierwheel.tiers import BASELINE, Tier


@dataclass(frozen=True)
class Caveat:
    """Hosts for which a command does not end well."""

    outcome: str
    # Empty for every host.
    rows: list[Row]
    # The highest of the tiers that it holds for, where the command serves several.
    tier: Tier | None = None


@dataclass(frozen=True)
class Offer:
    """Plain pip or uv, on one tier's view."""

    tier: Tier
    # None where no host gets what the view is for, so that there is no command to show.
    gets: ShownFile | None
    caveats: list[Caveat]
    # What hosts get for which nothing better was built.
    elsewhere: list[str]


@dataclass(frozen=True)
class Offers:
    any_cpu: Offer
    by_tier: list[Offer]
    # Of `tierwheel install`.
    client_caveats: list[Caveat]
    # Whether it can do better than `any_cpu` for some host.
    client_helps: bool

    @property
    def multi(self) -> ShownFile | None:
        gets = self.any_cpu.gets
        return gets if gets and gets.listed.contains and gets.state == "available" else None


def offers_of(grid: Grid) -> Offers:
    any_cpu, *by_tier = (_offer(grid, column) for column in range(len(grid.tiers)))
    return Offers(
        any_cpu,
        [offer for offer in by_tier if offer.gets or offer.caveats],
        list(_client_caveats(grid)),
        client_helps=any(
            cell and cell.best and row.cells[0] and (cell.best,) != row.cells[0].taken
            for row in grid.rows
            for cell in row.cells
        ),
    )


def _offer(grid: Grid, column: int) -> Offer:
    tier = grid.tiers[column]
    cells = [(row, cell) for row in grid.rows if (cell := row.cells[column])]
    taken = (file for _, cell in cells for file in cell.taken if file.listed.tier == tier)
    gets = max(taken, key=_worth, default=None)
    if not gets and tier != BASELINE:  # Only a wheel that installers pass over needs a word.
        cells = [(row, cell) for row, cell in cells if cell.best and cell.best.listed.tier == tier]
    troubled = defaultdict(list)
    for row, cell in cells:
        if not cell.is_sure:
            troubled[_outcome(cell)].append(row)
    others = {cell.taken[0].build for _, cell in cells if cell.is_sure}
    return Offer(
        tier,
        gets,
        [Caveat(outcome, _unless_all(rows, grid)) for outcome, rows in troubled.items()],
        sorted(others - {gets.build}) if gets else [],
    )


def _client_caveats(grid: Grid) -> Iterator[Caveat]:
    troubled = defaultdict(list)
    for row in grid.rows:
        highest = {
            _in_words([cell.best] if cell.best else []): cell.tier
            for cell in filter(None, row.cells)
            if not cell.best or cell.best.state == "yanked"
        }
        for outcome, tier in highest.items():
            troubled[outcome, None if tier == grid.tiers[-1] else tier].append(row)
    return (Caveat(text, _unless_all(rows, grid), tier) for (text, tier), rows in troubled.items())


def _outcome(cell: Cell) -> str:
    words = _in_words(cell.taken)
    if cell.taken[1:]:
        return f"{words}, depending on the installer"
    if cell.best and cell.is_outranked:
        return f"{words} and not {cell.best.build}, because installers prefer its tags"
    return words


def _in_words(files: Iterable[ShownFile]) -> str:
    names = (f"the yanked {f.build} build" if f.state == "yanked" else f.build for f in files)
    return " or ".join(names) or "nothing"


def _worth(file: ShownFile) -> tuple[object, ...]:
    return file.state == "available", file.listed.merit, file.listed.name.is_wheel


def _unless_all(rows: list[Row], grid: Grid) -> list[Row]:
    return rows if len(rows) < len(grid.rows) else []
