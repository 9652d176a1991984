"""A bounded cache of reads that are trusted for a short time, and shared while they run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar, cast

from cachetools import LRUCache

from index_server.errors import ServerError
from index_server.lanes import within
from index_server.storage.documents import Snapshot

K = TypeVar("K")
T = TypeVar("T")

# Half of the two seconds within which every replica must show a change.
FRESH_SECONDS = 1.0
READ_SECONDS = 10.0
# As stored. In memory they take about three times that.
DOCUMENT_BYTES = 32 * 1024**2
_RECHECK_SECONDS = 0.1
_ENTRY_BYTES = 1024


@dataclass(slots=True)
class _Read(Generic[T]):
    started: float
    task: "asyncio.Task[Snapshot[T] | ServerError] | None" = None
    # The result, or that of the read before it while this one runs or after it has failed.
    snapshot: Snapshot[T] | None = None
    succeeded: bool = False


class FreshCache(Generic[K, T]):
    """Age counts from when a read began, so a slow read never passes for a fresh one."""

    def __init__(
        self,
        load: Callable[[K, Snapshot[T] | None], Awaitable[Snapshot[T]]],
        max_bytes: int = 16 * 1024**2,
    ) -> None:
        def weight(read: _Read[T]) -> int:
            return min(_ENTRY_BYTES + (read.snapshot.size if read.snapshot else 0), max_bytes // 2)

        self._load = load
        self._reads: LRUCache[K, _Read[T]] = LRUCache(max_bytes, weight)

    async def get(self, key: K, max_age: float = FRESH_SECONDS) -> Snapshot[T]:
        read = self._reads.get(key)
        if read is None or monotonic() - read.started >= max_age:
            read = self._reads[key] = _Read(monotonic(), snapshot=read.snapshot if read else None)
            read.task = asyncio.create_task(self._run(key, read))
        elif read.succeeded and read.snapshot:
            return read.snapshot
        assert read.task
        # A client that leaves must not cancel the read for the others.
        outcome = await asyncio.shield(read.task)
        if isinstance(outcome, ServerError):
            raise outcome.with_traceback(None)  # Or it would grow with each caller.
        return outcome

    async def recheck(self, key: K) -> Snapshot[T]:
        """A read that begins after this call, for a miss that another process may just have filled.

        The pause lets any number of misses share ten reads a second.
        """
        await asyncio.sleep(_RECHECK_SECONDS)
        return await self.get(key, _RECHECK_SECONDS)

    def forget(self, key: K) -> None:
        """After a write, so that this process shows it at once."""
        self._reads.pop(key, None)

    async def _run(self, key: K, read: _Read[T]) -> Snapshot[T] | ServerError:
        try:
            read.snapshot = await within(READ_SECONDS, self._load(key, read.snapshot))
        except ServerError as error:
            return error
        read.succeeded = True
        if self._reads.get(key) is read:
            self._reads[key] = read  # Weighed again, now that its size is known.
        return read.snapshot


class FreshDocuments(FreshCache[K, T]):
    """A page is far smaller than its document, and can be kept after the document has gone."""

    def __init__(self, load: Callable[[K, Snapshot[T] | None], Awaitable[Snapshot[T]]]) -> None:
        super().__init__(load, DOCUMENT_BYTES)
        self._writes = 0
        self._matches = FreshCache[tuple[K, str, int], bool](self._match)

    async def is_at(self, key: K, version: str | None) -> bool:
        """As fresh as `get`, but it does not read a document that has not changed."""
        if version is None or key in self._reads:
            return (await self.get(key)).version == version
        return (await self._matches.get((key, version, self._writes))).value

    def forget(self, key: K) -> None:
        super().forget(key)
        self._writes += 1

    async def _match(self, question: tuple[K, str, int], _: object) -> Snapshot[bool]:
        key, version, _ = question
        hollow = Snapshot(cast(T, None), version)
        return Snapshot(await self._load(key, hollow) is hollow)
