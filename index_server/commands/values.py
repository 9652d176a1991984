"""Counts as people type them in flags and settings, and who typed them."""

import getpass
import os
import re

from tierwheel.errors import UsageError


def parse_count(flag: str, typed: str, allowed: range) -> int:
    if not re.fullmatch(r"\d{1,9}", typed) or int(typed) not in allowed:
        raise UsageError(f"{flag} is a number from {allowed[0]} to {allowed[-1]}, not {typed!r}")
    return int(typed)


def operator() -> str:
    """Who to record for a change that is made on the store itself, with no token."""
    try:
        return f"{getpass.getuser()}@{os.uname().nodename}"
    except (KeyError, OSError):  # Containers run under user ids that have no name.
        return f"{os.getuid()}@{os.uname().nodename}"
