"""What is kept of each request: Prometheus metrics, and a line on stderr. Both go in batches."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import Scope

from index_server.http.downloads import Download, DownloadCounters, Exported, Row, rows_of
from index_server.lanes import WEB
from index_server.options import Options
from tierwheel.console import printable

FLUSH_SECONDS = 0.2


class Recorder:
    """No exported metric names a project or a token."""

    def __init__(self, options: Options) -> None:
        self._logs = options.access_log
        self._lines: list[str] = []
        self._batch: dict[tuple[str, str, int], list[tuple[int, float]]] = defaultdict(list)
        self._sent: dict[Download, int] = defaultdict(int)
        self._registry = own = CollectorRegistry()
        self._downloads = DownloadCounters(own)
        self._requests = Counter(
            "tierwheel_requests", "Requests answered", ["route", "method", "status"], registry=own
        )
        self._bytes = Counter(
            "tierwheel_sent_bytes", "Bytes of bodies sent", ["route"], registry=own
        )
        self._seconds = Histogram(
            "tierwheel_request_seconds",
            "Time from a request's headers to the end of its answer",
            ["route"],
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 15, 120),
            registry=own,
        )
        if options.metrics_folder:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry, options.metrics_folder)  # type: ignore[no-untyped-call]

    def record(self, scope: Scope, status: int, sent: int, seconds: float) -> None:
        self._batch[scope["label"], scope["method"], status].append((sent, seconds))
        if "download" in scope and status in (200, 302):
            self._sent[scope["download"]] += 1
        if self._logs:
            client, caller = scope["client"], scope["caller"]
            # The path as it was sent has no line breaks. The query is left out: it may be secret.
            self._lines.append(
                f"{client[0] if client else '-'} "
                f"{caller.token.name if caller and caller.token else '-'} {scope['method']} "
                f"{scope['raw_path'].decode('latin-1')} {status} {sent} {int(seconds * 1000)}ms\n"
            )

    async def metrics(self) -> bytes:
        self._count()
        return await asyncio.to_thread(generate_latest, Exported(self._registry))

    async def downloads(self, project: str) -> list[Row]:
        """By all of this server's workers, since it started."""
        self._count()
        return await WEB.run(partial(rows_of, project, self._registry))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stopping: asyncio.Future[None] = asyncio.Future()
        flusher = asyncio.create_task(self._flush_until(stopping))
        yield
        # Not cancelled: that would drop the lines that still wait for a thread.
        stopping.set_result(None)
        await flusher

    async def _flush_until(self, stopping: "asyncio.Future[None]") -> None:
        stopped = None
        while not stopped:
            stopped, _ = await asyncio.wait([stopping], timeout=FLUSH_SECONDS)
            self._count()
            lines, self._lines = self._lines, []
            if lines:
                await asyncio.to_thread(_write, lines)

    def _count(self) -> None:
        batch, self._batch = self._batch, defaultdict(list)
        for (route, method, status), answers in batch.items():
            method = method if method in HTTPMethod.__members__ else "other"
            self._requests.labels(route, method, status).inc(len(answers))
            self._bytes.labels(route).inc(sum(sent for sent, _ in answers))
            histogram = self._seconds.labels(route)
            for _, seconds in answers:
                histogram.observe(seconds)
        downloads, self._sent = self._sent, defaultdict(int)
        for download, times in downloads.items():
            self._downloads.add(download, times)


def _write(lines: list[str]) -> None:
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ ")
    # A full disk under the log must not stop the metrics, or the server.
    with suppress(OSError):
        print(printable(stamp + stamp.join(lines)), end="", file=sys.stderr, flush=True)
