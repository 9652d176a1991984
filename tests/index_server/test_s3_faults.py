"""S3 that stalls, loses replies, or answers as Amazon's does."""

import itertools
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from botocore.stub import Stubber

from benchmarks.chaos import Chaos
from index_server.storage.interface import LostRace
from index_server.storage.opening import open_store
from index_server.storage.s3 import S3Store
from index_server.storage.spool import Spool
from tests.index_server.conftest import new_token
from tests.index_server.test_failures import start_upload
from tests.support.s3 import FaultyProxy
from tests.support.servers import start_index
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def proxy(s3_location, monkeypatch):
    with FaultyProxy(os.environ["AWS_ENDPOINT_URL"]) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


def test_stalled_downloads_end_in_503_and_hold_up_no_page(
    serve, proxy, s3_location, tmp_path, monkeypatch
):
    client = serve(open_store(s3_location, create=True))
    wheels = [make_wheel(tmp_path, version=f"1.{n}") for n in range(20)]
    wheels[0] = make_wheel(tmp_path, files={"data": random.Random(0).randbytes(2 << 20)})
    client.published(*wheels)
    links = [client.link(wheel.name) + suffix for wheel in wheels for suffix in ("", ".metadata")]
    monkeypatch.setattr("index_server.storage.blob_cache.CHUNK_SECONDS", 2)
    monkeypatch.setattr("index_server.storage.blob_cache.PATIENCE_SECONDS", 0.1)
    stalled = []
    proxy.fault = lambda _, path: (stalled.append(path) or "stall") if "/files/" in path else None
    with ThreadPoolExecutor(len(links)) as threads:
        downloads = [threads.submit(client.get, link) for link in links]
        while len(stalled) < 32:
            time.sleep(0.01)
        assert client.get("/simple/absent/").status_code == 404
        assert client.get("/simple/").status_code == 200
        assert not all(download.done() for download in downloads)
        for download in downloads:
            assert download.result().status_code == 503

    monkeypatch.setattr("index_server.freshness.READ_SECONDS", 0.2)
    proxy.fault = lambda *_: "stall"
    assert client.get("/simple/other/").status_code == 503
    assert client.get("/healthz").status_code == 200


def test_stalled_writes_end_in_503_and_publish_nothing(
    serve, proxy, s3_location, tmp_path, monkeypatch
):
    serve(open_store(s3_location, create=True)).published(first := make_wheel(tmp_path))
    monkeypatch.setattr("index_server.storage.s3_client.WRITE_SECONDS", 1.5)
    monkeypatch.setattr("index_server.storage.s3_client.WRITE_ATTEMPTS", 1)
    client = serve(open_store(s3_location))
    monkeypatch.setattr("index_server.lanes.TURN_SECONDS", 0.2)
    proxy.fault = lambda method, _: "stall" if method == "PUT" else None
    wheels = [make_wheel(tmp_path, version=f"2.{n}") for n in range(20)]
    with ThreadPoolExecutor(len(wheels)) as threads:
        answers = list(threads.map(client.publish, wheels))
    assert {answer.status_code for answer in answers} == {503}
    # Those that got no thread are refused in other words than those that S3 failed.
    assert len({answer.text for answer in answers}) > 1
    assert client.filenames() == [first.name]


def test_a_lost_reply_during_the_probe_refuses_no_write(proxy, s3_location):
    puts = itertools.count()
    proxy.fault = lambda method, _: "lose" if method == "PUT" and next(puts) == 0 else None
    assert open_store(s3_location, create=True).read("tierwheel-store.json")


def test_a_server_whose_listings_lag_is_not_asked_for_versions(s3_location):
    def without_the_newest(parsed, **_):
        parsed["Contents"] = parsed["Contents"][:-1]

    store = S3Store(s3_location)
    store._reader.meta.events.register("after-call.s3.ListObjectsV2", without_the_newest)
    store.swap("projects/demo.json", b"{}", None)
    assert store.versions("projects/") is None


def test_amazons_404_to_if_match_is_a_lost_race(proxy, s3_location):
    store = open_store(s3_location, create=True)
    proxy.fault = lambda *_: (404, "NoSuchKey")
    with pytest.raises(LostRace):
        store.swap("a.json", b"{}", '"version"')


def test_a_signed_url_is_of_the_buckets_own_region(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "tests")
    monkeypatch.setenv("AWS_REGION", "eu-south-2")
    for stated, region in [({}, "eu-south-2"), ({"x-amz-bucket-region": "ap-east-1"}, "ap-east-1")]:
        store = S3Store("s3://wheels/index")
        with Stubber(store._reader) as amazon:  # No request leaves this process.
            amazon.add_response("head_bucket", {"ResponseMetadata": {"HTTPHeaders": stated}})
            url = urlsplit(store.signed_url("files/demo/one", "demo.whl"))
        assert url.netloc == f"wheels.s3.{region}.amazonaws.com"
        assert f"/{region}/s3/" in parse_qs(url.query)["X-Amz-Credential"][0]


def test_a_signed_url_has_the_name_that_hosts_know(serve, s3_server, proxy, s3_location, tmp_path):
    public = s3_server["AWS_ENDPOINT_URL"]
    store = open_store(s3_location, create=True)
    client = serve(store, redirect_downloads=True, s3_public_url=public)
    (wheel,) = client.published(make_wheel(tmp_path))
    url = client.get(client.link(wheel.name)).headers["location"]
    assert url.startswith(f"{public}/")
    assert httpx2.get(url).content == wheel.read_bytes()


def test_a_killed_servers_spool_goes_at_the_next_start(serve, s3_location, tmp_path, monkeypatch):
    (spools := tmp_path / "spools").mkdir()
    monkeypatch.setenv("TMPDIR", str(spools))
    monkeypatch.setattr(tempfile, "tempdir", str(spools))
    store = open_store(s3_location, create=True)
    token = new_token(store, "killed")
    with start_index(s3_location, token=token) as index, start_upload(index, 10**7) as connection:
        connection.sendall(bytes(2 << 20))
        while not list(spools.glob("tierwheel-spool-*")):
            time.sleep(0.02)
        index.process.kill()
    with Spool(store) as of_a_running_server:
        serve(store)
        assert list(spools.iterdir()) == [of_a_running_server.path]


def test_every_kind_of_fault_in_turn_loses_nothing_and_serves_nothing_wrong(s3_location, tmp_path):
    with Chaos(tmp_path, s3_location, seed=0) as chaos:
        assert chaos.run(seconds=4) == []
    assert len(chaos.faults) == 7
    assert chaos.answers[200] > 1
