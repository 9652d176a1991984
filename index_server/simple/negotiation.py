"""Chooses a page's format and encoding from what a client says that it accepts."""

from contextlib import suppress
from functools import lru_cache

from index_server.errors import NotAcceptable

LEGACY_HTML = "text/html"
HTML = "application/vnd.pypi.simple.v1+html"
JSON = "application/vnd.pypi.simple.v1+json"

_LATEST = {kind.replace("v1", "latest"): kind for kind in (HTML, JSON)}


@lru_cache(maxsize=256)
def media_type_for(accept: bytes) -> str:
    qualities = {_LATEST.get(kind, kind): q for kind, q in _qualities(accept or b"*/*").items()}

    def preference(kind: str) -> tuple[float, bool]:
        ranges = (kind, kind.partition("/")[0] + "/*", "*/*")
        quality = next((qualities[given] for given in ranges if given in qualities), 0)
        return quality, kind in qualities and kind != LEGACY_HTML

    # In a tie, JSON goes to those who name it, and plain HTML to those who take anything.
    best = max((LEGACY_HTML, JSON, HTML), key=preference)
    if preference(best)[0] <= 0:
        raise NotAcceptable(f"this page comes as {JSON}, {HTML} or {LEGACY_HTML}. Accept one")
    return best


@lru_cache(maxsize=256)
def accepts_gzip(accept_encoding: bytes) -> bool:
    return _qualities(accept_encoding).get("gzip", 0) > 0


def _qualities(header: bytes) -> dict[str, float]:
    qualities = {}
    for choice in header.decode("latin-1").lower().split(","):
        name, *parameters = (part.strip() for part in choice.split(";"))
        quality = next((text[2:] for text in parameters if text.startswith("q=")), "1")
        with suppress(ValueError):
            qualities[name] = float(quality)
    return qualities
