"""Takes the links from a page in HTML, without building a tree of it."""

from collections.abc import Iterator
from html.parser import HTMLParser

# No tag or comment of an index's page is nearly as long, and the parser is slow on one that is.
_CHUNK_LENGTH = 128 * 1024


class Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        # These two grow as the page is read.
        self.base = ""
        self.meta: dict[str, str] = {}
        self._found: list[dict[str, str]] = []

    def read(self, page: str) -> Iterator[dict[str, str]]:
        """The attributes of each link."""
        for start in range(0, len(page), _CHUNK_LENGTH):
            if len(self.rawdata) > _CHUNK_LENGTH:
                raise ValueError("a tag that does not end")
            self.feed(page[start : start + _CHUNK_LENGTH])
            yield from self._found
            self._found.clear()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        if tag == "a" and "href" in attributes:
            self._found.append(attributes)
        elif tag == "base":
            self.base = self.base or attributes.get("href", "")
        elif tag == "meta" and "name" in attributes:
            self.meta[attributes["name"]] = attributes.get("content", "")
