"""Typed JSON documents in a store, changed by compare-and-swap."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec

from index_server.errors import Damaged, Unavailable
from index_server.storage.interface import LostRace, Store

T = TypeVar("T")

CONTENTION_SECONDS = 60


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Unknown fields are refused, because writing the document back would drop them."""


@dataclass(frozen=True, slots=True)
class Snapshot(Generic[T]):
    value: T
    # None while the document does not exist.
    version: str | None = None
    size: int = 0


class Documents(Generic[T]):
    """The documents of one type. An absent one reads as `empty`."""

    def __init__(self, store: Store, empty: T) -> None:
        self.store = store
        self._empty = Snapshot(empty)
        self._decoder = msgspec.json.Decoder(type(empty))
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
            return Snapshot(self._decoder.decode(content), version, len(content))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Damaged(f"{key} in the store is damaged ({error})") from error

    def update(self, key: str, change: Callable[[T], T]) -> T:
        """`change` may run again on its own result, if the answer to a write gets lost."""
        deadline = time.monotonic() + CONTENTION_SECONDS
        longest_pause = 0.005
        with self._queues.setdefault(key, threading.Lock()):
            while time.monotonic() < deadline:
                before = self.read(key)
                after = change(before.value)
                try:
                    if after != before.value:
                        self.store.swap(key, msgspec.json.encode(after), before.version)
                    return after
                except LostRace:
                    longest_pause = min(2 * longest_pause, 1)
                    time.sleep(random.uniform(0, longest_pause))
        raise Unavailable(f"other writers kept changing {key}. Try again")
