import asyncio
import threading
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup
from hypothesis import given
from hypothesis import strategies as st

from index_server.catalog.hosted import hosted_repository
from index_server.web import descriptions
from index_server.web.descriptions import Description, Descriptions, formatted
from index_server.web.markup import to_html
from tests.index_server.web.conftest import described, text, texts, visit
from tests.support.wheels import make_sdist, make_wheel

MARKDOWN = "# Title\n\nSome *stress*, déjà vu.\n\n```python\nimport demo\n```\n"
RST = "Title\n=====\n\nSome *stress*, déjà vu.\n\n.. code:: python\n\n   import demo\n"


def html_of(source, content_type="text/markdown"):
    return BeautifulSoup(to_html(source, content_type), "html.parser")


@pytest.mark.parametrize(
    ("source", "content_type"),
    [
        (MARKDOWN, "text/markdown"),
        ("\ufeff" + MARKDOWN.replace("\n", "\r\n"), "Text/Markdown; charset=UTF-8; variant=GFM"),
        ("\ufeff" + RST.replace("\n", "\r\n"), "text/x-rst"),
        (RST, None),
    ],
)
def test_markup_is_formatted_however_it_was_saved(describe, source, content_type):
    section = describe(source, content_type)
    assert texts(section, "h3") == ["Title"]
    assert texts(section, "p:has(em)") == ["Some stress, déjà vu."]
    assert texts(section, "pre .readme-kn") == ["import"]


def test_an_old_sdists_description_is_read_from_its_header(client, tmp_path):
    folded = RST.replace("\n", "\n        ")
    info = f"Metadata-Version: 1.1\nName: demo\nVersion: 1.0\nDescription: {folded}\n"
    client.published(make_sdist(tmp_path, files={"PKG-INFO": info}))
    assert texts(visit(client), ".readme h3") == ["Title"]


def test_commonmark_has_no_extensions():
    assert html_of("~~gone~~").select("del")
    assert not html_of("~~gone~~", "text/markdown; variant=CommonMark").select("del")


@pytest.mark.parametrize("content_type", ["text/plain", "text/html"])
def test_other_types_stay_text(describe, content_type):
    assert text(describe("<b>*bold*</b>", content_type), ".plain") == "<b>*bold*</b>"


def test_invalid_markup_stays_text_and_says_why(describe):
    section = describe("<b> `never closed", "text/x-rst")
    assert text(section, ".plain") == "<b> `never closed"
    assert "markup has errors" in text(section, ".hint")


@pytest.mark.parametrize("directive", ["include:: {}", "raw:: html\n   :file: {}"])
def test_a_description_cannot_read_the_servers_files(tmp_path, directive):
    (tmp_path / "private").write_text("secret")
    assert to_html(".. " + directive.format(tmp_path / "private"), "text/x-rst") == ""


def test_images_become_their_alternative_text():
    html = html_of('[![CI <ok>](https://a.test/b.svg)](https://a.test) <img src="/x" title="t">')
    assert texts(html, ".readme-image") == ["CI <ok>", "image"]
    assert html.a["href"] == "https://a.test"
    assert not html.select("img")


def test_links_lead_to_other_sites_or_within_the_description():
    html = html_of(
        "# Use\n[a](#use) [b](docs/x.md) [c](/metrics) [d](javascript:x()) e[^1]\n\n[^1]: f"
    )
    links = [anchor["href"] for anchor in html.select("a[href]")]
    assert len(links) >= 3
    assert all(link[0] == "#" and html.find(id=link[1:]) for link in links)


PIECES = [
    *("<script>", "</script>", "<style>", "<img src=x onerror=y ", "<svg>", "<form>", "<h1>", ">"),
    *('<a id="install" class="copy" ', 'href="javascript:x" ', 'title="', 'alt="', '"', "<!--"),
    *(
        '<a name="install">',
        "![",
        "](",
        ")",
        "```",
        "\n\n",
        "</div>",
        "<div data-path=x style=y>",
        "&lt;",
        "text",
    ),
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_markup_loads_runs_or_borrows_from_the_page(source):
    for element in html_of(source).find_all():
        assert element.name not in ("script", "style", "img", "svg", "form", "h1", "h2")
        assert element.attrs.keys() <= {"id", "name", "class", "href", "rel", "title", "lang"}
        for key in ("id", "name"):
            assert element.get(key, "user-content-").startswith("user-content-")
        assert all(name.startswith("readme-") for name in element.get("class", []))
        assert element.get("href", "#").startswith(("#", "http"))


@given(st.lists(st.sampled_from([b"Project-URL: ", b"Description: ", b"\n"]) | st.binary()))
def test_any_metadata_can_be_shown(pieces):
    found = Description.parse(b"".join(pieces))
    assert all(url.startswith("http") for _, url in found.links)
    assert "\r\n" not in found.text.encode().decode()


def test_the_sidebar_has_requirements_license_and_web_links_alone(client, tmp_path):
    links = "Project-URL: Docs, https://a.test/\nProject-URL: Bad, javascript:x()\n"
    metadata = f"Requires-Python: >=3.9\nLicense-Expression: MIT\n{links}"
    client.published(make_wheel(tmp_path, requires=["numpy>=2"], metadata=metadata))
    sidebar = text(visit(client), "aside")
    assert "Requires Python >=3.9 numpy>=2 License MIT Links Docs This release" in sidebar


@pytest.mark.slow
def test_eight_mebibytes_are_cut_short_and_offered_whole(describe, client):
    source = "Déjà *vu* " * 20 + "\n\n"
    source *= (8 * 1024**2 - 200) // len(source.encode())
    section = describe(source)
    assert 100_000 < len(section.get_text()) < 256 * 1024
    whole = section.select_one(".hint a")["href"].removeprefix("../..")
    assert client.get(whole).content.endswith(source.encode())


def test_markup_that_takes_too_long_is_stopped():
    slow = Description(text="*a* `b`\n\n" * 500_000, content_type="text/x-rst")
    assert formatted(slow, 0.5).unformatted_because == ("formatting it takes over 0.5 seconds")


def test_markup_that_swells_is_not_sent():
    swelling = Description(
        text="[^a]\n\n[^a]: b\n\n" + "[^a] " * 30_000, content_type="text/markdown"
    )
    assert formatted(swelling, 60).unformatted_because == "it grows too large when formatted"


def test_readers_share_one_formatting_and_do_not_wait_long_for_it(
    client, store, tmp_path, monkeypatch
):
    client.published(described(tmp_path, "*text*"))
    blob = hosted_repository(store).read("demo").value.files[0].metadata
    calls, may_finish = [], threading.Event()

    def held_up(plain):
        calls.append(plain)
        may_finish.wait(60)
        return replace(plain, html="done")

    monkeypatch.setattr(descriptions, "formatted", held_up)

    async def read():
        cache = Descriptions(store)
        with monkeypatch.context() as patch:
            patch.setattr(descriptions, "FORMAT_SECONDS", -0.9)
            early = await asyncio.gather(cache.of(blob), cache.of(blob))
        may_finish.set()
        return early, [await cache.of(blob), await cache.of(blob)]

    early, late = asyncio.run(read())
    assert all("busy" in each.unformatted_because and each.text == "*text*" for each in early)
    assert [each.html for each in late] == ["done", "done"]
    assert len(calls) == 1
