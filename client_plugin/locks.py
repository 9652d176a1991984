"""Reads the files that `uv.lock`, `poetry.lock`, `pdm.lock` and `pylock.toml` pin."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from packaging.tags import Tag

from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.files import decode
from tierwheel.tiers import BASELINE, Tier, highest
from tierwheel.wheels.name import FileName, WheelName

MAX_LOCK_BYTES = 64 * 1024**2
# The key under which uv, poetry and pdm, and pylock state their format.
_SIGNATURES = ("requires-python", "metadata", "lock-version")


class LockedPackage(NamedTuple):
    name: str
    version: str
    files: tuple[str, ...]
    hashes: frozenset[str]
    # Those among the files. Of the wheels with one tag, an installer takes the first.
    wheels: tuple[WheelName, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.name

    @property
    def taken_files(self) -> list[str]:
        """Without the wheels that no host gets."""
        behind = {wheel.filename for wheel in set(self.wheels) - set(self._taken.values())}
        return [file for file in self.files if file not in behind]

    def passes_over(self, others: Iterable[FileName]) -> dict[str, str]:
        """By each wheel that is taken, the best of the `others` whose build tag outranks it."""
        taken = self._taken
        return {
            taken[tag].filename: other.filename
            for other in sorted(others, key=lambda other: other.build)
            for tag in other.tags & taken.keys()
            if other.version == taken[tag].version and other.build > taken[tag].build
        }

    @property
    def _taken(self) -> dict[Tag, WheelName]:
        return {tag: wheel for wheel in reversed(self.wheels) for tag in wheel.tags}


def parse_lock(data: bytes, source: str) -> list[LockedPackage]:
    try:
        lock = tomllib.loads(decode(data))
        if any(key in lock for key in _SIGNATURES):
            # Before its format 2, poetry kept the files in one table at the end.
            apart = lock.get("metadata", {}).get("files", {})
            entries = lock.get("package", lock.get("packages", []))
            return [_package(entry, apart, "lock-version" in lock) for entry in entries]
        reason = "it states no lock format"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason = f"it is not TOML: {error}"
    except (KeyError, TypeError, AttributeError):
        reason = "its packages cannot be read"
    raise TierwheelError(
        f"{source} is not a lock file ({reason}). "
        "Pass a uv.lock, poetry.lock, pdm.lock or pylock.toml"
    )


def wheels_among(locations: Iterable[str]) -> Iterator[WheelName]:
    """From paths or URLs."""
    for location in locations:
        with suppress(InvalidDistribution):
            yield WheelName.parse(filename_in(location))


def tier_in_name(location: str) -> Tier:
    return highest(wheel.claim.tier or BASELINE for wheel in wheels_among([location]))


def _package(entry: dict[str, Any], apart: dict[str, Any], is_pylock: bool) -> LockedPackage:
    files = [*entry.get("wheels", []), *entry.get("files", []), *apart.get(entry["name"], [])]
    files += [entry[key] for key in ("sdist", "archive") if key in entry]
    keys = ("name", "file", "filename", "url", "path")
    names = tuple(filename_in(next(filter(None, map(file.get, keys)), "")) for file in files)
    hashes = (
        f"{kind}:{digest}" for file in files for kind, digest in file.get("hashes", {}).items()
    )
    wheels = list(wheels_among(names))
    if not is_pylock:  # There pip goes by the order alone.
        wheels.sort(key=lambda wheel: wheel.build, reverse=True)
    name, version = str(entry["name"]), str(entry.get("version", ""))
    return LockedPackage(name, version, names, frozenset(hashes), tuple(wheels))


def filename_in(location: str) -> str:
    return unquote(re.split(r"[/\\]", re.split(r"[?#]", location)[0])[-1])
