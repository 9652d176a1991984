import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import canonicalize_name

from index_server.web.browsing import page_of, search
from tests.index_server.conftest import bearer, new_token
from tests.index_server.web.conftest import text, texts, visit
from tests.support.programs import run
from tests.support.wheels import make_release, make_wheel

NAMES = ".projects a"


def test_the_first_steps_stay_until_something_is_published(client, tmp_path):
    client.block("", "shut")
    client.published(make_wheel(tmp_path, "tierwheel", tag="py3-none-any"))
    assert "tierwheel release" in texts(visit(client, "/"), "#first-steps .terminal code")
    client.published(make_wheel(tmp_path))
    assert not visit(client, "/").select("#first-steps")


@pytest.mark.parametrize("projects", [(), ("acme-*",)])
def test_a_reader_is_offered_no_command_that_it_may_not_run(client, store, projects):
    page = visit(client, "/", **bearer(new_token(store, "team", "read", projects=projects)))
    assert page.select("#first-steps a[href$='other-than=team']")
    assert not page.select("#first-steps .command")


def test_the_client_is_offered_once_the_index_has_it(client, tmp_path):
    command = "pip install --index-url https://testserver/simple/ tierwheel"
    assert command not in texts(visit(client, "https://testserver/"), ".terminal code")
    client.published(make_wheel(tmp_path, "tierwheel", tag="py3-none-any"))
    assert command in texts(visit(client, "https://testserver/"), ".terminal code")


def test_a_name_with_only_a_setting_has_a_page(client):
    client.put("/api/v1/projects/chosen/overlay", json={"enabled": False})
    client.block("", "shut")
    links = visit(client, "/").select(NAMES)
    chosen, shut = (text(visit(client, "/" + link["href"]), ".notice") for link in links)
    assert "Its overlay is off" in chosen
    assert shut.startswith("shut is blocked.")


def test_a_token_is_asked_for_only_where_one_is_needed(serve, store):
    assert "needs a token" in text(visit(serve(store), "/"), "#connect")
    assert "needs a token" not in text(visit(serve(store, anonymous_read=True), "/"), "#connect")


def test_a_project_shows_its_current_version_tiers_and_summary(client, tmp_path):
    client.published(*make_release(tmp_path, metadata="Summary: Near neighbours\n"))
    client.published(make_wheel(tmp_path, version="2.0rc1"), make_wheel(tmp_path, version="3.0"))
    client.withdraw("yank", "3.0")
    client.withdraw("yank", tier="avx512")
    assert texts(visit(client, "/"), ".projects li") == ["demo 1.0 baseline avx2 Near neighbours"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("core", ["core", "core-tools", "acme-core"]),
        (" Acme_Core ", ["acme-core"]),
        ("core acme", ["acme-core"]),
        ("acmecore", ["acme-core"]),
        ("annoy==1.0", ["annoy"]),
        ("Annoy[fast] >= 1", ["annoy"]),
        ("acme-core 1.0", ["acme-core"]),
        ("acme-core v2", ["acme-core"]),
        ("acme_core-1.0rc1", ["acme-core"]),
        ("acme_core-1-3avx2-cp311-cp311-linux_x86_64.whl", ["acme-core"]),
        ("dist/acme_core-1!2.0.tar.gz", ["acme-core"]),
        ("https://wheels.test/project/annoy/", ["annoy"]),
        ("'annoy>=1'", ["annoy"]),
        ("\u201cacme-core\u201d", ["acme-core"]),
        ("Acme_*", ["acme-core"]),
        ("*core", ["acme-core", "core"]),
        ("ann?y 1.*", ["annoy"]),
        ("cöre", []),
        ("co.*", []),
    ],
)
def test_search_takes_names_as_people_type_them(query, found):
    assert search(["acme-core", "annoy", "core", "core-tools"], query) == found


@given(st.from_regex(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?", fullmatch=True))
def test_any_spelling_of_a_name_finds_it_first(typed):
    name = canonicalize_name(typed)
    assert search([f"0{name}", f"{name}0", name], typed)[0] == name


@given(st.integers(0, 60), st.integers(1, 9), st.text() | st.integers().map(str))
def test_pages_hold_each_item_once_whatever_number_is_typed(count, size, typed):
    items = list(range(count))
    asked = page_of(items, typed, size)
    pages = [page_of(items, str(number), size) for number in range(1, asked.last + 1)]
    assert asked in pages
    assert [item for page in pages for item in page.items] == items


def test_a_page_of_ten_thousand_projects_reads_its_own_manifests_alone(
    client, store, tmp_path, monkeypatch
):
    client.published(make_wheel(tmp_path, "p0000"))
    folder = tmp_path / "store" / "projects"
    for number in range(1, 10_000):
        (folder / f"p{number:04}.json").hardlink_to(folder / "p0000.json")
    keys, read = [], store.read
    monkeypatch.setattr(store, "read", lambda key: keys.append(key) or read(key))

    page = visit(client, "/?q=p&page=3")
    assert texts(page, NAMES) == [f"p{number:04}" for number in range(50, 75)]
    assert "10,000 projects" in text(page, ".summary")
    assert [link["href"] for link in page.select(".pager a")] == ["?q=p&page=2", "?q=p&page=4"]
    assert sum(key.startswith("projects/") for key in keys) == 25


def test_a_limited_token_finds_and_counts_its_own_projects_alone(client, store, tmp_path):
    for name in ("acme-core", "secret-core"):
        client.published(make_wheel(tmp_path, name))
    team = bearer(new_token(store, "team", "read", projects=("acme-*",)))
    for path in ("/", "/?q=core"):
        page = visit(client, path, **team)
        assert texts(page, NAMES) == ["acme-core"]
        assert text(page, ".summary").startswith("1 project")


def test_a_damaged_manifest_does_not_hide_the_other_projects(client, tmp_path):
    client.published(make_wheel(tmp_path))
    (tmp_path / "store" / "projects" / "broken.json").write_text("{")
    broken, demo = texts(visit(client, "/"), ".projects li")
    assert "tierwheel store verify" in broken
    assert demo.startswith("demo 1.0")


def test_starting_a_server_loads_no_library_that_pages_alone_need():
    script = "import sys, index_server.serving; print(*sys.modules)"
    loaded = set(run(sys.executable, "-c", script).stdout.split())
    assert "index_server.web.pages" in loaded
    assert not loaded & {"jinja2", "readme_renderer", "docutils", "nh3", "comrak", "pypi_simple"}
