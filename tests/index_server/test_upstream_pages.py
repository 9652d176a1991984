"""What real upstreams put on their pages, and what the index holds back of it."""

import bz2
import gzip
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from index_server.maintenance.copying import Copier
from index_server.storage.opening import open_store
from tests.index_server.conftest import JSON, bearer, new_token
from tests.support.wheels import make_wheel, sha256_of

pytestmark = pytest.mark.usefixtures("every_request_is_answered_anew")

DAY = timedelta(days=1)


@pytest.fixture
def client(serve, store, upstream):
    return serve(store, upstream=upstream.url, upstream_ttl=0)


@pytest.fixture
def cooling(serve, store, upstream):
    return lambda cooldown: serve(store, upstream=upstream.url, upstream_ttl=0, cooldown=cooldown)


def uploaded(ago):
    return f'data-upload-time="{(datetime.now(UTC) - ago).isoformat()}"'


def url_of(wheel):
    """As a lock file has it."""
    return f"/files/demo/{sha256_of(wheel)}/{wheel.name}"


@pytest.mark.parametrize("text", ["demo-1.0+c..&gt;", "cpu/demo-1.0-py3-none-any.whl"])
def test_a_file_is_named_by_its_url_and_a_plus_is_quoted(client, upstream, text):
    wheel = upstream.add(version="1.0+cpu")
    (wheel.parent / "index.html").write_text(f'<a href="{wheel.name}">{text}</a>')
    link = client.link(wheel.name)
    assert "+" not in link
    assert client.get(link).content == wheel.read_bytes()


def test_old_sdists_are_served(client, upstream):
    sdists = {
        "demo-1.1.tar.bz2": bz2.compress(b""),
        "demo-1.2.tgz": gzip.compress(b""),
        "Demo-1.3.zip": b"PK",
        "demo-1.5-1.tar.gz": gzip.compress(b""),
    }
    (upstream.root / "demo").mkdir()
    for name, content in (sdists | {"demo-extras-1.6.tar.gz": b"", "demo-1.7.egg": b""}).items():
        (upstream.root / "demo" / name).write_bytes(content)
    versions = client.get("/simple/demo/", headers=JSON).json()["versions"]
    assert versions == ["1.1", "1.2", "1.3", "1.5.post1"]
    assert {name: client.get(client.link(name)).content for name in sdists} == sdists
    link = client.link("demo-1.5-1.tar.gz")
    client.block("==1.5.post1")
    assert client.get(link).status_code == 403


def test_403_can_mean_absent_but_not_for_a_project_that_upstream_had(serve, store, upstream):
    client = serve(store, upstream=upstream.url, upstream_ttl=0, upstream_403_means_absent=True)
    wheel = upstream.add()
    client.files()
    upstream.status = 403
    assert client.get("/simple/absent/").status_code == 404
    assert client.filenames() == [wheel.name]


def test_status_and_provenance_are_kept_and_passed_on(client, serve, store, upstream):
    file = {"filename": "demo-1.0.zip", "url": "demo-1.0.zip", "hashes": {}, "provenance": "/p"}
    status = {"status": "archived", "reason": 'use "<other>"'}
    page = json.dumps({"meta": {"api-version": "1.4"}, "project-status": status, "files": [file]})
    upstream.answer = lambda h: h.reply(200, {"content-type": JSON["accept"]}, page.encode())
    client.files()
    upstream.answer, upstream.status = None, 500
    restarted = serve(store, upstream=upstream.url)
    assert restarted.get("/simple/demo/", headers=JSON).json()["project-status"] == status
    assert restarted.files()[0]["provenance"] == f"{upstream.url}p"
    html = restarted.get("/simple/demo/").text
    assert '"pypi:project-status" content="archived"' in html
    assert '"pypi:project-status-reason" content="use &quot;&lt;other&gt;&quot;"' in html
    assert f'data-provenance="{upstream.url}p"' in html


def test_a_quarantine_holds_for_cached_files_until_upstream_offers_files_again(client, upstream):
    wheel = upstream.add()
    upstream.link(wheel)
    assert client.get(url_of(wheel)).status_code == 200
    upstream.link(wheel, status="quarantined")
    assert client.get(url_of(wheel)).status_code == 403
    page = client.get("/simple/demo/", headers=JSON).json()
    assert (page["files"], page["project-status"]["status"]) == ([], "quarantined")
    for upstream.status in (404, 500):
        assert client.get(url_of(wheel)).status_code == 403
    upstream.status = None
    upstream.link(wheel)
    assert client.get(url_of(wheel)).content == wheel.read_bytes()


