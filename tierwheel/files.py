"""Files on this machine: written whole, and read as people save them."""

import codecs
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tierwheel.errors import TierwheelError

DRAFT_PREFIX = ".tierwheel-"


def read_saved(name: str, limit: int) -> bytes:
    """`-` is standard input."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise TierwheelError(f"cannot read {name} ({error.strerror}). Check the path") from error
    if len(data) > limit:
        raise TierwheelError(f"{name} is above the limit of {limit >> 20} MiB. Check the path")
    return data


def decode(data: bytes) -> str:
    """All that Tierwheel reads in such files is ASCII, so a comment's code page is no matter."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """A path to write to, which becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=target.parent) as scratch:
        draft = Path(scratch) / "draft"
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)


def rewrite(path: Path, content: bytes) -> None:
    """A user's file, whole or not at all. It keeps its mode, and a link to it stays a link."""
    with atomic_write(target := path.resolve()) as draft:
        draft.write_bytes(content)
        if target.exists():
            draft.chmod(target.stat().st_mode)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
