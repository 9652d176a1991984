"""The server's one way to do work once, however many requests want it, and to keep the result."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Generic, TypeVar, cast

from cachetools import LRUCache

K = TypeVar("K")
V = TypeVar("V")
F = TypeVar("F", bound="Flight[Any]")

# What an entry costs beside its value.
ENTRY_BYTES = 1024


class Flight(Generic[V]):
    """One run of some work. It goes on when a caller leaves or gives up."""

    def __init__(self, work: Awaitable[V]) -> None:
        self.started = monotonic()
        self.task = asyncio.ensure_future(work)

    async def result(self) -> V:
        return await asyncio.shield(self.task)

    async def ends_within(self, seconds: float) -> bool:
        await asyncio.wait([self.task], timeout=seconds)
        return self.task.done()


class Cache(Generic[K, V]):
    """Keeps the results last used, up to `max_bytes`, and never a failure. For the event loop.

    Age counts from when the work began, so a slow read never passes for a fresh one.
    """

    def __init__(self, max_bytes: int = 0, size_of: Callable[[V], int] = lambda _: 0) -> None:
        self._running: dict[K, Flight[V]] = {}
        # A result that is larger than the whole cache is still kept, since it took the most work.
        self._kept: LRUCache[K, tuple[float, V]] = LRUCache(
            max_bytes, lambda kept: min(ENTRY_BYTES + size_of(kept[1]), max_bytes // 2)
        )

    async def get(self, key: K, work: Callable[[], Awaitable[V]], max_age: float = inf) -> V:
        """The result that is kept, or else that of the run under way, or else of a new one."""
        if (kept := self.peek(key, max_age)) is not None:
            return kept
        return await self.start(key, lambda: Flight(work()), max_age).result()

    def peek(self, key: K, max_age: float = inf) -> V | None:
        kept = self._kept.get(key)
        return kept[1] if kept and monotonic() - kept[0] < max_age else None

    def start(self, key: K, launch: Callable[[], F], max_age: float = inf) -> F:
        """The run under way, or else a new one. What is kept stays until that succeeds."""
        flight = self._running.get(key)
        if flight is None or monotonic() - flight.started >= max_age:
            flight = self._running[key] = launch()
            flight.task.add_done_callback(partial(self._land, key, flight))
        return cast(F, flight)

    def forget(self, key: K) -> None:
        """Also a run under way: it answers those who wait for it, and nobody else."""
        self._running.pop(key, None)
        self._kept.pop(key, None)

    def _land(self, key: K, flight: Flight[V], task: "asyncio.Future[V]") -> None:
        succeeded = not task.cancelled() and task.exception() is None
        if self._running.get(key) is flight:
            del self._running[key]
            if succeeded and self._kept.maxsize:
                self._kept[key] = flight.started, task.result()
