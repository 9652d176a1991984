"""Threads for one kind of blocking work, so that a stall in one kind never holds up another."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from index_server.errors import Unavailable

T = TypeVar("T")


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
