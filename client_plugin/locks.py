"""Reads the files that `uv.lock`, `poetry.lock`, `pdm.lock` and `pylock.toml` pin."""

import re
import tomllib
from typing import Any, NamedTuple
from urllib.parse import unquote

from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.files import decode
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.name import Claim, WheelName

MAX_LOCK_BYTES = 64 * 1024**2
# The key under which uv, poetry and pdm, and pylock state their format.
_SIGNATURES = ("requires-python", "metadata", "lock-version")


class LockedPackage(NamedTuple):
    name: str
    version: str
    files: tuple[str, ...]
    hashes: frozenset[str]

    @property
    def requirement(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.name


def parse_lock(data: bytes, source: str) -> list[LockedPackage]:
    try:
        lock = tomllib.loads(decode(data))
        if any(key in lock for key in _SIGNATURES):
            # Before its format 2, poetry kept the files in one table at the end.
            apart = lock.get("metadata", {}).get("files", {})
            return [
                _package(entry, apart) for entry in lock.get("package", lock.get("packages", []))
            ]
        reason = "it states no lock format"
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        reason = f"it is not TOML: {error}"
    except (KeyError, TypeError, AttributeError):
        reason = "its packages cannot be read"
    raise TierwheelError(
        f"{source} is not a lock file ({reason}). "
        "Pass a uv.lock, poetry.lock, pdm.lock or pylock.toml"
    )


def claim_in_name(location: str) -> Claim:
    """What the name of a wheel claims, from its path or URL."""
    try:
        return WheelName.parse(filename_in(location)).claim
    except InvalidDistribution:
        return Claim()


def tier_in_name(location: str) -> Tier:
    return claim_in_name(location).tier or BASELINE


def _package(entry: dict[str, Any], apart: dict[str, Any]) -> LockedPackage:
    files = [*entry.get("wheels", []), *entry.get("files", []), *apart.get(entry["name"], [])]
    files += [entry[key] for key in ("sdist", "archive") if key in entry]
    keys = ("name", "file", "filename", "url", "path")
    locations = (next(filter(None, map(file.get, keys)), "") for file in files)
    hashes = (
        f"{kind}:{digest}" for file in files for kind, digest in file.get("hashes", {}).items()
    )
    return LockedPackage(
        name=str(entry["name"]),
        version=str(entry.get("version", "")),
        files=tuple(map(filename_in, locations)),
        hashes=frozenset(hashes),
    )


def filename_in(location: str) -> str:
    return unquote(re.split(r"[/\\]", re.split(r"[?#]", location)[0])[-1])
