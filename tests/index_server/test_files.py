import asyncio
import gc
import random
from pathlib import Path

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from index_server.app import create_app
from index_server.http.headers import requested_range
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.index_server.conftest import Client, bearer, new_token
from tests.support.wheels import make_wheel


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path, files={"demo/data": random.Random(0).randbytes(2_500_000)})


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_file_is_served_whole_and_in_ranges(serve, any_store, wheel):
    client = serve(any_store)
    client.published(wheel)
    url, content = client.link(wheel.name), wheel.read_bytes()
    whole = client.get(url)
    assert whole.content == content
    assert whole.headers["cache-control"] == "private, max-age=31536000, immutable"
    assert client.head(url).headers["content-length"] == str(len(content))
    for asked, part in {
        "0-0": content[:1],
        "10-2000000": content[10:2000001],
        "-100": content[-100:],
        "-9999999": content,
        "2400000-": content[2400000:],
        "2400000-9999999": content[2400000:],
    }.items():
        response = client.get(url, headers={"range": f"bytes={asked}"})
        assert (response.status_code, response.content) == (206, part)
        assert response.headers["content-range"].endswith(f"/{len(content)}")


def test_conditions_and_odd_ranges_follow_http(client, wheel):
    client.published(wheel)
    url = client.link(wheel.name)
    etag = client.head(url).headers["etag"]
    for headers, status in [
        ({"if-none-match": etag}, 304),
        ({"range": "bytes=9999999-"}, 416),
        ({"range": "bytes=-0"}, 416),
        ({"range": "bytes=0-1", "if-range": etag}, 206),
        ({"range": "bytes=0-1", "if-range": '"other"'}, 200),
        ({"range": "bytes=0-1,5-6"}, 200),
        ({"range": "lines=1-2"}, 200),
    ]:
        assert client.get(url, headers=headers).status_code == status, headers


@given(st.text("0123456789-, ", max_size=30), st.integers(1, 1000))
def test_a_range_never_leaves_the_file(text, size):
    part = requested_range(f"bytes={text}", size)
    assert not part or 0 <= part.start < part.stop <= size


def test_a_file_is_found_only_under_its_own_project_and_hash(client, wheel, tmp_path):
    client.published(wheel)
    client.published(make_wheel(tmp_path, "other"))
    _, _, _, digest, filename = client.link(wheel.name).split("/")
    for path in (f"other/{digest}/{filename}", f"demo/{'0' * 64}/{filename}", f"demo/{digest}/x"):
        assert client.get(f"/files/{path}").status_code == 404


def test_a_link_from_one_replica_works_at_once_on_another(serve, store, wheel):
    one, other = serve(store), serve(store)
    assert other.get("/simple/demo/").status_code == 404
    one.published(wheel)
    assert other.get(one.link(wheel.name)).content == wheel.read_bytes()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"cut")])
def test_a_lost_or_cut_blob_is_an_error_and_not_an_absent_file(client, store, wheel, damage):
    client.published(wheel)
    for path in store.root.glob("files/demo/*"):
        damage(path)
    response = client.get(client.link(wheel.name), headers={"accept": "application/json"})
    assert (response.status_code, response.json()["code"]) == (500, "damaged")


@pytest.mark.slow
def test_s3_files_are_kept_on_disk_up_to_the_limit(serve, s3_location, wheel, tmp_path):
    store = open_store(s3_location, create=True)
    client = serve(store, cache_size=4_000_000)
    newer = make_wheel(tmp_path, version="2", files={"data": random.Random(1).randbytes(2_000_000)})
    for each in client.published(wheel, newer):
        assert client.get(client.link(each.name)).content == each.read_bytes()
    for entry in store.entries("files/"):
        store.delete(entry.key)
    tail = client.get(client.link(newer.name), headers={"range": "bytes=1999000-"})
    assert tail.content == newer.read_bytes()[1999000:]
    assert client.get(client.link(wheel.name)).status_code == 500


@pytest.mark.slow
def test_an_abandoned_download_does_not_keep_a_file_out_of_the_cache(
    s3_location, tmp_path, no_collector
):
    store = open_store(s3_location, create=True)
    wheel = make_wheel(tmp_path, files={"data": random.Random(0).randbytes(5_000_000)})
    app = create_app(store, Options(access_log=False))

    async def leaves_early(scope, receive, send):
        if not scope.get("query_string"):
            return await app(scope, receive, send)
        has_begun = asyncio.Event()

        async def take_one_chunk(message):
            await send(message)
            if message["type"] == "http.response.body":
                has_begun.set()
                await asyncio.sleep(60)

        async def leave():
            await has_begun.wait()
            return {"type": "http.disconnect"}

        return await app(scope, leave, take_one_chunk)

    with Client(leaves_early, headers=bearer(new_token(store, "admin"))) as client:
        client.published(wheel)
        link = client.link(wheel.name)
        assert len(client.get(f"{link}?leave").content) < wheel.stat().st_size
        assert client.get(link).content == wheel.read_bytes()
        for entry in store.entries("files/"):
            store.delete(entry.key)
        assert client.get(link).content == wheel.read_bytes()


@pytest.mark.slow
def test_downloads_can_go_straight_to_s3_but_head_stays_here(serve, s3_location, wheel):
    client = serve(open_store(s3_location, create=True), redirect_downloads=True)
    client.published(wheel)
    assert client.head(client.link(wheel.name)).status_code == 200
    redirect = client.get(client.link(wheel.name))
    assert (redirect.status_code, redirect.headers["cache-control"]) == (302, "no-store")
    assert httpx2.get(redirect.headers["location"]).content == wheel.read_bytes()
