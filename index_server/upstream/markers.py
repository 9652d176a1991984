"""Reads the marker of a cached wheel. Upstream's page and the build tag may both hide a tier."""

import io
from typing import Any

from index_server.storage.interface import Store
from index_server.storage.repository import Blob
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import BASELINE, Tier, highest, tier_named
from tierwheel.wheels.archive import Refused, open_archive, read_member
from tierwheel.wheels.marker import MARKER_FILENAME, MAX_MARKER_BYTES, InvalidMarker, Marker


def marked_tier(source: io.RawIOBase) -> Tier:
    try:
        with open_archive(source, "a wheel") as archive:
            names = [n for n in archive.namelist() if n.endswith(f".dist-info/{MARKER_FILENAME}")]
            try:
                markers = [read_member(archive, name, MAX_MARKER_BYTES) for name in names]
                return highest(Marker.from_bytes(marker).tier for marker in markers)
            except (InvalidMarker, Refused):
                return tier_named("unreadable")
    except InvalidDistribution:
        return BASELINE  # No marker was seen, so it is served as any index would serve it.


class StoredFile(io.RawIOBase):
    """Reads only the parts that are asked for, since a wheel in S3 may have gigabytes."""

    def __init__(self, store: Store, blob: Blob) -> None:
        self._store, self._blob, self._at = store, blob, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = max(offset + (0, self._at, self._blob.size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        start, stop = self._at, min(self._at + len(buffer), self._blob.size)
        content = b"".join(self._store.chunks(self._blob.key, start, stop) if start < stop else ())
        buffer[: len(content)] = content
        return self.seek(len(content), io.SEEK_CUR) - start
