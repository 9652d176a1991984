"""One look at upstream's page of a project, which any number of requests can wait for."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from packaging.utils import NormalizedName

from index_server.errors import ServerError, UpstreamFailed

# From the start of the look. Then callers get the stored page, and the look goes on without them.
PATIENCE_SECONDS = 1.0
# The same if upstream has answered by then: a large page takes a while to read and store.
STORING_SECONDS = 5.0
# For a caller to whom the stored page is of no use. pip gives up after 15.
WAIT_SECONDS = 12.0

Work = Callable[[NormalizedName, Callable[[], None]], Coroutine[Any, Any, ServerError | None]]


class Refresh:
    def __init__(self, project: NormalizedName, work: Work) -> None:
        """`work` returns its failure, since it may end when nobody waits any more."""
        self._project, self._started, self._patience = project, monotonic(), PATIENCE_SECONDS
        self.task = asyncio.create_task(work(project, self._note_arrival))

    async def wait_briefly(self) -> None:
        while not self.task.done() and (left := self._started + self._patience - monotonic()) > 0:
            await asyncio.wait([self.task], timeout=left)

    async def wait(self) -> None:
        await asyncio.wait([self.task], timeout=WAIT_SECONDS)
        if not self.task.done():
            raise UpstreamFailed(
                f"upstream did not give the page of {self._project} within {WAIT_SECONDS:g} "
                "seconds. Try again"
            )
        if error := self.task.result():
            raise error.with_traceback(None)

    def _note_arrival(self) -> None:
        self._patience = STORING_SECONDS
