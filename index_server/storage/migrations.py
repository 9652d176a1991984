"""The store's format, and the steps from each format to the next."""

from collections.abc import Callable

from msgspec.structs import replace

from index_server.errors import NeedsUpgrade
from index_server.storage.documents import Documents, Record
from index_server.storage.interface import FORMAT_KEY, Store

# The first takes a store from format 1 to 2. Each must be safe to stop and to run again.
# A change that a new field can express needs none.
MIGRATIONS: list[Callable[[Store], None]] = []


class Format(Record, frozen=True):
    format: int


def current_format() -> int:
    return len(MIGRATIONS) + 1


def stored_format(store: Store) -> int:
    """0 where there is no store."""
    found = Documents(store, Format(0)).read(FORMAT_KEY).value.format
    if found > current_format():
        raise NeedsUpgrade(FORMAT_KEY, f"format {found}")
    return found


def migrate(store: Store) -> None:
    while (found := stored_format(store)) < current_format():
        MIGRATIONS[found - 1](store)
        Documents(store, Format(0)).update(FORMAT_KEY, lambda old: replace(old, format=found + 1))
