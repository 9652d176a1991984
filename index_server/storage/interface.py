"""What the index needs of a store. Every call blocks, so servers make it in a thread."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from index_server.errors import Damaged

FORMAT_KEY = "tierwheel-store.json"
PROBE_PREFIX = "probes/"
CHUNK_BYTES = 1024**2
# What S3 lists in one answer.
MAX_LISTED = 1000
MAX_DOCUMENT_BYTES = 256 * 1024**2

Chunks = Generator[bytes, None, None]


class LostRace(Exception):
    """Another writer changed the document first. Read it again."""


class DamagedDocument(Damaged):
    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key} in the store is damaged ({cause})")


class DamagedBlob(Damaged):
    """The right bytes, from anywhere, make it whole again."""


class MissingBlob(DamagedBlob):
    def __init__(self, key: str) -> None:
        super().__init__(f"{key} is missing from the store")


class ChangedBlob(DamagedBlob):
    def __init__(self, key: str) -> None:
        super().__init__(f"{key} in the store does not match its hash")


def check_document_size(key: str, size: int) -> None:
    if size > MAX_DOCUMENT_BYTES:
        raise DamagedDocument(key, f"it is above the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")


@dataclass(frozen=True)
class StoreEntry:
    key: str
    size: int
    modified: datetime


class Store(Protocol):
    """Documents are small and change by compare-and-swap. Blobs are written once.

    A write is durable when it returns, and is seen whole or not at all. A store that cannot
    answer raises Unavailable.
    """

    # Where files wait before `put`. None is the system's temporary folder.
    spool_folder: Path | None

    def read(self, key: str) -> tuple[bytes, str] | None:
        """A document and its version."""

    def version_of(self, key: str) -> str | None:
        """A cheap look at a document. None is only a hint: `read` tells whether it is absent."""
        return found[1] if (found := self.read(key)) else None

    def versions(self, prefix: str) -> dict[str, str] | None:
        """By key, those that one look at a folder can tell. None if it has more than MAX_LISTED."""

    def swap(self, key: str, content: bytes, expected: str | None) -> str:
        """Write a document if its version is still `expected` (None: absent), or raise LostRace.

        Returns its new version.
        """

    def put(self, key: str, spooled: Path) -> None:
        """Write a blob, or replace a damaged one. The store may move the file."""

    def chunks(self, key: str, start: int = 0, stop: int | None = None) -> Chunks:
        """A blob's bytes, CHUNK_BYTES at a time. DamagedBlob if it is gone or ends too soon."""

    def signed_url(self, key: str, filename: str, public_url: str | None = None) -> str | None:
        """A short-lived URL of a blob, from a store that has them, at the name that hosts know."""
        return None

    def entries(self, prefix: str) -> Iterator[StoreEntry]:
        """All that lies below a prefix, which is empty or ends with a slash."""

    def delete(self, key: str) -> None:
        """A key that is already gone is no error."""

    def check_writable(self) -> None:
        """Raise Unavailable unless writes are safe here."""
