"""A line on stderr for each request. Lines are written in batches, off the event loop."""

import asyncio
import sys
from contextlib import suppress
from datetime import UTC, datetime

from starlette.types import Scope

from tierwheel.console import printable


class AccessLog:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def record(self, scope: Scope, status: int, sent: int, seconds: float) -> None:
        client, caller = scope["client"], scope["caller"]
        # The path as it was sent has no line breaks. The query is left out: it may be secret.
        self._lines.append(
            f"{client[0] if client else '-'} "
            f"{caller.token.name if caller and caller.token else '-'} {scope['method']} "
            f"{scope['raw_path'].decode('latin-1')} {status} {sent} {int(seconds * 1000)}ms\n"
        )

    async def flush(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            await asyncio.to_thread(_write, lines)


def _write(lines: list[str]) -> None:
    stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ ")
    # A full disk under the log must not stop the metrics, or the server.
    with suppress(OSError):
        print(printable(stamp + stamp.join(lines)), end="", file=sys.stderr, flush=True)
