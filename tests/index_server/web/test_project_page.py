import json
import re
import shlex
from datetime import timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from urllib.parse import urljoin

import pytest

from tests.index_server.conftest import bearer, new_token
from tests.index_server.web.conftest import BROWSER, CLEAN, grid, promise, text, texts, visit
from tests.support.multi import make_multi
from tests.support.servers import start_http
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of

TAG = "cp311-cp311-manylinux_2_17_x86_64"
ROW = "CPython 3.11 Linux x86-64, glibc 2.17+"


def facts(page, wheel):
    listing = page.find(id=wheel.name)
    return dict(zip(texts(listing, "dt"), texts(listing, "dd"), strict=True))


def edit_manifest(tmp_path, change):
    path = tmp_path / "store" / "projects" / "demo.json"
    manifest = json.loads(path.read_text())
    change(manifest["files"])
    path.write_text(json.dumps(manifest))


def test_a_wheel_shows_its_audit_and_provenance(client, tmp_path):
    waiver = {"file": "demo/_avx512.so", "reason": "picked from Python"}
    made = {"source": "git+https://me:secret@example.com/demo", "source_sha256": "ab" * 32}
    made |= {"compiler": "gcc 12.2", "flags": ["-march=x86-64-v3", "-O3"]}
    made |= {"audit": {"verdict": "clean", "waivers": [waiver]}}
    built = make_wheel(tmp_path, tier="avx2", marker=made)
    taken = {"source": "vendor-1.0.whl", "original_name": "vendor", "requires_from": "demo.whl"}
    adopted = make_wheel(tmp_path, tier="avx512", marker=CLEAN | taken)
    stock = make_wheel(tmp_path)
    client.published(built, adopted, stock)

    page = visit(client)
    shown = facts(page, built)
    assert shown["Audit"].endswith("within avx2, except in the waived files.")
    assert shown["Waived"] == "demo/_avx512.so picked from Python"
    assert shown["Built from"] == "git+https://****@example.com/demo"
    assert (shown["Compiler"], shown["Flags"]) == ("gcc 12.2", "-march=x86-64-v3 -O3")
    assert (shown["Source SHA-256"], shown["SHA-256"]) == ("ab" * 32, sha256_of(built))
    assert shown["Published"].endswith("by admin")
    labels = ("Adopted from", "Renamed from", "Requirements of")
    assert list(map(facts(page, adopted).get, labels)) == list(taken.values())
    assert facts(page, stock)["Audit"].startswith("None.")
    assert texts(page, ".files .tiers") == ["Unaudited", "Waivers", "Adopted Audited"]


@pytest.mark.parametrize(
    ("audit", "badge", "sentence"),
    [
        ({"verdict": "dispatches"}, "Audited", "picks that at run time"),
        ({"verdict": "not audited"}, "Unaudited", "Nobody has checked"),
        (None, "Unaudited", "Nobody has checked"),
    ],
)
def test_only_a_passing_audit_reads_as_audited(serve, store, tmp_path, audit, badge, sentence):
    client = serve(store, allow_unaudited=True)
    (wheel,) = client.published(make_wheel(tmp_path, tier="avx2", marker={"audit": audit}))
    page = visit(client)
    assert texts(page, ".files .badge") == [badge]
    assert sentence in facts(page, wheel)["Audit"]


def test_a_wheel_shows_its_math_and_looser_math_shows_before_it_is_opened(client, tmp_path):
    strict, fused = client.published(
        make_wheel(tmp_path, tier="baseline", marker={"math": "strict"}),
        make_wheel(tmp_path, tier="avx2", marker={"math": "fused"}),
    )
    page = visit(client)
    assert [facts(page, each)["Math"].split()[0] for each in (strict, fused)] == ["strict", "fused"]
    assert [badge for badge in texts(page, ".files .badge") if "Math" in badge] == ["Math: fused"]


def test_the_page_opens_on_the_newest_release_that_installers_prefer(client, tmp_path):
    for version in ("1.9", "1.10", "2.0rc1", "2.0", "3.0"):
        client.published(make_wheel(tmp_path, version=version))
    client.withdraw("yank", "2.0", reason="crashes on load")
    client.withdraw("delete", "3.0", reason="leaked a key")

    page = visit(client)
    assert (text(page, "h1"), text(page, ".notice")) == ("demo 1.10", "")
    assert texts(page, ".versions a > :first-child") == ["3.0", "2.0", "2.0rc1", "1.10", "1.9"]

    yanked = visit(client, "/project/demo/?version=2")
    assert "was yanked" in text(yanked, ".notice")
    assert text(yanked, ".notice q") == "crashes on load"
    assert "can install 1.10 gets that." in text(yanked, ".notice")

    deleted = visit(client, "/project/demo/?version=3.0")
    assert "was deleted" in text(deleted, ".notice")
    assert text(deleted, ".notice q") == "leaked a key"
    assert not deleted.select("#install, [download]")


