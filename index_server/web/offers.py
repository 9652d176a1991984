"""Which install commands a release's page shows, and what each promises. Read off the grid."""

from collections import defaultdict
from dataclasses import dataclass

from index_server.web.grid import Grid, GridRow
from tierwheel.coverage.rule import Delivery, build_of, in_words
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, Tier

# The hosts for which a command does not end well: by what they get, and by the highest tier that
# this holds for, if the command serves several.
Caveats = dict[tuple[str, Tier | None], list[GridRow]]


@dataclass(frozen=True)
class Offer:
    """Plain pip or uv, on one tier's view."""

    tier: Tier
    # None where no host gets what the view is for, so that there is no command to show.
    gets: ListedFile | None
    caveats: Caveats
    # What hosts get for which nothing better was built.
    elsewhere: list[str]


class Offers:
    def __init__(self, grid: Grid) -> None:
        self.any_cpu, *self.by_tier = (_offer(grid, tier) for tier in grid.tiers)
        gets = self.any_cpu.gets
        self.has_multi = bool(gets and gets.contains and gets.yanked is None)
        cells = [(row.cells[0], cell) for row in grid.rows for cell in row.cells if cell.best]
        # `tierwheel install` comes first where it does better than the command for any CPU.
        self.client_leads = not gets or any(
            cell.rival or (not self.has_multi and (cell.best,) != any_cpu.taken)
            for any_cpu, cell in cells
        )
        self.client_caveats: Caveats = defaultdict(list)
        for row in grid.rows:
            troubled = (cell for cell in row.cells if not cell.best or cell.best.yanked is not None)
            highest = {in_words(filter(None, [cell.best])): cell.host.tier for cell in troubled}
            for outcome, tier in highest.items():
                self.client_caveats[outcome, None if tier == grid.tiers[-1] else tier].append(row)


def _offer(grid: Grid, tier: Tier) -> Offer:
    cells = [(row, cell) for row in grid.rows for cell in row.cells if cell.host.tier == tier]
    taken = (cell.gets for _, cell in cells if cell.gets and cell.gets.tier == tier)
    gets = max(taken, key=lambda f: (f.yanked is None, f.merit, f.name.is_wheel), default=None)
    if not gets and tier != BASELINE:  # Only a wheel that installers pass over needs a word.
        cells = [(row, cell) for row, cell in cells if cell.best and cell.best.tier == tier]
    caveats: Caveats = defaultdict(list)
    others = set()
    for row, cell in cells:
        if cell.gets and cell.is_sure:
            others.add(build_of(cell.gets))
        else:
            caveats[_outcome(cell), None].append(row)
    return Offer(tier, gets, caveats, sorted(others - {build_of(gets)}) if gets else [])


def _outcome(cell: Delivery) -> str:
    words = in_words(cell.taken)
    if cell.taken[1:]:
        return f"{words}, depending on the installer"
    if cell.best and cell.rival:
        return f"{words} and not {build_of(cell.best)}, because installers prefer its tags"
    return words
