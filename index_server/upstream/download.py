"""One download from upstream, which any number of requests can wait for or follow."""

import asyncio
import os
import re
import weakref
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import TypeVar

from index_server.errors import UpstreamFailed
from index_server.storage.interface import CHUNK_BYTES
from index_server.storage.repository import Blob
from index_server.storage.spool import Spool
from index_server.upstream.remote import Remote

T = TypeVar("T")

# How long work may wait for a thread, while upstream keeps all of them busy.
QUEUE_SECONDS = 60.0
_POLL_SECONDS = 0.05
# With no hash to go by, these keep a sign-in page from being cached for good.
_SIGNATURES = {
    ".whl .zip": rb"PK",
    ".gz .tgz": rb"\x1f\x8b",
    ".bz2 .tbz": rb"BZh",
    ".xz .txz .lz .tlz .lzma": rb"\xfd7zXZ|LZIP|\x5d\0",
    ".tar": rb"(?s).{257}ustar",
    ".metadata": rb"[\w-]+:",
}


@dataclass(frozen=True)
class Wanted:
    name: str
    url: str
    digests: dict[str, str]
    max_bytes: int
    # Whether the hash and the size are those of a copy that the index has served.
    is_known: bool = False

    def mismatch(self) -> UpstreamFailed:
        if self.is_known:
            return UpstreamFailed(
                f"the index's copy of {self.name} is gone, and upstream's does not match the hash "
                "that it had. Restore it with `tierwheel store repair`"
            )
        return UpstreamFailed(
            f"upstream's {self.name} does not match the hash on its page, so it was not "
            "kept. Try again; if it lasts, tell upstream's operator"
        )

    def excess(self) -> UpstreamFailed:
        way_out = (
            "Tell upstream" if self.name.endswith(".metadata") else "Raise its --max-file-size"
        )
        return (
            self.mismatch()
            if self.is_known
            else UpstreamFailed(
                f"upstream's {self.name} is above this index's limit of {self.max_bytes:,} bytes. "
                + way_out
            )
        )


async def in_turn(threads: Executor, work: Callable[[], T], subject: str) -> T:
    job = threads.submit(work)
    result = asyncio.wrap_future(job)
    try:
        await asyncio.wait([result], timeout=QUEUE_SECONDS)
        if job.cancel():
            raise UpstreamFailed(f"upstream is too slow, and {subject} got no turn. Try again")
        return await result
    finally:
        result.cancel()


class Download:
    def __init__(self, name: str, work: Callable[["Download"], Blob], threads: Executor) -> None:
        # Known once upstream has answered, if it says.
        self.size: int | None = None
        self._received = 0
        self._descriptor = -1
        self.stored = asyncio.create_task(in_turn(threads, partial(work, self), name))

    def receive(self, remote: Remote, wanted: Wanted, spool: Spool) -> None:
        """Blocks until the spool holds the whole file, checked."""
        # Followers read through this, also after the store has moved the file away.
        self._descriptor = os.open(spool.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with remote.download(wanted.url, wanted.name) as (self.size, chunks):
            for chunk in chunks:
                if max(self.size or 0, spool.size + len(chunk)) > wanted.max_bytes:
                    raise wanted.excess()
                if self.stored.done():
                    raise UpstreamFailed(f"the index stopped while it fetched {wanted.name}")
                spool.write(chunk)
                self._received = spool.size
        checked = {"sha256"} & wanted.digests.keys() or wanted.digests.keys()
        if not all(spool.matches(name, wanted.digests[name]) for name in checked):
            raise wanted.mismatch()
        if not checked and not _starts_as(wanted.name, os.pread(self._descriptor, 512, 0)):
            raise UpstreamFailed(
                f"upstream sent something else for {wanted.name}, so it was not kept. "
                "Check the index's --upstream and its credentials"
            )

    async def follow(self) -> AsyncGenerator[bytes, None]:
        """The bytes as they arrive. The last waits for the check, so a bad file is never whole."""
        sent = 0
        while True:
            is_done = self.stored.done()
            available = self.stored.result().size if is_done else self._received - 1
            if sent < available:
                length = min(CHUNK_BYTES, available - sent)
                yield await asyncio.to_thread(os.pread, self._descriptor, length, sent)
                sent += length
            elif is_done:
                return
            else:
                await asyncio.wait([self.stored], timeout=_POLL_SECONDS)


def _starts_as(name: str, head: bytes) -> bool:
    suffix = PurePath(name).suffix
    return any(
        re.match(start, head) for ends, start in _SIGNATURES.items() if suffix in ends.split()
    )
