"""Finds the files that a shipment will stand beside, and what its wheels lack of stock's."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from builder.inputs.stock.comparison import compare, summary
from builder.inputs.stock.finding import NotPublic, StockFinder, closest, rivals_of
from builder.publishing.shipment import Shipment
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient
from tierwheel.ranking import ListedFile
from tierwheel.wheels.reader import Wheel


def page_after(client: IndexClient, shipment: Shipment) -> list[ListedFile]:
    """What the index would list of the shipment's versions."""
    before, overlay = shipment.before, shipment.overlay
    # To ask for a new private name would make the index fetch upstream's project of that name.
    listed = client.offered(before.name) if before.files or overlay else []
    if not overlay:
        hosted = {file.filename for file in before.files}
        listed = [file for file in listed if file.filename in hosted]
    elif not before.overlay and (before.files or before.overlay is False):
        # The index hides upstream's files until this very publish.
        finder = StockFinder()
        listed += [rival for file in shipment.files for rival in finder.by_name(file.name)]
    page = {file.filename: file for file in [*listed, *(f.listed for f in shipment.to_send)]}
    return [file for file in page.values() if file.name.version in shipment.versions]


def lacks(client: IndexClient, shipment: Shipment, page: Sequence[ListedFile]) -> Iterator[str]:
    """A wheel that was adopted, or built where no index answered, is compared now."""
    finder = StockFinder(client.access)

    def stock_of(wheel: Wheel) -> ListedFile | None:
        release = (f for f in page if f.name.version == wheel.name.version and f.yanked is None)
        rivals = [file for file in rivals_of(wheel.name, release) if file.url]
        # A private project's release must not wait for a public index.
        with suppress(TierwheelError if shipment.is_found_private else NotPublic):
            rivals = rivals or finder.public(wheel.name, wheel.marker)
        return closest(rivals, wheel.name)

    with tempfile.TemporaryDirectory() as scratch:
        fetch = cache(partial(finder.fetch, folder=Path(scratch)))
        for wheel in (file.wheel for file in shipment.to_send if file.wheel):
            record = wheel.marker.stock if wheel.marker else None
            try:
                if wheel.marker and not record and (found := stock_of(wheel)):
                    stock = fetch(found).wheel
                    record = compare(wheel, stock, {}) if stock else None
            except TierwheelError as error:
                yield (
                    f"could not tell what {wheel.name} lacks: {error}. "
                    "Try again, or if the project is private, pass --allow-lacking"
                )
            if record and summary(record):
                yield (
                    f"{wheel.name}: {summary(record)}. Build it with that, name it in the "
                    "recipe's 'may-lack', or pass --allow-lacking"
                )
