"""Reads of the store, which are trusted for a second."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, TypeVar, cast

from packaging.utils import NormalizedName

from index_server.cache import ENTRY_BYTES, Cache, Flight
from index_server.errors import ServerError
from index_server.lanes import within
from index_server.storage.documents import FRESH_SECONDS, Snapshot
from index_server.storage.repository import D, Repository

K = TypeVar("K")
T = TypeVar("T")

READ_SECONDS = 10.0
# As stored. In memory they take about three times that.
DOCUMENT_BYTES = 32 * 1024**2
_RECHECK_SECONDS = 0.1
# A listing costs as much as a few single checks, and one more for every ten projects in it.
_CHECKS_BEFORE_LISTING, _LISTED_PER_CHECK = 3, 10
# A check waits this long for a listing, and then goes to the store by itself.
_LISTING_SECONDS = 0.25
_UNLISTABLE_SECONDS = 300


class FreshReads(Generic[K, T]):
    """`read` blocks. It is given the last snapshot, and returns that one if nothing has changed."""

    def __init__(self, read: Callable[[K, Snapshot[T] | None], Snapshot[T]]) -> None:
        self._read = read
        # A failure is kept like a result, or every request would go to a store that is in trouble.
        self._reads = Cache[K, Snapshot[T] | ServerError](
            DOCUMENT_BYTES, lambda found: found.size if isinstance(found, Snapshot) else 0
        )
        self._matches = Cache[tuple[K, str, int], bool](DOCUMENT_BYTES // 2)
        self._writes = 0

    async def get(self, key: K, max_age: float = FRESH_SECONDS) -> Snapshot[T]:
        found = self._reads.peek(key, max_age) or await self._reads.get(
            key, lambda: self._load(key, self._reads.peek(key)), max_age
        )
        if isinstance(found, ServerError):
            raise found.with_traceback(None)  # Or it would grow with each caller.
        return found

    async def recheck(self, key: K) -> Snapshot[T]:
        """A read that begins after this call, for a miss that another process may just have filled.

        The pause lets any number of misses share ten reads a second.
        """
        await asyncio.sleep(_RECHECK_SECONDS)
        return await self.get(key, _RECHECK_SECONDS)

    async def is_at(self, key: K, version: str | None) -> bool:
        """For a page, which is far smaller than its document and is kept after that has gone.

        As fresh as `get`, but it does not read a document that has not changed.
        """
        if version is None or self._reads.peek(key):
            return (await self.get(key)).version == version
        match = partial(self._match, key, version)
        return await self._matches.get((key, version, self._writes), match, FRESH_SECONDS)

    def forget(self, key: K) -> None:
        """After a write, so that this process shows it at once."""
        self._reads.forget(key)
        self._writes += 1

    async def _load(self, key: K, last: object) -> Snapshot[T] | ServerError:
        known = last if isinstance(last, Snapshot) else None
        try:
            return await within(READ_SECONDS, asyncio.to_thread(self._read, key, known))
        except ServerError as error:
            return error

    async def _match(self, key: K, version: str) -> bool:
        hollow = Snapshot(cast(T, None), version)
        return await within(READ_SECONDS, asyncio.to_thread(self._read, key, hollow)) is hollow


class _Survey:
    """One listing in place of a check for each project, while many are asked for at once."""

    def __init__(self, list_versions: Callable[[], dict[str, str] | None]) -> None:
        self._list_versions = list_versions
        self._listings = Cache[None, dict[str, str]](2 * ENTRY_BYTES)
        self._asked: set[str] = set()
        self._asked_since = self._rests_until = 0.0

    async def shows(self, key: str, version: str) -> bool:
        """Whether a listing of the last second has this version. False tells nothing."""
        if self._fresh() is None and self._is_worth_it(key):
            listing = self._listings.start(None, lambda: Flight(self._list()))
            await listing.ends_within(listing.started + _LISTING_SECONDS - monotonic())
        return (self._fresh() or {}).get(key) == version

    def _fresh(self) -> dict[str, str] | None:
        return self._listings.peek(None, FRESH_SECONDS)

    def _is_worth_it(self, key: str) -> bool:
        if (now := monotonic()) - self._asked_since > FRESH_SECONDS:
            self._asked, self._asked_since = set(), now
        self._asked.add(key)
        cost = _CHECKS_BEFORE_LISTING + len(self._listings.peek(None) or ()) // _LISTED_PER_CHECK
        return len(self._asked) > cost and now > self._rests_until

    async def _list(self) -> dict[str, str]:
        with suppress(ServerError):  # If the store is down, each project's own check will say so.
            if (versions := await asyncio.to_thread(self._list_versions)) is not None:
                return versions
        self._rests_until = monotonic() + _UNLISTABLE_SECONDS
        return {}


class FreshProjects(FreshReads[NormalizedName, D]):
    def __init__(self, repository: Repository[D]) -> None:
        super().__init__(repository.read)
        self._key_of, self._survey = repository.key, _Survey(repository.versions)
        self._names = FreshReads[None, list[NormalizedName]](
            lambda *_: Snapshot(repository.names())
        )

    async def get(self, key: NormalizedName, max_age: float = FRESH_SECONDS) -> Snapshot[D]:
        if max_age >= FRESH_SECONDS and not self._reads.peek(key, max_age):
            last = self._reads.peek(key)
            # It is not kept as a new read, since it is only as fresh as the listing.
            if isinstance(last, Snapshot) and await self._is_listed(key, last.version):
                return last
        return await super().get(key, max_age)

    async def names(self) -> list[NormalizedName]:
        return (await self._names.get(None)).value

    def forget(self, key: NormalizedName) -> None:
        super().forget(key)
        self._names.forget(None)

    async def _is_listed(self, key: NormalizedName, version: str | None) -> bool:
        return version is not None and await self._survey.shows(self._key_of(key), version)
