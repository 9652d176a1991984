"""Takes the links from a page in HTML. html.parser needs seconds for the largest pages."""

import html
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import urljoin

# No tag of an index's page is nearly as long.
_MAX_TAG_LENGTH = 128 * 1024

# Whatever begins also matches, if need be to the end of the page, so no text is read twice over.
_MARKUP = re.compile(
    r"""
      <!--.*?(?:-->|\Z)
    | <(?P<raw>script|style)[\s/>].*?(?:</(?P=raw)|\Z)
    | <(?P<name>[a-z][^\s/>]*)
      (?P<attributes>(?:[^>=]*=\s*(?:"[^"]*"?|'[^']*'?|[^\s>]*)){0,100}[^>]*)
      (?P<end>>?)
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE | re.ASCII,
)
_ATTRIBUTE = re.compile(r"""([^\s/=]+)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*)))?""", re.ASCII)
# Only with its semicolon, since `&region=` in a URL is not `&reg`.
_REFERENCE = re.compile(r"&#?\w+;")


class Anchors:
    def __init__(self, page_url: str) -> None:
        self._page_url = page_url
        # These two grow as the page is read.
        self.base = ""
        self.meta: dict[str, str] = {}

    def read(self, page: str) -> Iterator[dict[str, str]]:
        """The attributes of each link."""
        for markup in _MARKUP.finditer(page):
            if not markup["end"] or (tag := markup["name"].lower()) not in ("a", "base", "meta"):
                continue
            attributes = _attributes(markup["attributes"])
            if tag == "a" and "href" in attributes:
                yield attributes
            elif tag == "base" and "href" in attributes:
                self.base = self.base or urljoin(self._page_url, attributes["href"])
            elif tag == "meta" and "name" in attributes:
                self.meta[attributes["name"]] = attributes.get("content", "")


def _attributes(text: str) -> dict[str, str]:
    if len(text) > _MAX_TAG_LENGTH:
        raise ValueError("a tag that does not end")
    attributes = {}
    for name, double_quoted, single_quoted, bare in _ATTRIBUTE.findall(text):
        value = double_quoted or single_quoted or bare
        attributes[name.lower()] = _unescape(value) if "&" in value else value
    return attributes


@lru_cache(maxsize=16)  # Nearly always the last link's Requires-Python again.
def _unescape(value: str) -> str:
    return _REFERENCE.sub(lambda reference: html.unescape(reference[0]), value)
