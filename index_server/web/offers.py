"""The one command that a release's page shows, and the one file that it promises."""

from dataclasses import dataclass

from index_server.web.grid import Grid, GridRow
from tierwheel.coverage.rule import Delivery
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE


@dataclass(frozen=True)
class Offer:
    # Otherwise it is plain pip, on the view for any CPU.
    needs_client: bool
    # The hosts that the promise is for. The table speaks for the rest.
    row: GridRow
    file: ListedFile

    @property
    def lacks_multi(self) -> bool:
        """Whether it was left out, withdrawn or never made."""
        on_any_cpu = self.row.cells[0].best
        has_multi = on_any_cpu and on_any_cpu.contains and on_any_cpu.yanked is None
        return self.file.tier != BASELINE and not has_multi


def offer_of(grid: Grid) -> Offer | None:
    """None where neither command would install anything."""
    if any(_gains(cell, row.cells[0]) for row in grid.rows for cell in row.cells):
        offers = [Offer(True, row, best) for row in grid.rows if (best := row.cells[-1].best)]
    else:
        agreed = (row for row in grid.rows if len(row.cells[0].taken) == 1)
        offers = [Offer(False, row, row.cells[0].taken[0]) for row in agreed]
    return max(offers, key=_prominence, default=None)


def _gains(cell: Delivery, on_any_cpu: Delivery) -> bool:
    """Whether `tierwheel install`, which refuses a yanked file, does better than plain pip."""
    if not cell.best or cell.best.yanked is not None or on_any_cpu.taken == (cell.best,):
        return False
    return not (on_any_cpu.is_sure and on_any_cpu.taken[0].contains)


def _prominence(offer: Offer) -> tuple[object, ...]:
    """The best build, on the commonest hosts. Among equals the first row is the newest Python's."""
    file, row = offer.file, offer.row
    is_current = row.system.last is None
    return file.yanked is None, file.merit, file.name.is_wheel, len(row.cells), is_current
