"""What the access log and the metrics share: each hears of every request, and works in batches."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from index_server.http.access_log import AccessLog
from index_server.http.metrics import Metrics

FLUSH_SECONDS = 0.2

Recorders = Sequence[AccessLog | Metrics]


@asynccontextmanager
async def flushing(recorders: Recorders) -> AsyncIterator[None]:
    async def keep_flushing() -> None:
        stopped = None
        while not stopped:
            stopped, _ = await asyncio.wait([stopping], timeout=FLUSH_SECONDS)
            for recorder in recorders:
                await recorder.flush()

    stopping: asyncio.Future[None] = asyncio.Future()
    flusher = asyncio.create_task(keep_flushing())
    yield
    # Not cancelled: that would drop the lines that still wait for a thread.
    stopping.set_result(None)
    await flusher
