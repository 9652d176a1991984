"""Typed JSON documents in a store, changed by compare-and-swap."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import msgspec
from cachetools import TTLCache

from index_server.errors import TooLarge, Unavailable
from index_server.storage.interface import MAX_DOCUMENT_BYTES, DamagedDocument, LostRace, Store
from tierwheel.errors import InvalidDistribution

T = TypeVar("T", bound="Record")
V = TypeVar("V")

# What decoding and `validate` raise for a document that no server wrote.
NONSENSE = (msgspec.DecodeError, ValueError, TypeError, RecursionError, InvalidDistribution)

CONTENTION_SECONDS = 20.0
MAX_DEPTH = 64
# Half of the two seconds within which every replica must show a change.
FRESH_SECONDS = 1.0
_MAX_WRITTEN = 64


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A field is stored only once it is used. An unknown one is damage, and is never dropped."""

    def validate(self) -> None:
        """Raise if a document that has the right types still makes no sense."""


@dataclass(frozen=True, slots=True)
class Snapshot(Generic[V]):
    value: V
    # None while the document does not exist.
    version: str | None = None
    size: int = 0


class Documents(Generic[T]):
    """The documents of one type, each under its name in `pattern`. An absent one reads as `empty`.

    So does a damaged one that is `disposable`, and its next update replaces it.
    """

    def __init__(
        self, store: Store, empty: T, pattern: str = "{}", *, disposable: bool = False
    ) -> None:
        self.store, self.key = store, pattern.format
        self._is_disposable = disposable
        self._empty = Snapshot(empty)
        # One process's writers queue here, so that they race other processes alone.
        self._queues: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        # Versions that passed `validate`, which takes longer than decoding.
        self._valid: set[str] = set()
        # A write is often followed by a read or by another write, which need not decode it again.
        self._written: TTLCache[str, Snapshot[T]] = TTLCache(_MAX_WRITTEN, FRESH_SECONDS)
        self._written_lock = threading.Lock()

    def take_written(self, name: str) -> Snapshot[T] | None:
        """What this process wrote within the last second, once. Another may have written since."""
        with self._written_lock:
            return self._written.pop(name, None)

    def read(self, name: str, known: Snapshot[T] | None = None) -> Snapshot[T]:
        """`known` comes back as it is when the document has not changed."""
        key, known = self.key(name), known or self.take_written(name)
        if known and known.version and self.store.version_of(key) == known.version:
            return known
        if (found := self.store.read(key)) is None:
            return self._empty
        content, version = found
        try:
            value = msgspec.json.decode(content, type=type(self._empty.value))
            if version not in self._valid:
                value.validate()
        except NONSENSE as error:
            if self._is_disposable:
                return Snapshot(self._empty.value, version)
            raise DamagedDocument(key, str(error)[:200]) from error
        if len(self._valid) > 10_000:
            self._valid.clear()
        self._valid.add(version)
        return Snapshot(value, version, len(content))

    def update(self, name: str, change: Callable[[T], T], known: Snapshot[T] | None = None) -> T:
        """`change` may run again on its own result, if the answer to a write gets lost.

        `known` is a recent read, which saves another unless the document has changed since.
        """
        key, deadline = self.key(name), time.monotonic() + CONTENTION_SECONDS
        longest_pause = 0.005
        queue = self._queues.setdefault(key, threading.Lock())
        if queue.acquire(timeout=CONTENTION_SECONDS):
            try:
                while time.monotonic() < deadline:
                    before, is_current, known = known or self.read(name), known is None, None
                    after = change(before.value)
                    content = msgspec.json.encode(after)
                    try:
                        if content != msgspec.json.encode(before.value):
                            _check_fits(key, content)
                            version = self.store.swap(key, content, before.version)
                            with self._written_lock:
                                self._written[name] = Snapshot(after, version, len(content))
                        elif not is_current:
                            continue
                        return after
                    except LostRace:
                        longest_pause = min(2 * longest_pause, 1)
                        time.sleep(random.uniform(0, longest_pause))
            finally:
                queue.release()
        raise Unavailable(f"other writers kept {key} busy. Try again")


def check_depth(stored: object) -> None:
    """For free-form JSON. What only just decodes would overflow the stack of whoever shows it."""
    level = [stored]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _check_fits(key: str, content: bytes) -> None:
    if len(content) > MAX_DOCUMENT_BYTES:
        raise TooLarge(
            f"{key} would pass the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for a document. "
            "Publish under a new project name"
        )
