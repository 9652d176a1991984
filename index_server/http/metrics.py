"""Prometheus metrics, counted in batches. None of them names a project or a token."""

import asyncio
from collections import defaultdict
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import Scope


class Metrics:
    def __init__(self, workers_folder: str | None) -> None:
        self._batch: dict[tuple[str, str, int], list[tuple[int, float]]] = defaultdict(list)
        self._registry = own = CollectorRegistry()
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
        if workers_folder:
            self._registry = CollectorRegistry()
            MultiProcessCollector(self._registry, workers_folder)  # type: ignore[no-untyped-call]

    def record(self, scope: Scope, status: int, sent: int, seconds: float) -> None:
        self._batch[scope["label"], scope["method"], status].append((sent, seconds))

    async def flush(self) -> None:
        batch, self._batch = self._batch, defaultdict(list)
        for (route, method, status), answers in batch.items():
            method = method if method in HTTPMethod.__members__ else "other"
            self._requests.labels(route, method, status).inc(len(answers))
            self._bytes.labels(route).inc(sum(sent for sent, _ in answers))
            histogram = self._seconds.labels(route)
            for _, seconds in answers:
                histogram.observe(seconds)

    async def render(self) -> bytes:
        await self.flush()
        return await asyncio.to_thread(generate_latest, self._registry)
