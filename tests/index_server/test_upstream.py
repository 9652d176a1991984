import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import httpx2
import pytest

from index_server.errors import DiskFull
from index_server.maintenance.copying import Copier
from index_server.storage.opening import open_store
from tests.index_server.conftest import JSON
from tests.support.servers import start_index
from tests.support.wheels import PYTHON, make_release, make_wheel, sha256_of

pytestmark = pytest.mark.usefixtures("every_request_is_answered_anew")


@pytest.fixture
def client(serve, store, upstream):
    return serve(store, upstream=upstream.url, upstream_ttl=0, reserved=("acme-*",))


def test_a_bare_directory_listing_serves_as_upstream(serve, any_store, upstream):
    client = serve(any_store, upstream=upstream.url)
    wheel = upstream.add()
    (wheel.parent / "demo-1.0.exe").touch()
    make_wheel(wheel.parent, "stray")
    page = client.get("/avx512/simple/demo/", headers=JSON).json()
    assert page["meta"]["api-version"] == "1.0"
    assert [(f["filename"], f["_tier"], f["hashes"]) for f in page["files"]] == [
        (wheel.name, "baseline", {})
    ]
    first_link = client.link(wheel.name)
    assert client.get(first_link).content == wheel.read_bytes()
    assert client.files()[0]["hashes"] == {"sha256": sha256_of(wheel)}
    assert client.get(first_link).content == client.get(client.link(wheel.name)).content
    assert upstream.requests == {"/demo/": 1, wheel.name: 1}


@pytest.mark.parametrize("algorithm", ["sha256", "md5"])
def test_a_file_that_fails_its_hash_is_neither_served_nor_kept(client, store, upstream, algorithm):
    wheel = upstream.add()
    upstream.link(wheel, f"{algorithm}={hashlib.new(algorithm, b'other').hexdigest()}")
    response = client.get(client.link(wheel.name))
    assert response.status_code == 502
    assert wheel.name in response.text
    assert [*store.entries("upstream/files/"), *store.entries("incoming/")] == []


def test_a_cached_name_keeps_its_bytes_when_upstream_changes_them(client, upstream):
    wheel = upstream.add()
    first = wheel.read_bytes()
    assert client.get(client.link(wheel.name)).content == first
    upstream.link(upstream.add(files={"demo/new.py": ""}), f"sha256={sha256_of(wheel)}")
    assert client.get(client.link(wheel.name)).content == first != wheel.read_bytes()


@pytest.mark.parametrize("status", [401, 403, 429, 500])
def test_an_error_is_never_read_as_not_found(client, serve, store, upstream, status):
    cached, uncached = upstream.add(), upstream.add(version="2.0")
    assert client.get("/simple/absent/").status_code == 404
    client.get(client.link(cached.name))
    upstream.status = status
    restarted = serve(store, upstream=upstream.url)
    assert restarted.get(restarted.link(cached.name)).content == cached.read_bytes()
    assert restarted.get(restarted.link(uncached.name)).status_code == 502
    assert restarted.get(f"/files/demo/{'0' * 64}/demo-3.0.tar.gz").status_code == 502
    response = restarted.get("/simple/absent/")
    assert response.status_code == 502
    assert f"status {status}" in response.text


def test_a_sign_in_page_does_not_replace_the_last_real_one(client, upstream):
    wheel = upstream.add()
    client.files()
    (wheel.parent / "index.html").write_text('<a href="/login">Sign in</a>')
    assert client.filenames() == [wheel.name]


def test_a_sign_in_page_is_not_kept_as_a_file_that_has_no_hash(client, store, upstream):
    wheel = upstream.add()
    wheel.write_text("<h1>Sign in</h1>")
    assert client.get(client.link(wheel.name)).status_code == 502
    assert list(store.entries("upstream/files/")) == []


def test_a_locked_file_is_fetched_by_upstreams_current_link(client, upstream):
    wheel = upstream.add()
    upstream.link(wheel, f"sha256={sha256_of(wheel)}", base="expired/")
    locked = client.link(wheel.name)
    upstream.link(wheel, f"sha256={sha256_of(wheel)}")
    assert client.get(locked).content == wheel.read_bytes()


def test_the_last_page_is_served_when_a_new_one_cannot_be_stored(client, store, upstream):
    wheel = upstream.add()
    client.files()
    upstream.add(version="2.0")
    store.swap = Mock(side_effect=DiskFull("full"))
    assert client.filenames() == [wheel.name]


def test_a_name_that_was_served_from_upstream_keeps_its_bytes(client, upstream, tmp_path):
    client.get(client.link(upstream.add(files={"demo/theirs.py": ""}).name))
    assert client.publish(make_wheel(tmp_path), overlay="true").status_code == 409


