"""Reads of the store, which are trusted for a second."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar, cast

from packaging.utils import NormalizedName

from index_server.cache import Cache
from index_server.errors import ServerError
from index_server.lanes import within
from index_server.storage.documents import Snapshot
from index_server.storage.repository import D, Repository

K = TypeVar("K")
T = TypeVar("T")

# Half of the two seconds within which every replica must show a change.
FRESH_SECONDS = 1.0
READ_SECONDS = 10.0
# As stored. In memory they take about three times that.
DOCUMENT_BYTES = 32 * 1024**2
_RECHECK_SECONDS = 0.1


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


class FreshProjects(FreshReads[NormalizedName, D]):
    def __init__(self, repository: Repository[D]) -> None:
        super().__init__(repository.read)
        self._names = FreshReads[None, list[NormalizedName]](
            lambda *_: Snapshot(repository.names())
        )

    async def names(self) -> list[NormalizedName]:
        return (await self._names.get(None)).value

    def forget(self, key: NormalizedName) -> None:
        super().forget(key)
        self._names.forget(None)