def test_a_yanked_tier_shows_why_and_by_whom(client, tmp_path):
    *_, avx512 = client.published(*make_release(tmp_path))
    client.withdraw("yank", tier="avx512", reason="wrong distances")
    page = visit(client)
    assert texts(page, ".files summary q") == ["wrong distances"]
    assert facts(page, avx512)["Yanked"].endswith("by admin")
    assert "/avx512/" not in text(page, "#install")


def test_a_wheel_shows_its_training_and_what_it_lacks(client, tmp_path):
    lacks = [{"kind": "compiled module", "name": "demo._avif"}]
    marker = {"trained_on": "avx2", "stock": {"file": "stock.whl", "lacks": lacks}}
    wheel, _ = client.published(*make_release(tmp_path, tiers=("baseline", "avx2"), marker=marker))
    page = visit(client)
    assert "a profile of the avx2 build" in facts(page, wheel)["Training"]
    assert facts(page, wheel)["Beside stock"].endswith("stock.whl compiled module demo._avif")


def test_the_command_is_the_one_that_suits_most_people(client, tmp_path):
    parts = make_release(tmp_path)
    client.published(parts[0])
    assert promise(visit(client)) == ("pip", parts[0].name)
    client.published(*parts[1:])
    assert promise(visit(client)) == ("tierwheel", parts[2].name)
    (multi,) = client.published(make_multi(parts))
    assert promise(visit(client)) == ("pip", multi.name)
    assert facts(visit(client), multi)["Contains"] == "baseline avx2 avx512"


def test_a_missing_multi_wheel_is_shown_though_none_was_measured(client, tmp_path):
    def is_shown():
        return bool(visit(client).select("#left-out"))

    parts = make_release(tmp_path)
    client.published(parts[0])
    assert not is_shown()
    client.published(*parts[1:])
    assert is_shown()
    (multi,) = client.published(make_multi(parts))
    assert not is_shown()
    client.withdraw("yank", file=multi.name)
    assert is_shown()


def test_one_reason_for_a_yank_and_a_recall_is_given_once(client, tmp_path):
    client.published(*make_release(tmp_path))
    client.withdraw("yank", reason="wrong sums")
    client.withdraw("recall", tier="avx2", reason="wrong sums")
    assert texts(visit(client), ".notice q") == ["wrong sums"]


def test_with_no_baseline_there_is_no_command_for_any_cpu(client, tmp_path):
    client.published(make_wheel(tmp_path, tier="avx2"))
    page = visit(client)
    assert "testserver/simple/" not in text(page, "#install")
    assert grid(page)[ROW][0] == "nothing no wheel"
    client.withdraw("yank")
    assert not visit(client).select("#install")


@pytest.mark.parametrize(
    ("address", "flag"),
    [
        ("http://wheels.test:8080", " --trusted-host wheels.test:8080"),
        ("http://10.0.0.1", " --trusted-host 10.0.0.1"),
        ("http://localhost:8080", ""),
        ("https://wheels.test", ""),
    ],
)
def test_pip_is_told_to_trust_only_a_host_that_it_would_ignore(client, tmp_path, address, flag):
    client.published(make_wheel(tmp_path))
    page = visit(client, f"{address}/project/demo/")
    command = f"pip install --index-url {address}/simple/{flag} demo==1.0"
    assert texts(page, ".terminal code")[0] == command
    assert page.select_one("[data-insecure]").has_attr("hidden") == (not flag)


def test_a_blocked_release_says_why_and_offers_nothing(client, tmp_path):
    client.published(make_wheel(tmp_path), make_wheel(tmp_path, version="2.0"))
    client.block("==2.0", reason="steals keys")
    assert text(visit(client), "h1") == "demo 1.0"
    page = visit(client, "/project/demo/2.0/")
    assert text(page, ".notice.bad").startswith("demo==2.0 is blocked.")
    assert text(page, ".notice q") == "steals keys"
    assert not page.select("#install, #wheels, [download]")