def test_a_project_that_upstream_has_removed_is_no_longer_offered(client, upstream):
    wheel = upstream.add()
    client.files()
    wheel.parent.rename(upstream.root / "removed")
    assert client.get("/simple/demo/").status_code == 404


def test_a_hosted_deleted_or_reserved_name_never_reaches_upstream(client, upstream, tmp_path):
    upstream.add(version="99")
    reserved = upstream.add("acme-core")
    (ours,) = client.published(make_wheel(tmp_path))
    assert client.filenames() == [ours.name]
    client.withdraw("delete")
    assert client.filenames() == []
    assert client.get("/simple/acme-core/").status_code == 404
    assert client.get(f"/files/acme-core/upstream/{reserved.name}").status_code == 404
    assert (
        client.put("/api/v1/projects/acme-core/overlay", json={"enabled": True}).status_code == 409
    )
    assert upstream.requests == {}


def test_a_damaged_manifest_does_not_let_its_name_fall_through(client, store, upstream):
    upstream.add(version="99")
    store.swap("projects/demo.json", b"{", None)
    assert client.get("/simple/demo/").status_code == 500
    assert upstream.requests == {}


def test_the_first_publish_of_a_served_name_must_choose(client, upstream, tmp_path):
    windows = upstream.add(tag=f"{PYTHON}-{PYTHON}-win_amd64")
    link = client.link(windows.name)
    client.get(link)
    tiers = make_release(tmp_path, tiers=("baseline", "avx2"))
    refusal = client.publish(*tiers)
    assert refusal.status_code == 409
    assert "tierwheel overlay demo --off" in refusal.text

    client.published(*tiers, overlay="true")
    assert client.filenames(view="avx2") == [tiers[1].name, tiers[0].name, windows.name]
    client.put("/api/v1/projects/demo/overlay", json={"enabled": False})
    assert client.filenames(view="avx2") == [tiers[1].name, tiers[0].name]
    assert client.get(link).status_code == 404


def test_an_overlay_never_gives_one_of_our_names_other_bytes(client, upstream, tmp_path):
    upstream.add(files={"demo/theirs.py": ""})
    (ours,) = client.published(make_wheel(tmp_path), overlay="true")
    assert [file["hashes"] for file in client.files()] == [{"sha256": sha256_of(ours)}]
    client.withdraw("delete")
    assert client.files() == []


def test_an_overlay_with_upstream_down_does_not_pass_for_the_whole_list(client, upstream, tmp_path):
    client.published(make_wheel(tmp_path), overlay="true")
    upstream.status = 503
    assert client.get("/simple/demo/").status_code == 502


def test_a_tiered_wheel_from_upstream_stays_off_lower_views(client, upstream):
    listed = [upstream.add(tier="baseline")]
    listed += [upstream.add(build=stock) for stock in ("7cuda12", "7cb3a1f", "1noavx2")]
    for hidden in ("4avx512", "5avx10", "3sve"):
        upstream.add(build=hidden)
    assert set(client.filenames(view="baseline")) == {wheel.name for wheel in listed}
    assert len(client.filenames(view="avx512")) == len(listed) + 1


@pytest.mark.parametrize(("stated", "views"), [("avx2", ["avx2", "avx512"]), ("avx10", [])])
def test_the_tier_that_upstreams_page_states_is_believed(client, upstream, stated, views):
    wheel = upstream.add()
    (wheel.parent / "index.html").write_text(f'<a data-tier="{stated}" href="{wheel.name}">x</a>')
    assert [v for v in ("baseline", "avx2", "avx512") if client.filenames(view=v)] == views


@pytest.mark.parametrize(
    ("options", "tier"),
    [
        ({"tier": "avx512"}, "avx512"),
        ({"tier": "avx10"}, "avx10"),
        ({"tier": "baseline", "marker": {"format": 2}}, "unreadable"),
    ],
)
def test_a_wheel_that_was_listed_below_its_marker_is_never_sent_by_that_link(
    serve, store, upstream, options, tier
):
    wheel = upstream.add(build="", **options)
    client, stale = (serve(store, upstream=upstream.url) for _ in range(2))
    first_link = client.link(wheel.name)
    assert stale.link(wheel.name) == first_link
    restarted = serve(store, upstream=upstream.url)
    for each in (client, stale, restarted):
        for link in (first_link, f"/files/demo/{sha256_of(wheel)}/{wheel.name}"):
            assert each.get(link).status_code == each.head(link).status_code == 403
        assert each.filenames(view="avx2") == []
        assert [file["_tier"] for file in each.files(view="all")] == [tier]
        assert each.get(each.link(wheel.name)).content == wheel.read_bytes()
    assert upstream.requests[wheel.name] == 1


