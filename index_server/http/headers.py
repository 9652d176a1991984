"""The parts of HTTP's caching and range rules that pages and files share."""

import re


def matches_etag(if_none_match: bytes, etag: bytes) -> bool:
    """Proxies weaken a tag when they recompress, and the comparison allows that."""
    return etag in if_none_match or if_none_match.strip() == b"*"


def is_uv(user_agent: bytes) -> bool:
    return user_agent.startswith(b"uv/")


def requested_range(header: str, size: int) -> range | None:
    """Empty when it lies outside the file. None to send the whole file, which is always allowed."""
    found = re.fullmatch(r"bytes=(\d{0,20})-(\d{0,20})", header.strip().lower(), re.ASCII)
    first, last = found.groups() if found else ("", "")
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
