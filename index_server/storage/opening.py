"""Opens a store by its location, and makes sure that it is one of ours, in a known format."""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec

from index_server.errors import Unavailable
from index_server.storage.documents import Documents, Record
from index_server.storage.folder import LOCK_PREFIX, SPOOL_PREFIX, FolderStore
from index_server.storage.interface import FORMAT_KEY, PROBE_PREFIX, LostRace, Store
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError

# A release that stores anything new raises this, so that no earlier one misreads its store.
# Older documents are rewritten in `migrating.py`, and tests/compatibility/ gets a store of theirs.
FORMAT = 2


class Format(Record, frozen=True, forbid_unknown_fields=False):
    """A newer release may add to it, and must still be told from damage."""

    format: int

    def validate(self) -> None:
        if self.format > FORMAT:
            raise Unavailable(
                f"the store has format {self.format}, from a newer Tierwheel, and this one knows "
                f"{FORMAT}. Nothing is lost: upgrade this server or command"
            )


class NoStore(TierwheelError):
    """Nothing at that place says that it is a store."""


def open_store(location: str, *, create: bool = False) -> Store:
    store = _connect(location)
    if not stored_format(store):
        if not create:
            raise NoStore(
                f"there is no store at {store}. Check that it is mounted, or pass --store with the "
                f"place that `serve` printed. A new index begins with: {first_token_command(store)}"
            )
        _create(store)
        progress(f"made a new, empty store at {store}")
    return store


def first_token_command(store: Store) -> str:
    return f"tierwheel token create admin --scope admin --store {shlex.quote(str(store))}"


def stored_format(store: Store) -> int:
    """0 where there is no store."""
    return Documents(store, Format(0)).read(FORMAT_KEY).value.format


def _connect(location: str) -> Store:
    if location.lower().startswith("s3://"):
        from index_server.storage.s3 import S3Store  # boto3 is slow to import, and large.

        return S3Store(location)
    if "://" in location:
        raise UsageError(f"a store is a folder or s3://BUCKET/PREFIX, not {location!r}")
    return FolderStore(Path(location).expanduser())


def _create(store: Store) -> None:
    scratch = (LOCK_PREFIX, SPOOL_PREFIX, PROBE_PREFIX)
    is_in_use = any(not entry.key.startswith(scratch) for entry in store.entries(""))
    # Replicas may start together, and another may have made the store by now.
    if is_in_use and store.read(FORMAT_KEY) is None:
        raise TierwheelError(
            f"{store} holds other files, and is not a store. Choose an empty place; "
            "`tierwheel store import` brings wheels in from a folder"
        )
    with suppress(LostRace):
        store.swap(FORMAT_KEY, msgspec.json.encode(Format(FORMAT)), None)
