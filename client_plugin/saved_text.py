"""Reads a text file as people save it, PowerShell's UTF-16 included."""

import json
import sys
from pathlib import Path

from tierwheel.errors import TierwheelError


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
    return data.decode(json.detect_encoding(data), errors="replace")
