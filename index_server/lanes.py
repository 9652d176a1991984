"""Threads for one kind of blocking work, so that a stall in one kind never holds up another."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from index_server.errors import Unavailable

T = TypeVar("T")

# A write waits this long for a thread. Once it has one, it may have gigabytes to check and store.
TURN_SECONDS = 10.0
WRITE_SECONDS = 25 * 60.0


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Work that still waits for a thread is dropped at the deadline. Work that runs goes on."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise Unavailable(
            f"the store did not answer within {seconds:.0f} seconds. Try again"
        ) from None


class Lane:
    def __init__(self, name: str, threads: int) -> None:
        self.threads = ThreadPoolExecutor(threads, name)

    async def run(self, work: Callable[[], T], seconds: float) -> T:
        return await within(seconds, asyncio.wrap_future(self.threads.submit(work)))

    async def write(self, work: Callable[[], T]) -> T:
        job = self.threads.submit(work)
        result = asyncio.wrap_future(job)
        await asyncio.wait([result], timeout=TURN_SECONDS)
        if job.cancel():
            raise Unavailable("the store is too slow with earlier writes to take this. Try again")
        return await within(WRITE_SECONDS, result)
