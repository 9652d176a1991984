"""The quick ways in which a page is read, held to the standard library's slow ones."""

import json
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tierwheel.index.anchors import Anchors
from tierwheel.index.pages import read_page

PAGE_URL = "https://example.com/root/simple/demo/"
SDIST = "demo-1.0.tar.gz"
MARKUP = [
    '<a href="one" data-requires-python="&gt;=3.9,&lt;4">text</a>',
    "<A\nHREF = 'two' title='a > b' data-yanked>",
    '<a data-requires-python=">=3" href=three#sha256=00 data-yanked="">',
    '<a href="four?a=1&amp;b=&#43;&#x2B;"/>',
    """<a href="it's"data-yanked='a "b"'>""",
    '<a name="no link">',
    '<area href="no">',
    '<!-- <a href="comment"> -->',
    "<script>write('<a href=\"script\">')</script>",
    '<STYLE>/* <a href="style"> */</style>',
    "<img alt='<a href=\"attribute\">'>",
    "<!DOCTYPE html>",
    "1 < 2, and it's 3 > 2",
    "<br/>\r\n",
]


class Standard(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.links = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        if tag == "a" and "href" in dict(attrs):
            self.links.append({name: value or "" for name, value in attrs})


@given(st.lists(st.sampled_from(MARKUP)), st.sampled_from(["", '<a href="cut', "<a href=cut"]))
def test_the_links_are_those_that_html_parser_finds(pieces, end):
    page = "".join(pieces) + end
    assert list(Anchors(PAGE_URL).read(page)) == Standard(page).links


def test_a_query_is_not_taken_for_a_character_reference():
    (link,) = Anchors(PAGE_URL).read('<a href="file?a=1&region=eu&copy=2">')
    assert link == {"href": "file?a=1&region=eu&copy=2"}


@pytest.mark.parametrize("piece", ["<a ", "<a b=", "<a b='", "<!--", "<script>", "<", "<a b= "])
def test_markup_that_never_ends_is_read_in_one_pass(piece):
    assert list(Anchors(PAGE_URL).read(piece * 250_000)) == []


@given(
    st.sampled_from(["", "/", "//host/", "https://host:8/", "http://u:p@host/", "../" * 5]),
    st.lists(st.sampled_from(["../", "./", "/", "a/", "a.b/", "%2F/", "é/"]), max_size=4),
    st.sampled_from(["", "?", "?key=a/../b", "?a=b#c", "#"]),
)
def test_a_link_leads_where_urljoin_says(start, folders, end):
    link = f"{start}{''.join(folders)}{SDIST}{end}"
    body = json.dumps({"files": [{"filename": SDIST, "url": link, "hashes": {}}]}).encode()
    (file,) = read_page("demo", "application/json", body, PAGE_URL).files
    assert file.url == urldefrag(urljoin(PAGE_URL, link)).url


@pytest.mark.parametrize(
    ("base", "folder"),
    [("https://files.example.com/a/", "https://files.example.com/a/"), ("../", PAGE_URL[:-5])],
)
def test_a_base_moves_the_links_and_keeps_their_hashes(base, folder):
    page = f'<base href="{base}"><a href="{SDIST}#egg=demo&sha256={"A" * 64}">'
    (file,) = read_page("demo", "text/html", page.encode(), PAGE_URL).files
    assert (file.url, file.digests) == (folder + SDIST, {"sha256": "a" * 64})
