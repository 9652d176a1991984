"""One download from upstream, which any number of requests can wait for or follow."""

import asyncio
import io
import os
import re
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import PurePath

from index_server.cache import Flight
from index_server.errors import UpstreamFailed
from index_server.storage.interface import CHUNK_BYTES
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.storage.spool import Spool
from index_server.upstream.listing import UpstreamFile
from index_server.upstream.remote import Remote
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import BASELINE, highest
from tierwheel.wheels.archive import Refused, open_archive, read_member
from tierwheel.wheels.marker import MARKER_FILENAME, MAX_MARKER_BYTES, InvalidMarker, Marker
from tierwheel.wheels.metadata import MAX_METADATA_BYTES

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
class WantedFile:
    file: UpstreamFile
    # The file's own, or that of its metadata.
    name: str
    url: str
    digests: dict[str, str]
    max_bytes: int
    # The copy that the index has served, and whose hash this one must have.
    lost: Blob | None = None

    @classmethod
    def of(
        cls, file: UpstreamFile, name: str, max_bytes: int, lost: Blob | None = None
    ) -> "WantedFile":
        url = file.url + name.removeprefix(file.filename)
        if lost:
            return cls(file, name, url, {"sha256": lost.sha256}, lost.size, lost)
        if name == file.filename:
            return cls(file, name, url, file.digests, max_bytes)
        return cls(file, name, url, file.metadata_digests or {}, MAX_METADATA_BYTES)

    def mismatch(self) -> UpstreamFailed:
        if self.lost:
            return UpstreamFailed(
                f"the index's copy of {self.name} is gone, and upstream's does not match the hash "
                "that it had. Restore it with `tierwheel store repair`"
            )
        return UpstreamFailed(
            f"upstream's {self.name} does not match the hash on its page, so it was not "
            "kept. Try again; if it lasts, tell upstream's operator"
        )

    def excess(self) -> UpstreamFailed:
        if self.lost:
            return self.mismatch()
        is_metadata = self.name.endswith(METADATA_SUFFIX)
        return UpstreamFailed(
            f"upstream's {self.name} is above this index's limit of {self.max_bytes:,} bytes. "
            + ("Tell upstream" if is_metadata else "Raise its --max-file-size")
        )


class UpstreamDownload(Flight[Blob]):
    def __init__(self, work: Callable[["UpstreamDownload"], Awaitable[Blob]]) -> None:
        # Known once upstream has answered, if it says.
        self.size: int | None = None
        self._received = 0
        self._descriptor = -1
        super().__init__(work(self))

    def receive(self, remote: Remote, wanted: WantedFile, spool: Spool) -> None:
        """Blocks until the spool holds the whole file, checked."""
        # Followers read through this, also after the store has moved the file away.
        self._descriptor = os.open(spool.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        with remote.download(wanted.url, wanted.name) as (self.size, chunks):
            for chunk in chunks:
                if max(self.size or 0, spool.size + len(chunk)) > wanted.max_bytes:
                    raise wanted.excess()
                if self.task.done():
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
        """The bytes as they arrive. The last waits for the checks, so a bad file is never whole."""
        sent = 0
        while True:
            is_done = self.task.done()
            available = self.task.result().size if is_done else self._received - 1
            if sent < available:
                length = min(CHUNK_BYTES, available - sent)
                yield await asyncio.to_thread(os.pread, self._descriptor, length, sent)
                sent += length
            elif is_done:
                return
            else:
                await self.ends_within(_POLL_SECONDS)


def marked_tier(wheel: io.RawIOBase) -> str:
    """What a wheel's marker states. Upstream's page and the build tag may both hide a tier."""
    try:
        with open_archive(wheel, "a wheel") as archive:
            names = [n for n in archive.namelist() if n.endswith(f".dist-info/{MARKER_FILENAME}")]
            try:
                markers = [read_member(archive, name, MAX_MARKER_BYTES) for name in names]
                return highest(Marker.from_bytes(marker).tier for marker in markers).name
            except (InvalidMarker, Refused):
                return "unreadable"
    except InvalidDistribution:
        return BASELINE.name  # No marker was seen, so it is served as any index would serve it.


def _starts_as(name: str, head: bytes) -> bool:
    suffix = PurePath(name).suffix
    return any(
        re.match(start, head) for ends, start in _SIGNATURES.items() if suffix in ends.split()
    )
