"""What servers note for gc: the day of each cached file's last use, and their upstream."""

import asyncio
import logging
from collections import defaultdict
from datetime import UTC, date, datetime
from functools import partial

from cachetools import LRUCache
from packaging.utils import NormalizedName

from index_server.errors import ServerError
from index_server.lanes import WRITE
from index_server.storage.documents import Documents, Record
from index_server.storage.interface import Store

# One install's files share a write.
GATHER_SECONDS = 10.0
_ORIGIN_KEY = "upstream/origin.json"

logger = logging.getLogger(__name__)


class Days(Record, frozen=True):
    # By file name. A file's metadata counts as the file.
    last_used: dict[str, date] = {}  # noqa: RUF012 - msgspec copies a default.

    def using(self, filenames: set[str], day: date) -> "Days":
        newer = {name: max(day, self.last_used.get(name, day)) for name in filenames}
        return Days(self.last_used | newer)


class _Origin(Record, frozen=True):
    url: str = ""


def note_origin(store: Store, url: str) -> None:
    Documents(store, _Origin(), disposable=True).update(_ORIGIN_KEY, lambda _: _Origin(url))


def origin_of(store: Store) -> str:
    """Empty until a server has had a page from upstream."""
    return Documents(store, _Origin(), disposable=True).read(_ORIGIN_KEY).value.url


class Usage:
    """A file costs at most one write a day, however many replicas serve it how often."""

    def __init__(self, store: Store) -> None:
        self._documents = Documents(store, Days(), "upstream/usage/{}.json", disposable=True)
        self._noted: LRUCache[str, date] = LRUCache(50_000)
        self._pending: defaultdict[NormalizedName, set[str]] = defaultdict(set)
        self._writer: asyncio.Task[None] | None = None

    def read(self, project: NormalizedName) -> dict[str, date]:
        return self._documents.read(project).value.last_used

    def note(self, project: NormalizedName, filename: str) -> None:
        if self._noted.get(filename) != (today := _today()):
            self._noted[filename] = today
            self._pending[project].add(filename)
            if not self._writer or self._writer.done():
                self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        while self._pending:
            project, filenames = self._pending.popitem()
            change = partial(Days.using, filenames=filenames, day=_today())
            try:
                await WRITE.write(partial(self._documents.update, project, change))
            except ServerError as error:
                logger.warning("the use of %s's files was not noted: %s", project, error)
                for filename in filenames:  # Its next download tries again.
                    self._noted.pop(filename, None)


def _today() -> date:
    return datetime.now(UTC).date()
