"""Keeps the wheel of each stage of a job, so that a second run redoes only what changed."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from builder.cache import in_use
from tierwheel.files import atomic_write, sha256_of
from tierwheel.wheels.name import WheelName


@dataclass(frozen=True)
class CachedWheel:
    key: str
    wheel: Path
    facts: dict[str, Any]

    @property
    def name(self) -> WheelName:
        return WheelName.parse(self.wheel.name)


@dataclass(frozen=True)
class WheelCache:
    root: Path
    # Off for --no-cache. The tiers still share what this run has stored, under these keys.
    is_read: bool = True
    stored: set[str] = field(default_factory=set)

    def may_read(self, key: str) -> bool:
        return self.is_read or key in self.stored

    def get(self, key: str) -> CachedWheel | None:
        """A damaged entry counts as a missing one."""
        folder = self._folder(key)
        try:
            record = json.loads((folder / "entry.json").read_bytes())
            wheel = folder / record["filename"]
            is_sound = self.may_read(key) and sha256_of(wheel) == record["sha256"]
            return CachedWheel(key, wheel, record["facts"]) if is_sound else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, wheel: Path, facts: dict[str, Any]) -> CachedWheel:
        folder = self._folder(key)
        with atomic_write(folder / wheel.name) as draft:
            shutil.copyfile(wheel, draft)
        record = {"filename": wheel.name, "sha256": sha256_of(wheel), "facts": facts}
        with atomic_write(folder / "entry.json") as draft:
            draft.write_text(json.dumps(record))
        self.stored.add(key)
        return CachedWheel(key, folder / wheel.name, facts)

    def recall(self, key: str) -> str | None:
        path = in_use(self.root / "results" / key[:32])
        return path.read_text() if self.may_read(key) and path.is_file() else None

    def remember(self, key: str, result: str) -> None:
        with atomic_write(self.root / "results" / key[:32]) as draft:
            draft.write_text(result)
        self.stored.add(key)

    def once(self, key: str, work: Callable[[], str]) -> str:
        if (result := self.recall(key)) is None:
            self.remember(key, result := work())
        return result

    def _folder(self, key: str) -> Path:
        return in_use(self.root / "wheels" / key[:32])
