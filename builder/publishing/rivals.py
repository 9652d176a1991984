"""How a release will fare beside the stock wheels, asked before it is sent."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from builder.dist import LocalFile
from builder.inputs.stock.comparison import compare, summary
from builder.inputs.stock.finding import NotPublic, StockFinder, closest, rivals_of
from builder.publishing.advice import outranked_tiers
from builder.publishing.api import IndexApi
from builder.publishing.plan import Plan
from tierwheel.console import warn
from tierwheel.errors import TierwheelError
from tierwheel.index.client import NotOnIndex
from tierwheel.ranking import ListedFile
from tierwheel.wheels.marker import StockRecord
from tierwheel.wheels.reader import Wheel


def check_beside_stock(api: IndexApi, plan: Plan, overlay: bool | None, *, strict: bool) -> None:
    """Warns. If `strict`, a missing module, a win for stock or no answer refuses the release."""
    faults: list[str] = []
    try:
        stock = _stock_on_the_page(api, plan, overlay)
        faults += _wins_of(stock, plan)
        for wheel in (file.wheel for file in plan.to_send if file.wheel and file.wheel.marker):
            record = wheel.marker and wheel.marker.stock
            record = record or (_compare_now(wheel, stock, api) if strict else None)
            if record and record.missing_modules:
                way_out = "Build it with its libraries, or waive that in the recipe's 'may-lack'"
                faults.append(f"{wheel.name}: {summary(record)}. {way_out}")
            elif record and summary(record):
                warn(f"{wheel.name}: {summary(record)}")
    except TierwheelError as error:
        faults.append(f"{plan.before.name} could not be set beside its stock wheels: {error}")
    if faults and strict:
        others = f" ({len(faults) - 1} more such faults)" if faults[1:] else ""
        raise TierwheelError(f"{faults[0]}{others}. With --strict, nothing was published")
    for fault in faults:
        warn(fault)


def _stock_on_the_page(api: IndexApi, plan: Plan, overlay: bool | None) -> list[ListedFile]:
    """Those that will stand beside the tiers."""
    before, tiers = plan.before, _tiers_of(plan)
    files = [file.listed for file in plan.to_send] + [file.listed for file in before.offered]
    if tiers and (before.overlay if overlay is None else overlay):
        if before.overlay or (before.overlay is None and not before.files):
            with suppress(NotOnIndex):
                files += api.client.files_of(before.name)
        else:  # The index hides upstream's files until this very publish.
            finder = StockFinder()
            files += [rival for tier in tiers for rival in finder.by_name(tier.name)]
    return [file for file in files if file.is_stock and file.yanked is None]


def _tiers_of(plan: Plan) -> list[LocalFile]:
    return [f for f in plan.files if not f.listed.is_stock and f.sha256 not in plan.left_out]


def _wins_of(stock: list[ListedFile], plan: Plan) -> Iterator[str]:
    tiers = {file.listed for file in _tiers_of(plan)}
    for version in sorted({tier.name.version for tier in tiers}):
        ours = [tier for tier in tiers if tier.name.version == version]
        theirs = [file for file in stock if file.name.version == version]
        earlier = (file.listed for file in plan.before.offered)
        ours += [file for file in earlier if file.name.version == version and not file.is_stock]
        rivals = {rival for tier in ours for rival in rivals_of(tier.name, theirs)}
        found = outranked_tiers([*ours, *rivals]) if rivals else {}
        yield from (warning for (taken, _), warning in found.items() if taken.is_stock)


def _compare_now(wheel: Wheel, on_the_page: list[ListedFile], api: IndexApi) -> StockRecord | None:
    """For a wheel that was adopted, or built where no index answered."""
    same_release = (file for file in on_the_page if file.name.version == wheel.name.version)
    finder = StockFinder(api.client.access)
    rivals = [file for file in rivals_of(wheel.name, same_release) if file.url]
    with suppress(NotPublic):
        rivals = rivals or finder.public(wheel.name, wheel.marker)
    with tempfile.TemporaryDirectory() as scratch:
        found = closest(rivals, wheel.name)
        stock = finder.fetch(found, Path(scratch)).wheel if found else None
        return compare(wheel, stock, {}) if stock else None
