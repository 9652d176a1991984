"""The access log and the metrics. A request only leaves a note, and notes are taken in batches."""

import asyncio
import sys
from collections import Counter as Tally
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import Scope

from index_server.options import Options
from tierwheel.console import printable

FLUSH_SECONDS = 0.2
_METHODS = ("GET", "HEAD", "POST", "PUT")


class Journal:
    """No metric names a project or a token."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._notes: list[tuple[str, str, int, int, float]] = []
        self._lines: list[str] = []
        self._registry = CollectorRegistry()
        self._requests = Counter(
            "tierwheel_requests",
            "Requests answered",
            ["route", "method", "status"],
            registry=self._registry,
        )
        self._bytes = Counter(
            "tierwheel_sent_bytes", "Bytes of bodies sent", ["route"], registry=self._registry
        )
        self._seconds = Histogram(
            "tierwheel_request_seconds",
            "Time from a request's headers to the end of its answer",
            ["route"],
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 15, 120),
            registry=self._registry,
        )

    def note(self, scope: Scope, status: int, sent: int, seconds: float) -> None:
        self._notes.append((scope["label"], scope["method"], status, sent, seconds))
        if self._options.access_log:
            client, caller = scope["client"], scope["caller"]
            # The path as it was sent has no line breaks. The query is left out: it may be secret.
            self._lines.append(
                f"{client[0] if client else '-'} "
                f"{caller.token.name if caller and caller.token else '-'} {scope['method']} "
                f"{scope['raw_path'].decode('latin-1')} {status} {sent} {int(seconds * 1000)}ms"
            )

    @asynccontextmanager
    async def flushing(self) -> AsyncIterator[None]:
        async def keep_flushing() -> None:
            while not stopping.done():
                await asyncio.wait([stopping], timeout=FLUSH_SECONDS)
                await self.flush()

        stopping: asyncio.Future[None] = asyncio.Future()
        flusher = asyncio.create_task(keep_flushing())
        yield
        # Not cancelled: that would drop the lines that still wait for a thread.
        stopping.set_result(None)
        await flusher
        await self.flush()

    async def flush(self) -> None:
        notes, self._notes = self._notes, []
        lines, self._lines = self._lines, []
        for (route, method, status), count in Tally(note[:3] for note in notes).items():
            self._requests.labels(route, method if method in _METHODS else "other", status).inc(
                count
            )
        for route in {note[0] for note in notes}:
            self._bytes.labels(route).inc(sum(note[3] for note in notes if note[0] == route))
            observe = self._seconds.labels(route).observe
            for note in notes:
                if note[0] == route:
                    observe(note[4])
        if lines:
            await asyncio.to_thread(_write, lines)

    async def metrics(self) -> bytes:
        await self.flush()
        registry = self._registry
        if self._options.metrics_folder:
            registry = CollectorRegistry()
            MultiProcessCollector(registry, self._options.metrics_folder)  # type: ignore[no-untyped-call]
        return await asyncio.to_thread(generate_latest, registry)


def _write(lines: list[str]) -> None:
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ ")
    # A full disk under the log must not stop the metrics, or the server.
    with suppress(OSError):
        sys.stderr.write(printable(stamp + f"\n{stamp}".join(lines) + "\n"))
        sys.stderr.flush()