def test_an_understated_wheel_keeps_its_links_in_a_backup_and_after_damage(
    client, serve, store, upstream, tmp_path
):
    upstream.link(wheel := upstream.add(tier="avx512", build=""))
    client.get(first_link := client.link(wheel.name))
    link = client.link(wheel.name)
    backup = open_store(str(tmp_path / "backup"), create=True)
    assert Copier(store, backup).copy().problems == []
    for entry in list(backup.entries("upstream/files/")):
        backup.delete(entry.key)
    for other in (backup, open_store(str(tmp_path / "empty"), create=True)):
        restored = serve(other, upstream=upstream.url)
        assert restored.get(link).content == wheel.read_bytes()
        assert restored.get(first_link).status_code == 403


@pytest.mark.parametrize(("build", "stated"), [("3avx2", ""), ("", 'data-tier="avx2"')])
def test_a_wheel_that_was_listed_with_its_markers_tier_keeps_its_link(
    client, upstream, build, stated
):
    upstream.link(wheel := upstream.add(tier="avx2", build=build), attributes=stated)
    link = client.link(wheel.name)
    assert client.get(link).content == wheel.read_bytes()
    assert client.link(wheel.name) == link


@pytest.mark.slow
def test_an_understated_wheel_that_is_passed_on_as_it_arrives_ends_short(upstream, tmp_path):
    upstream.link(wheel := upstream.add(tier="avx512", build=""))
    upstream.may_finish.clear()
    link = f"files/demo/{sha256_of(wheel)}/{wheel.name}"
    with start_index(tmp_path / "store", "--upstream", upstream.url) as index:
        with index.http.stream("GET", link) as response:
            upstream.may_finish.set()
            with pytest.raises(httpx2.RemoteProtocolError):
                response.read()
        assert response.status_code == 200
        # As an installer tries again.
        assert index.http.get(link, headers={"range": "bytes=500-"}).status_code == 403


def test_a_wheel_that_upstream_drops_is_not_opened_again_and_keeps_its_tier(
    client, store, upstream
):
    wheel, other = upstream.add(tier="avx512", build=""), upstream.add(version="2.0")
    client.get(client.link(wheel.name))
    store.chunks = Mock(wraps=store.chunks)
    upstream.link(other)
    assert [client.filenames() for _ in range(3)] == [[other.name]] * 3
    upstream.link(wheel)
    assert [file["_tier"] for file in client.files()] == ["avx512"]
    store.chunks.assert_not_called()


@pytest.mark.parametrize(
    ("way", "sent"), [("link", None), ("redirect", None), ("its own", "Basic b3duOnNlY3JldA==")]
)
def test_credentials_go_to_their_own_server_alone_and_are_never_stored(
    serve, store, upstream, static_index, way, sent
):
    mirror = static_index("mirror")
    wheel, _ = upstream.add(), mirror.add()
    if way == "redirect":
        upstream.redirect_to = mirror.url
    else:
        base = mirror.url.replace("://", "://own:secret@") if sent else mirror.url
        upstream.link(wheel, f"sha256={sha256_of(wheel)}", base=f"{base}demo/")
    client = serve(store, upstream=upstream.url.replace("://", "://user:p%40ss@"))
    assert client.get(client.link(wheel.name)).content == wheel.read_bytes()
    assert upstream.credentials == {"Basic dXNlcjpwQHNz"}
    assert mirror.credentials == {sent}
    assert b"@" not in store.read("upstream/projects/demo.json")[0]


def test_a_file_above_the_limit_is_not_fetched(serve, store, upstream):
    client = serve(store, upstream=upstream.url, max_file_size=100)
    assert "--max-file-size" in client.get(client.link(upstream.add().name)).text


def test_many_requests_make_one_download(client, upstream):
    wheel = upstream.add()
    link = client.link(wheel.name)
    upstream.may_finish.clear()
    with ThreadPoolExecutor(20) as threads:
        responses = threads.map(lambda _: client.get(link), range(20))
        time.sleep(0.5)
        upstream.may_finish.set()
    assert {response.content for response in responses} == {wheel.read_bytes()}
    assert upstream.requests[wheel.name] == 1


@pytest.mark.slow
@pytest.mark.parametrize("is_intact", [True, False])
def test_a_slow_download_is_passed_on_but_ends_only_if_it_is_intact(upstream, tmp_path, is_intact):
    wheel = upstream.add()
    digest = sha256_of(wheel) if is_intact else "0" * 64
    upstream.link(wheel, f"sha256={digest}")
    upstream.may_finish.clear()
    with (
        start_index(tmp_path / "store", "--upstream", upstream.url) as index,
        index.http.stream("GET", f"files/demo/{digest}/{wheel.name}") as response,
    ):
        assert response.headers["content-length"] == str(wheel.stat().st_size)
        upstream.may_finish.set()
        if is_intact:
            assert response.read() == wheel.read_bytes()
        else:
            with pytest.raises(httpx2.RemoteProtocolError):
                response.read()
