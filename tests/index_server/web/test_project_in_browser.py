"""What a reader sees of a project after each kind of change, on a desk and on a phone."""

from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.index_server.web.conftest import described
from tests.index_server.web.histories import NEW, OLD, History
from tests.support.multi import make_multi
from tests.support.results import make_results, post_results
from tests.support.wheels import make_release

pytestmark = pytest.mark.slow

TAG, NEWER = f"cp311-cp311-{OLD}", f"cp311-cp311-{NEW}"
FULL = ("1baseline", "3avx2", "1multi")
GLIBC = "CPython 3.11 Linux x86-64, glibc"


@pytest.fixture(scope="module", params=[1200, 320])
def page(request, browser, overlays):
    page = browser.new_page(
        http_credentials={"username": "anyone", "password": overlays.token},
        viewport={"width": request.param, "height": 700},
    )
    yield page
    page.close()


@pytest.fixture
def name():
    return f"p{uuid4().hex[:8]}"


@pytest.fixture
def project(overlays, name):
    return History(overlays, overlays.upstream, name)


@pytest.fixture
def look(page, overlays, name):
    """Opens the project's page. Returns the table's cells as they are shown, by row."""

    def open_it():
        page.goto(f"{overlays.url}project/{name}/")
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        return table(page)

    return open_it


def table(page):
    rows = page.locator(".grid tbody tr:has(th):visible").all()
    cells = (
        [" ".join(t.split()) for t in row.locator("th, .cell").all_inner_texts()] for row in rows
    )
    return {heading: rest for heading, *rest in cells}


def offer(page):
    """The one command's program, and the file whose facts the link in its promise opens."""
    command = page.locator("#install .terminal:visible")
    expect(command).to_have_count(1)
    page.locator("#install .command a").first.click()
    expect(page.locator(".facts:visible")).to_have_count(1)
    return command.inner_text().split()[0], page.locator(".facts:visible").get_attribute("id")


def test_an_overlay_with_avx2_alone_names_who_builds_the_sdist_and_after_a_yank_gives_stock(
    project, look, page
):
    project.add_stock(TAG, "")
    (avx2,) = project.publish(TAG, "3avx2")
    assert look() == {
        f"{GLIBC} 2.17+": ["stock unaudited", "avx2 audited", "avx2 no avx512 wheel"],
        "Python 3 Any other host": ["sdist built on the host"],
    }
    assert offer(page) == ("tierwheel", avx2.name)
    project.withdraw("yank", tier="avx2")
    assert look()[f"{GLIBC} 2.17+"][1:] == ["stock avx2 yanked"] * 2
    assert offer(page) == ("pip", project.stock[0].name)


def test_a_yanked_baseline_leaves_a_pin_the_yanked_multi_wheel(project, look, page):
    _, avx2, _ = project.publish(TAG, *FULL)
    project.withdraw("yank", tier="baseline")
    assert look()[f"{GLIBC} 2.17+"][:2] == ["multi yanked, if pinned", "avx2 audited"]
    assert offer(page) == ("tierwheel", avx2.name)
    expect(page.locator("main")).not_to_contain_text("get nothing")


def test_on_an_overlay_a_yanked_baseline_leaves_stock_or_the_sdist(project, look):
    project.add_stock(NEWER, "")
    project.publish(TAG, *FULL)
    project.withdraw("yank", tier="baseline")
    rows = look()
    assert rows[f"{GLIBC} 2.17 to 2.27"][0] == "sdist multi yanked"
    assert rows[f"{GLIBC} 2.28+"][0] == "stock multi yanked"


@pytest.mark.parametrize("action", ["yank", "recall"])
def test_a_mended_rebuild_is_named_apart_from_what_was_withdrawn(project, look, page, action):
    _, *withdrawn = project.publish(TAG, *FULL)
    project.withdraw(action, file=withdrawn[0].name)
    *_, mended = project.publish(TAG, *(f"{build}_r02" for build in FULL))
    assert look()[f"{GLIBC} 2.17+"][:2] == ["multi r2 baseline code", "avx2 r2 audited"]
    expect(page.locator(".notice a")).to_have_text([wheel.name for wheel in withdrawn])
    expect(page.locator(".notice")).to_contain_text(action)
    assert offer(page) == ("pip", mended.name)


def test_where_stock_outranks_our_wheels_the_command_is_the_one_that_gets_them(project, look, page):
    project.add_stock(NEWER)
    _, avx2, _ = project.publish(TAG, *FULL)
    assert look()[f"{GLIBC} 2.28+"][:2] == ["stock outranks multi", "stock outranks avx2"]
    assert offer(page) == ("tierwheel", avx2.name)


