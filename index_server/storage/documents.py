"""Typed JSON documents in a store, changed by compare-and-swap."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from index_server.errors import Damaged, Unavailable
from index_server.storage.encoding import UnknownFields, decode, encode
from index_server.storage.interface import LostRace, Store

T = TypeVar("T")

CONTENTION_SECONDS = 60


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field is stored only once it is used. In a list, a record's first field identifies it."""


@dataclass(frozen=True, slots=True)
class Snapshot(Generic[T]):
    value: T
    # None while the document does not exist.
    version: str | None = None
    size: int = 0
    unknown: UnknownFields = field(default_factory=dict)


class Documents(Generic[T]):
    """The documents of one type. An absent one reads as `empty`."""

    def __init__(self, store: Store, empty: T) -> None:
        self.store = store
        self._empty = Snapshot(empty)
        # One process's writers queue here, so that they race other processes alone.
        self._queues: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def read(self, key: str, known: Snapshot[T] | None = None) -> Snapshot[T]:
        """`known` comes back as it is when the document has not changed."""
        if known and known.version and self.store.version_of(key) == known.version:
            return known
        if (found := self.store.read(key)) is None:
            return self._empty
        content, version = found
        try:
            value, unknown = decode(key, content, type(self._empty.value))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Damaged(f"{key} in the store is damaged ({error})") from error
        return Snapshot(value, version, len(content), unknown)

    def update(self, key: str, change: Callable[[T], T], *copied: UnknownFields) -> T:
        """`change` may run again on its own result, if the answer to a write gets lost.

        The document keeps its unknown fields, and gains those of `copied` that it lacks.
        """
        deadline = time.monotonic() + CONTENTION_SECONDS
        longest_pause = 0.005
        with self._queues.setdefault(key, threading.Lock()):
            while time.monotonic() < deadline:
                before = self.read(key)
                after = change(before.value)
                content = encode(after, *copied, before.unknown)
                try:
                    if content != encode(before.value, before.unknown):
                        self.store.swap(key, content, before.version)
                    return after
                except LostRace:
                    longest_pause = min(2 * longest_pause, 1)
                    time.sleep(random.uniform(0, longest_pause))
        raise Unavailable(f"other writers kept changing {key}. Try again")
