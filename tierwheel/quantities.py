"""Sizes and durations, as people type them in flags and settings."""

import re
from datetime import timedelta

from tierwheel.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_size(flag: str, typed: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", typed.strip().lower())
    if not found:
        raise UsageError(f"{flag} is a size such as 4GiB or 500MB, not {typed!r}")
    number, unit, is_binary = found.groups()
    power = "kmgt".index(unit) + 1 if unit else 0
    return int(float(number) * (1024 if is_binary else 1000) ** power)


def parse_duration(flag: str, typed: str) -> timedelta:
    found = re.fullmatch(r"0|(\d{1,5}) ?([smhdw])", typed.strip().lower())
    if not found:
        raise UsageError(f"{flag} is a duration such as 30s, 5m, 24h, 90d or 2w, not {typed!r}")
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]] if found[1] else 0)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
