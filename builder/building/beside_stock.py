"""What a build learns from the stock wheel: tags to carry, parts that it lacks, hosts left out."""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from builder.building.cache import CachedWheel
from builder.building.planning.inputs import Inputs, digest_of
from builder.cache import scratch_in
from builder.inputs.sources.fetch import pip_places
from builder.inputs.stock.comparison import compare, summary
from builder.inputs.stock.finding import NotPublic, StockFinder, came_from_sdist, closest
from builder.inputs.stock.reach import narrower_than
from tierwheel.errors import TierwheelError
from tierwheel.wheels.marker import Marker, StockRecord
from tierwheel.wheels.name import FileName
from tierwheel.wheels.reader import read_unchecked

# A marker has a limit. Those with no waiver come first, so `publish` always sees one.
MAX_RECORDED_LACKS = 100


@dataclass(frozen=True)
class Stock:
    is_public: bool = False
    names: tuple[FileName, ...] = ()
    record: StockRecord | None = None
    # Why it could not be looked for.
    failure: str | None = None
    # The one that it was compared with, in the cache.
    wheel: Path | None = None

    def warnings(self, ours: FileName, *, glibc_was_chosen: bool) -> list[str]:
        narrower = self.is_public and not glibc_was_chosen and narrower_than(self.names, ours)
        lacks = self.record and summary(self.record)
        way_out = "Name its libraries in a recipe's 'libraries', or waive it in 'may-lack'"
        return [text for text in (self.failure, narrower, lacks and f"{lacks}. {way_out}") if text]


def find_stock(inputs: Inputs, compiled: CachedWheel) -> Stock:
    """What was found stays in the cache. That there is nothing is believed for a day."""
    if stock := inputs.stock:
        record = StockRecord(stock.wheel.name, sha256=stock.listing.sha256)
        names = tuple(map(FileName.parse, stock.listing.rivals))
        return Stock(True, names, record, wheel=stock.wheel)
    source, cache = inputs.source, inputs.cache
    if not came_from_sdist(source.description):
        return Stock()
    key = digest_of("stock", source.sha256, compiled.wheel.name, pip_places())
    todays_key = digest_of(key, str(date.today()))
    entry, found = cache.get(key), cache.recall(todays_key)
    if not entry and not found:
        try:
            entry, found = _fetch(inputs, compiled, key), "no wheel"
        except NotPublic:
            found = "private"
        except TierwheelError as error:
            return Stock(failure=f"{error}, so it may lack stock's tags or modules")
        if not entry:
            cache.remember(todays_key, found)
    if not entry:
        return Stock(is_public=found != "private")
    record = compare(
        read_unchecked(compiled.wheel), read_unchecked(entry.wheel), inputs.job.settings.may_lack
    )
    lacks = sorted(record.lacks, key=lambda lack: bool(lack.waiver))
    record = replace(record, lacks=tuple(lacks[:MAX_RECORDED_LACKS]))
    return Stock(True, tuple(map(FileName.parse, entry.facts["names"])), record, wheel=entry.wheel)


def _fetch(inputs: Inputs, compiled: CachedWheel, key: str) -> CachedWheel | None:
    finder, source, cache = StockFinder(), inputs.source, inputs.cache
    rivals = finder.public(
        compiled.name, Marker(inputs.job.tier, source.description, source.sha256)
    )
    if not (found := closest(rivals, compiled.name)):
        return None
    with scratch_in(cache.root) as scratch:
        wheel = finder.fetch(found, Path(scratch)).path
        return cache.put(key, wheel, {"names": [rival.filename for rival in rivals]})