def test_the_401_says_where_a_token_comes_from_and_a_padded_one_works(client, store):
    assert "tierwheel token create" in text(visit(client, "/", 401, authorization=""), ".help")
    padded = ("me", f" {new_token(store, 'me', 'read')} ")
    assert client.get("/", auth=padded).status_code == 200


def test_upstreams_failure_is_a_page_that_leads_back(serve, store):
    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with start_http(Failing) as url:
        page = visit(serve(store, upstream=url), status=502)
    assert text(page, "h1") == "The upstream index failed"
    assert page.find("a", string="All projects")["href"] == "../../"


def test_install_commands_are_whole_shell_words(client, tmp_path):
    client.published(make_wheel(tmp_path, version="1!2.0+gpu"))
    command = texts(visit(client, host="[::1]:8080"), ".terminal code")[0]
    assert command == "pip install --index-url 'http://[::1]:8080/simple/' 'demo==1!2.0+gpu'"
    command = texts(visit(client, host="me:secret@a;b"), ".terminal code")[0]
    assert shlex.split(command)[3] == "http://HOST/simple/"


@pytest.mark.parametrize(
    "path", ["", "project/demo/", "project/Demo", "project/demo/1.0/", "project/absent/"]
)
def test_every_link_works_under_a_prefix(serve, store, tmp_path, path):
    client = serve(store, prefix="/team/wheels")
    client.published(*make_release(tmp_path, version="1.0+cpu"), make_sdist(tmp_path))
    address = f"/team/wheels/{path}"
    page = visit(client, address, 404 if "absent" in path else 200)
    for link in [page.form["action"], *(anchor["href"] for anchor in page.select("a"))]:
        target = urljoin(address, link)
        assert not link.startswith("/")
        assert target.startswith("/team/wheels/")
        status = 401 if "other-than" in link else 200
        assert (
            page.find(id=link[1:]) if link[0] == "#" else client.get(target).status_code == status
        )
    for url in texts(page, ".url"):
        assert url.startswith("http://testserver/team/wheels/")


def test_a_project_may_be_named_simple(client, tmp_path):
    client.published(make_wheel(tmp_path, "simple"))
    assert text(visit(client, "/project/simple/"), "h1") == "simple 1.0"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/project/dmeo/", "no project dmeo"),
        ("/project/de mo/", "not a project's name"),
        ("/project/demo/?version=9", "no version '9'"),
        ("/project/demo/9/", "no version '9'"),
        ("/project/demo/?version=latest", "no version 'latest'"),
    ],
)
def test_a_mistake_gets_a_page_in_a_browser_and_a_line_elsewhere(client, tmp_path, path, cause):
    client.published(make_wheel(tmp_path))
    assert cause in text(visit(client, path, 404), "main")
    response = client.get(path)
    assert (response.status_code, response.text.count("\n")) == (404, 1)
    assert cause in response.text


def test_an_unknown_address_is_a_page_that_says_what_other_clients_are_told(client):
    line = client.get("/nowhere/at/all").text.strip()
    assert line in text(visit(client, "/nowhere/at/all", 404), "main")


def test_a_hidden_project_answers_exactly_as_an_absent_one(client, store, tmp_path):
    team = BROWSER | bearer(new_token(store, "team", "read", projects=("acme-*",)))

    def answers():
        paths = ("/project/demo/", "/project/demo/?version=9", "/?q=demo")
        responses = (client.get(path, headers=team) for path in paths)
        return [(each.status_code, each.headers, each.text) for each in responses]

    absent = answers()
    client.published(make_wheel(tmp_path))
    assert answers() == absent
    assert [status for status, *_ in absent] == [404, 404, 200]


def test_a_newer_servers_tier_and_marker_are_shown_for_what_they_are(client, tmp_path):
    old, new = client.published(
        *make_release(tmp_path, tiers=("avx2", "avx512"), tag=TAG, marker=CLEAN)
    )

    def age(files):
        files[0]["marker"]["format"] = 2
        files[1]["tier"] = files[1]["marker"]["tier"] = "avx10"

    edit_manifest(tmp_path, age)
    page = visit(client)
    assert texts(page, ".grid thead .tier") == ["baseline", "avx2", "avx512"]
    assert grid(page)[ROW][2:] == ["avx2 no avx512 wheel"]
    assert "newer than this server" in facts(page, new)["Tier"]
    assert facts(page, new)["Audit"].endswith("within avx10.")
    assert "cannot read" in facts(page, old)["Audit"]
    assert "avx10" not in text(page, "#install")