def test_a_copy_keeps_a_quarantine_and_old_sdists(client, serve, store, upstream, tmp_path):
    wheel, old = upstream.add(), upstream.add("old").with_name("old-1.1.tgz")
    old.write_bytes(gzip.compress(b""))
    upstream.link(old)
    upstream.link(wheel)
    client.get(url_of(wheel))
    backup = open_store(str(tmp_path / "backup"), create=True)
    Copier(store, backup).copy()
    upstream.link(wheel, status="quarantined")
    assert (client.filenames(), client.filenames("old")) == ([], [old.name])
    Copier(store, backup).copy()
    upstream.status = 500
    restored = serve(backup, upstream=upstream.url)
    assert restored.get(url_of(wheel)).status_code == 403
    assert restored.filenames("old") == [old.name]


def test_a_block_holds_for_upstreams_cached_files_and_their_metadata(client, upstream):
    wheel = upstream.add()
    wheel.with_name(f"{wheel.name}.metadata").write_text("Name: demo\n")
    upstream.link(wheel, attributes='data-core-metadata="true"')
    urls = [url_of(wheel), f"{url_of(wheel)}.metadata"]
    assert [client.get(url).status_code for url in urls] == [200, 200]
    client.block("==1.0")
    assert (client.filenames(), [client.get(url).status_code for url in urls]) == ([], [403, 403])
    upstream.status = 500
    client.unblock("==1.0")
    assert [client.get(url).status_code for url in urls] == [200, 200]


@pytest.mark.parametrize("fate", ["removed", "damaged"])
@pytest.mark.parametrize("upstream_changed", [False, True])
def test_a_lost_copy_is_fetched_again_and_held_to_its_first_hash(
    client, serve, store, upstream, tmp_path, fate, upstream_changed
):
    wheel = upstream.add()
    first = wheel.read_bytes()
    client.get(client.link(wheel.name))
    link = client.link(wheel.name)
    [blob] = (tmp_path / "store" / "upstream" / "files" / "demo").iterdir()
    blob.unlink()
    if fate == "damaged":
        blob.write_bytes(first[::-1])
    if upstream_changed:
        wheel.write_bytes(first[:-1] + b"x")
        upstream.link(wheel)
    response = serve(store, upstream=upstream.url).get(link)
    if upstream_changed:
        assert (response.status_code, "store repair" in response.text) == (502, True)
    else:
        assert response.content == first
        upstream.status = 500
        assert serve(store, upstream=upstream.url).get(link).content == first


def test_a_new_file_is_held_back_until_an_admin_allows_it(cooling, store, upstream, tmp_path):
    client, wheel = cooling(3 * DAY), upstream.add()
    upstream.link(wheel, attributes=uploaded(4 * DAY))
    assert client.filenames() == [wheel.name]
    upstream.link(wheel, attributes=uploaded(2 * DAY))
    (ours,) = client.published(make_wheel(tmp_path, version="2.0"), overlay="true")
    assert client.filenames() == [ours.name]
    held = client.get(url_of(wheel))
    assert (held.status_code, "tierwheel allow demo==1.0" in held.text) == (403, True)
    publisher = bearer(new_token(store, "ci", "publish"))
    assert client.post("/api/v1/projects/demo/releases/1.0/allow", headers=publisher).is_error
    client.withdraw("allow")
    assert client.filenames() == [ours.name, wheel.name]
    assert client.get(url_of(wheel)).content == wheel.read_bytes()


def test_a_file_with_no_time_waits_from_when_any_replica_first_saw_it(cooling, store, upstream):
    old = upstream.add()
    assert cooling(DAY).filenames() == []
    content, version = store.read("upstream/projects/demo.json")
    listing = json.loads(content) | {"first_seen": {old.name: "2020-01-01T00:00:00Z"}}
    store.swap("upstream/projects/demo.json", json.dumps(listing).encode(), version)
    upstream.add(version="2.0")
    assert cooling(DAY).filenames() == [old.name]


def test_a_page_that_was_rendered_shows_a_file_when_its_cooldown_ends(cooling, upstream):
    client, wheel = cooling(DAY), upstream.add()
    upstream.link(wheel, attributes=uploaded(DAY - timedelta(seconds=0.5)))
    client.files()
    time.sleep(0.5)
    assert client.filenames() == [wheel.name]


@pytest.mark.parametrize("stated", ["9999-12-31T23:59:59Z", "soon"])
def test_a_time_that_makes_no_sense_lets_nothing_through(cooling, upstream, stated):
    client, wheel = cooling(DAY), upstream.add()
    upstream.link(wheel, attributes=f'data-upload-time="{stated}"')
    assert (client.filenames(), client.get(url_of(wheel)).status_code) == ([], 403)
