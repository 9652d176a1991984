"""Every pool of threads in a worker. Each kind of work has its own, so no stall spreads."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from index_server.errors import ServerError, Unavailable

T = TypeVar("T")

# A write waits this long for a thread. Once it has one, it may have gigabytes to check and store.
TURN_SECONDS = 10.0
WRITE_SECONDS = 25 * 60.0


class Lane:
    def __init__(self, name: str, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, name)

    def run(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self._threads.submit(work))

    @contextmanager
    def meanwhile(self, work: Callable[[], T]) -> Iterator[Future[T]]:
        """For a thread. However the block ends, the work has ended too."""
        job = self._threads.submit(work)
        try:
            yield job
        finally:
            wait([job])

    async def in_turn(self, work: Callable[[], T], seconds: float, refusal: ServerError) -> T:
        """Raises `refusal` if the work has not begun within `seconds`. It then never will."""
        job = self._threads.submit(work)
        result = asyncio.wrap_future(job)
        try:
            await asyncio.wait([result], timeout=seconds)
            if job.cancel():
                raise refusal
            return await result
        finally:
            result.cancel()

    async def write(self, work: Callable[[], T]) -> T:
        refusal = Unavailable("the store is too slow with earlier writes to take this. Try again")
        return await within(WRITE_SECONDS, self.in_turn(work, TURN_SECONDS, refusal))


# The event loop's own pool, behind `asyncio.to_thread`: documents, simple pages and the log.
READ_THREADS = 32
WRITE = Lane("write", 16)
# For each of those, a file's metadata, which is written while the file is.
METADATA = Lane("metadata", 16)
# Tokens and trust rules. A revocation must not wait behind uploads.
ACCESS = Lane("access", 4)
DOWNLOAD = Lane("download", 32)
# A check holds its thread for a whole file.
CHECK = Lane("check", 8)
UPSTREAM_PAGE = Lane("upstream-page", 32)
UPSTREAM_FILE = Lane("upstream-file", 32)
ISSUER = Lane("issuer", 8)
# Few, so that people who read pages never take every core from installers.
WEB = Lane("web", 2)
DESCRIPTION = Lane("description", 1)


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Work that still waits for a thread is dropped at the deadline. Work that runs goes on."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        raise Unavailable(
            f"the store did not answer within {seconds:.0f} seconds. Try again"
        ) from None