def test_a_multi_wheel_that_names_its_parts_wrongly_still_has_a_page(client, tmp_path):
    parts = make_release(tmp_path)
    marker = {"combined_from": {"not a wheel": "ab" * 32}}
    *_, multi = client.published(*parts, make_multi(parts, marker=marker))
    assert facts(visit(client), multi)["Combined from"].startswith("not a wheel")


def test_hundreds_of_files_come_in_pages_with_none_lost(client, tmp_path, monkeypatch):
    monkeypatch.setattr("index_server.web.grid.MAX_WORK", 1000)
    client.published(make_wheel(tmp_path, tier="baseline", tag=TAG), make_sdist(tmp_path))

    def multiply(files):
        files += [
            files[0] | {"tier": tier, "filename": f"demo-1.0-{build}-cp3{n}-none-linux_x86_64.whl"}
            for n in range(80)
            for tier, build in (("baseline", "1baseline"), ("sse4", "2sse4"), ("avx2", "3avx2"))
        ]

    edit_manifest(tmp_path, multiply)
    pages = [client.get(f"/project/demo/?page={number}").text for number in range(1, 4)]
    assert "too many tags" in pages[0]
    assert "tierwheel install --index" in pages[0]
    shown = re.findall(r'<dl id="(.+?)"', "".join(pages))
    assert sorted(shown) == sorted(client.filenames())


@pytest.fixture
def mirror(serve, store, tmp_path):
    """An index whose upstream has demo 1.0 and 2.0. `asked` is what upstream was asked for."""
    for version in ("1.0", "2.0"):
        make_wheel(tmp_path / "upstream" / "demo", version=version, tag=TAG)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with start_http(partial(Handler, directory=tmp_path / "upstream")) as url:
        client = serve(store, upstream=url, reserved=("acme-*",))
        client.asked, client.upstream = asked, url
        yield client


def test_an_upstream_project_has_a_page_that_downloads_nothing(mirror):
    page = visit(mirror)
    assert text(page, ".heading") == "demo 2.0 baseline From upstream"
    assert grid(page)[ROW] == ["stock unaudited"]
    assert mirror.asked == ["/demo/"]


def test_versions_in_their_cooldown_are_named_and_not_offered(mirror, serve, store):
    cautious = serve(store, upstream=mirror.upstream, cooldown=timedelta(days=3))
    page = visit(cautious)
    assert texts(page, ".notice code") == [
        f"tierwheel allow demo=={version} --index http://testserver/" for version in ("2.0", "1.0")
    ]
    assert not page.select("#install")
    cautious.post("/api/v1/projects/demo/releases/1.0/allow", json={}).raise_for_status()
    assert text(visit(cautious), "h1") == "demo 1.0"
    assert "holds it back until" in text(visit(cautious, "/project/demo/2.0/", 403), "main")


def test_a_search_offers_upstream_and_does_not_ask_it(mirror):
    assert visit(mirror, "/?q=Demo").select_one(".notice a")["href"] == "project/demo/"
    assert not visit(mirror, "/?q=acme-core").select(".notice")
    assert mirror.asked == []


def test_an_overlay_opens_on_its_own_release_and_names_upstreams_newer_one(mirror, tmp_path):
    mirror.published(make_wheel(tmp_path, tier="avx2", tag=TAG, marker=CLEAN), overlay="true")
    page = visit(mirror)
    assert text(page, ".heading") == "demo 1.0 baseline avx2 Overlay"
    assert grid(page)[ROW] == ["stock unaudited", "avx2 audited", "avx2 no avx512 wheel"]
    assert texts(page, ".notice")[0].endswith("can install 2.0 gets that, from upstream.")
    assert texts(visit(mirror, "/"), ".projects li") == ["demo 1.0 Overlay avx2"]


def test_an_overlay_whose_only_tier_is_yanked_promises_stock(mirror, tmp_path):
    mirror.published(make_wheel(tmp_path, tier="avx2", tag=TAG), overlay="true")
    mirror.withdraw("yank", tier="avx2", reason="wrong results")
    page = visit(mirror)
    assert grid(page)[ROW][1] == "stock avx2 yanked"
    assert "/avx2/" not in text(page, "#install")
