"""What a release says of itself in its metadata, read and formatted within fixed limits."""

import asyncio
import logging
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email

from index_server import lanes
from index_server.cache import Cache
from index_server.storage.interface import Store
from index_server.storage.repository import Blob

MAX_READ_BYTES = 256 * 1024
MAX_HTML_BYTES = 4 * 1024**2
FORMAT_SECONDS = 5
MAX_LINKS = 12

_MAX_CACHED_BYTES = 32 * 1024**2
# A description that ran out of time on a busy machine gets another try.
_CACHE_SECONDS = 3600
_FORMATTER = Path(__file__).with_name("markup.py")
_MARKUP_TYPE = re.compile(r"text/(markdown|x-rst) *(;[ -~]{0,99})?")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Description:
    summary: str = ""
    license: str = ""
    requires: tuple[str, ...] = ()
    links: tuple[tuple[str, str], ...] = ()
    text: str = ""
    content_type: str = "text/plain"
    is_cut: bool = False
    # Sanitised. Empty when the text is shown as it is.
    html: str = ""
    # Why markup is shown as it is. It continues "This is plain text because".
    unformatted_because: str = ""

    @classmethod
    def parse(cls, metadata: bytes, *, is_cut: bool = False) -> "Description":
        fields, _ = parse_email(metadata.decode(errors="replace"))
        return cls(
            summary=fields.get("summary", ""),
            license=fields.get("license_expression") or _short_license(fields),
            requires=tuple(fields.get("requires_dist", ())),
            links=_links(fields),
            text=_text(fields),
            # The default is the metadata specification's.
            content_type=fields.get("description_content_type", "").strip().lower() or "text/x-rst",
            is_cut=is_cut,
        )

    @property
    def has_markup(self) -> bool:
        return bool(self.text and _MARKUP_TYPE.fullmatch(self.content_type))


class Descriptions:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache = Cache[str, Description](_MAX_CACHED_BYTES, lambda d: len(d.text + d.html))

    async def of(self, metadata: Blob) -> Description:
        key = metadata.sha256
        if kept := self._cache.peek(key, _CACHE_SECONDS):
            return kept
        plain = await asyncio.to_thread(self._read, metadata)
        if not plain.has_markup:
            return plain
        work = partial(lanes.DESCRIPTION.run, partial(formatted, plain))
        with suppress(TimeoutError):  # The work goes on, for the next reader.
            async with asyncio.timeout(FORMAT_SECONDS + 1):
                return await self._cache.get(key, work, _CACHE_SECONDS)
        return replace(plain, unformatted_because="the server is busy. Load the page again later")

    def _read(self, metadata: Blob) -> Description:
        size = min(metadata.size, MAX_READ_BYTES)
        start = b"".join(self._store.chunks(metadata.key, 0, size))
        return Description.parse(start, is_cut=size < metadata.size)


def formatted(plain: Description, seconds: float = FORMAT_SECONDS) -> Description:
    # -P keeps this folder's modules from hiding others of the same name.
    command = [sys.executable, "-P", str(_FORMATTER), plain.content_type, str(seconds + 1)]
    try:
        html = subprocess.run(
            command, input=plain.text.encode(), capture_output=True, timeout=seconds, check=True
        ).stdout
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        logger.warning("formatting a description failed: %r", last_words[:200] or error.returncode)
        return replace(plain, unformatted_because="the formatter failed on it")
    except subprocess.TimeoutExpired:
        return replace(plain, unformatted_because=f"formatting it takes over {seconds} seconds")
    if not html:
        cause = "it is cut short" if plain.is_cut else "its markup has errors (see `twine check`)"
        return replace(plain, unformatted_because=cause)
    if len(html) > MAX_HTML_BYTES:
        return replace(plain, unformatted_because="it grows too large when formatted")
    return replace(plain, html=html.decode())


def _text(fields: RawMetadata) -> str:
    text = fields.get("description", "").replace("\r\n", "\n").lstrip("\ufeff").strip("\n")
    first, *rest = text.split("\n")
    # Older tools put the description in a header, and indent each line that continues it.
    if rest and all(line.startswith(" " * 8) for line in rest):
        text = "\n".join([first, *(line[8:] for line in rest)])
    return "" if text.strip() in ("", "UNKNOWN") else text


def _short_license(fields: RawMetadata) -> str:
    """Some projects put the whole text in this field."""
    text = fields.get("license", "").strip()
    return text if len(text) <= 80 and text != "UNKNOWN" else ""


def _links(fields: RawMetadata) -> tuple[tuple[str, str], ...]:
    links = {"Homepage": fields.get("home_page", "")} | fields.get("project_urls", {})
    return tuple(
        (label, url) for label, url in links.items() if url.startswith(("https://", "http://"))
    )[:MAX_LINKS]
