"""Bounds the cache, by removing the entries that were used longest ago."""

import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from builder.building.workspaces import remove_tree
from builder.cache import busy_since, turn
from tierwheel.files import DRAFT_PREFIX

_DRAFT = rf"{re.escape(DRAFT_PREFIX)}\w{{8}}"
# Only what Tierwheel names is removed, since --cache-dir may be a folder with other files in it.
_ENTRY = re.compile(
    rf"(audits|channels|results|sources|surveys|toolchains|trash|wheels)/([0-9a-f]{{32,}}|{_DRAFT})"
    rf"|logs/.+-[0-9a-f]{{8}}\.log|kept/.+-[0-9a-f]{{8}}|{_DRAFT}"
)


@dataclass(frozen=True)
class Pruned:
    # Each entry's path in the cache, and its size in bytes.
    removed: dict[str, int]
    # Those that would have gone too, but for a running build.
    spared: dict[str, int]
    bytes_left: int


def prune(root: Path, unused: timedelta | None, max_size: int | None, dry_run: bool) -> Pruned:
    entries = sorted(_entries(root))
    left = sum(size for _, _, size in entries)
    removed, spared = {}, {}
    for last_use, name, size in entries:
        is_old = unused is not None and last_use <= time.time() - unused.total_seconds()
        if not is_old and (max_size is None or left <= max_size):
            break
        if _remove_unless_in_use(root, name, dry_run):
            removed[name] = size
            left -= size
        else:
            spared[name] = size
    return Pruned(removed, spared, left)


def _entries(root: Path) -> Iterator[tuple[float, str, int]]:
    for path in (*root.glob("*"), *root.glob("*/*")):
        if _ENTRY.fullmatch(name := path.relative_to(root).as_posix()):
            with suppress(FileNotFoundError):  # A build has just finished with its draft.
                yield path.lstat().st_mtime, name, _size_of(path)


def _size_of(entry: Path) -> int:
    files = (Path(parent, name) for parent, _, names in os.walk(entry) for name in names)
    return sum(path.lstat().st_size for path in (entry, *files))


def _remove_unless_in_use(root: Path, name: str, dry_run: bool) -> bool:
    """It leaves in one rename, so no build finds a part of it, even if pruning is interrupted."""
    trash = None
    with turn(root), suppress(FileNotFoundError):
        if (root / name).lstat().st_mtime >= busy_since(root):
            return False
        if not dry_run:
            (root / "trash").mkdir(exist_ok=True)
            trash = Path(tempfile.mkdtemp(prefix=DRAFT_PREFIX, dir=root / "trash"))
            (root / name).rename(trash / "entry")
    if trash:
        remove_tree(trash)
    return True
