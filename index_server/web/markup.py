"""A program: `python markup.py CONTENT_TYPE SECONDS` turns a description on stdin into safe HTML.

It is a process of its own because a short text can keep docutils or Pygments busy for hours, and
a thread cannot be stopped. It writes nothing when the markup is invalid.
"""

import faulthandler
import re
import sys
from email.message import EmailMessage
from functools import partial
from html import escape, unescape
from urllib.parse import quote, unquote

import nh3
from readme_renderer.clean import ALLOWED_ATTRIBUTES, ALLOWED_TAGS

_ID_PREFIX = "user-content-"
_CLASS_PREFIX = "readme-"
# The page's own headings are h1 and h2.
_HEADING_SHIFT = 2

# readme_renderer would drop a list's letters, and the targets that <a name> makes.
ALLOWED_ATTRIBUTES["ol"] |= {"class", "type"}
ALLOWED_ATTRIBUTES["a"] |= {"name"}


def to_html(text: str, content_type: str) -> str:
    header = EmailMessage()
    header["content-type"] = content_type
    # Imported here because each is slow to load, and one is enough.
    if header.get_content_type() == "text/markdown":
        from readme_renderer import markdown

        is_strict = str(header.get_param("variant")).lower() == "commonmark"
        html = markdown.render(text, "CommonMark" if is_strict else "GFM")
    else:
        from readme_renderer import rst

        html = rst.render(text)
    return _confine(html or "")


def _confine(html: str) -> str:
    """Load nothing, and take no id or style of the page's own. The sanitiser has the last word."""
    html = re.sub(r'<img((?: [a-z]+="[^"]*")*)>', _alternative_text, html)
    html = re.sub(r"(</?h)([1-6])", lambda h: f"{h[1]}{min(int(h[2]) + _HEADING_SHIFT, 6)}", html)
    targets = {_own(unescape(each)) for each in re.findall(r' (?:id|name)="([^"]*)"', html)}
    return nh3.clean(
        html,
        tags=ALLOWED_TAGS - {"img", "picture"},
        attributes=ALLOWED_ATTRIBUTES,
        attribute_filter=partial(_confine_attribute, targets),
        link_rel="nofollow noreferrer",
        url_schemes={"http", "https", "mailto"},
    )


def _alternative_text(image: re.Match[str]) -> str:
    text = unescape(dict(re.findall(r' ([a-z]+)="([^"]*)"', image[1])).get("alt", ""))
    # With no :alt:, docutils repeats the image's address.
    is_told = text.strip() and "://" not in text
    return f'<span class="image">{escape(text) if is_told else "image"}</span>'


def _confine_attribute(targets: set[str], _tag: str, name: str, value: str) -> str | None:
    if name == "class":
        return " ".join(_CLASS_PREFIX + word for word in value.split())
    if name in ("id", "name"):
        return _own(value)
    if name == "href" and value.startswith("#"):
        return _link_within(_own(unquote(value[1:])), targets)
    if name == "href" and not re.match(r"https?://|mailto:", value, re.IGNORECASE):
        return None  # A path in the project's repository, which means nothing here.
    return value


def _own(target: str) -> str:
    return _ID_PREFIX + target.removeprefix(_ID_PREFIX)


def _link_within(target: str, targets: set[str]) -> str | None:
    """A heading's id is in lower case, however a link spells it."""
    for spelling in (target, target.lower()):
        if spelling in targets:
            return f"#{quote(spelling)}"
    return "#description" if target in map(_own, ("", "top", "readme")) else None


if __name__ == "__main__":
    # Ends this process even if the server is killed first.
    faulthandler.dump_traceback_later(float(sys.argv[2]), exit=True)
    sys.stdout.buffer.write(to_html(sys.stdin.buffer.read().decode(), sys.argv[1]).encode())