def test_a_yank_of_one_pythons_file_leaves_the_other_python_its_wheel(project, look, page):
    _, yanked = project.publish(TAG, "1baseline", "3avx2")
    _, kept = project.publish(f"cp312-cp312-{OLD}", "1baseline", "3avx2")
    project.withdraw("yank", file=yanked.name)
    assert [cells[1] for cells in look().values()] == ["avx2 audited", "baseline avx2 yanked"]
    expect(page.locator(".notice a")).to_have_text(yanked.name)
    assert offer(page) == ("tierwheel", kept.name)


@pytest.mark.parametrize(
    ("condition", "pythons"),
    [(">=3.11.8", "3.11.8+"), ("<3.11.9", "3.8 to 3.11.8"), ("==3.11.7", "3.11.7")],
)
def test_the_patch_level_decides(project, look, page, condition, pythons):
    project.requires_python = condition
    project.publish(f"cp38-abi3-{OLD}", "1baseline")
    assert list(look()) == [f"CPython {pythons} Linux x86-64, glibc 2.17+"]
    expect(page.locator("#install")).to_contain_text(f"CPython {pythons},")
    assert ("Requires-Python" in page.inner_text("#wheels")) == (condition != ">=3.11.8")


def test_hosts_with_no_tier_unfold_within_the_one_table(project, look, page):
    project.add_stock(*(f"cp3{minor}-cp3{minor}-win_amd64" for minor in range(9, 14)))
    project.publish(TAG, "1baseline")
    assert len(look()) == 1
    page.locator(".grid summary").click()
    assert (len(table(page)), page.locator("table").count()) == (6, 1)


def test_a_multi_wheel_shows_its_math_and_modules_and_leads_to_its_parts(
    overlays, name, look, page, tmp_path
):
    made = {"math": "relaxed", "rebuilt": ["demo/_hot.so"]}
    parts = [
        make_release(tmp_path, name, tiers=[tier], marker=made | {"flags": [flag]})[0]
        for tier, flag in (("baseline", "-O3"), ("avx2", "-march=x86-64-v3"))
    ]
    overlays.upload(*parts, make_multi(parts, marker=made))
    look()
    offer(page)
    facts = page.locator(".facts:visible")
    for words in ("relaxed", "demo/_hot.so", "-O3", "-march=x86-64-v3"):
        expect(facts).to_contain_text(words)
    facts.get_by_role("link", name=parts[1].name).click()
    expect(page.locator(f'[id="{parts[1].name}"]')).to_be_in_viewport()


def test_a_multi_wheel_that_was_left_out_is_said_to_be(overlays, name, look, page, tmp_path):
    parts = make_release(tmp_path, name, tiers=("baseline", "avx2"))
    multi = make_multi(parts)
    overlays.upload(*parts)
    results = make_results([*parts, multi], {"baseline": 1, "avx2": 0.5, "multi": 2})
    post_results(overlays, results).raise_for_status()
    look()
    expect(page.locator("#left-out a")).to_be_visible()
    expect(page.locator(".chart .slower")).to_contain_text("multi")
    overlays.upload(multi)
    look()
    expect(page.locator("#left-out")).to_have_count(0)


LONG = "text\n\n" * 60
DESCRIPTIONS = {
    "text/markdown": (
        "[dead](docs/x.md) [lost](#nowhere) [heading](#Far-Away) [named](#spot)\n\n"
        f'<ol type="a"><li>one</li></ol>\n\n{LONG}# Far away\n\n<a name="spot"></a>end'
    ),
    "text/x-rst": (
        "`dead <docs/x.rst>`_ `lost <#nowhere>`_ `heading <#far-away>`_ named_\n\n"
        f"a. one\nb. two\n\n{LONG}Far away\n========\n\n.. _named:\n\nend"
    ),
}


@pytest.mark.parametrize("content_type", DESCRIPTIONS)
def test_a_descriptions_links_lead_somewhere_or_look_like_text_and_its_lists_keep_their_letters(
    overlays, name, look, page, tmp_path, content_type
):
    overlays.upload(described(tmp_path, DESCRIPTIONS[content_type], content_type, name))
    look()
    readme = page.locator(".readme")
    ink = readme.evaluate("element => getComputedStyle(element).color")
    for words in ("dead", "lost"):
        expect(readme.get_by_text(words, exact=True)).to_have_css("color", ink)
        expect(readme.get_by_text(words, exact=True)).to_have_css("text-decoration-line", "none")
    expect(readme.locator("ol")).to_have_css("list-style-type", "lower-alpha")
    for words in ("heading", "named"):
        readme.get_by_role("link", name=words).click()
        expect(readme.get_by_text("end", exact=True)).to_be_in_viewport()
