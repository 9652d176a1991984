"""One download from upstream, which any number of requests can wait for or follow."""

import asyncio
import os
import re
import weakref
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import PurePath

from index_server.errors import UpstreamFailed
from index_server.storage.interface import CHUNK_BYTES
from index_server.storage.repository import Blob
from index_server.storage.spool import Spool
from index_server.upstream.remote import Remote

_POLL_SECONDS = 0.05
# With no hash to go by, these keep a sign-in page from being cached for good.
_SIGNATURES = {".whl": rb"PK", ".zip": rb"PK", ".gz": rb"\x1f\x8b", ".metadata": rb"[\w-]+:"}


@dataclass(frozen=True)
class Wanted:
    name: str
    url: str
    digests: dict[str, str]
    max_bytes: int


class Download:
    def __init__(self, work: Callable[["Download"], Blob], threads: Executor) -> None:
        # Known once upstream has answered, if it says.
        self.size: int | None = None
        self._received = 0
        self._descriptor = -1
        self.stored = asyncio.get_running_loop().run_in_executor(threads, work, self)

    def receive(self, remote: Remote, wanted: Wanted, spool: Spool) -> None:
        """Blocks until the spool holds the whole file, checked."""
        # Followers read through this, also after the store has moved the file away.
        self._descriptor = os.open(spool.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with remote.download(wanted.url, wanted.name) as (self.size, chunks):
            for chunk in chunks:
                if max(self.size or 0, spool.size + len(chunk)) > wanted.max_bytes:
                    raise UpstreamFailed(
                        f"upstream's {wanted.name} is above this index's limit of "
                        f"{wanted.max_bytes:,} bytes. Raise its --max-file-size"
                    )
                spool.write(chunk)
                self._received = spool.size
        checked = {"sha256"} & wanted.digests.keys() or wanted.digests.keys()
        if not all(spool.matches(name, wanted.digests[name]) for name in checked):
            raise UpstreamFailed(
                f"upstream's {wanted.name} does not match the hash on its page, so it was not "
                "kept. Try again; if it lasts, tell upstream's operator"
            )
        if not checked and not _starts_as(wanted.name, os.pread(self._descriptor, 64, 0)):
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
    return bool(re.match(_SIGNATURES[PurePath(name).suffix], head))
