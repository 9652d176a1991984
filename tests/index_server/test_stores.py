"""One suite for the folder store and the S3 store, on SeaweedFS and on MinIO."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import boto3
import pytest

from index_server.errors import Damaged, Unavailable
from index_server.storage.documents import Documents, Record
from index_server.storage.interface import FORMAT_KEY, LostRace, MissingBlob
from index_server.storage.opening import FORMAT, open_store
from index_server.storage.spool import Spool
from tests.support.s3 import BUCKET, start_s3
from tests.support.servers import start_http
from tierwheel.errors import TierwheelError


class Tally(Record, frozen=True):
    count: int = 0


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("minio"), "minio") as settings:
        yield settings


@pytest.fixture
def minio_location(minio_server, monkeypatch):
    for name, value in minio_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(
    params=["folder", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("s3", "minio"))]
)
def location(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "the store")
    return request.getfixturevalue(f"{request.param}_location")


def put(store, key, content):
    with Spool(store) as spool:
        spool.write(content)
        store.put(key, spool.path)


def test_a_document_changes_only_from_the_expected_version(any_store):
    assert any_store.read("a.json") is None
    assert any_store.version_of("a.json") is None
    first = any_store.swap("a.json", b"one", None)
    assert any_store.read("a.json") == (b"one", first)
    any_store.swap("a.json", b"two", first)
    for stale in (None, first):
        with pytest.raises(LostRace):
            any_store.swap("a.json", b"three", stale)
    assert any_store.read("a.json") == (b"two", any_store.version_of("a.json"))


def test_racing_writers_lose_no_update(any_store, location):
    def count_to_ten(_):
        tallies = Documents(open_store(location), Tally())
        for _ in range(10):
            tallies.update("tally.json", lambda tally: Tally(tally.count + 1))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(count_to_ten, range(6)))
    assert Documents(any_store, Tally()).read("tally.json").value == Tally(60)


def test_a_writer_does_not_take_its_own_write_for_anothers_later_one(any_store):
    ours, theirs = (Documents(any_store, Tally()) for _ in range(2))
    for count in (1, 2):
        ours.update("tally.json", lambda _: Tally(10))
        theirs.update("tally.json", lambda tally, count=count: Tally(tally.count + count))
        assert ours.read("tally.json").value == Tally(10 + count)


@pytest.mark.parametrize(("start", "stop"), [(0, None), (0, 1), (5, 2_500_000), (2_999_999, None)])
def test_a_blob_reads_back_in_any_range(any_store, start, stop):
    content = bytes(range(250)) * 12_000
    put(any_store, "files/demo/one", content)
    assert b"".join(any_store.chunks("files/demo/one", start, stop)) == content[start:stop]


def test_entries_are_listed_by_prefix_until_deleted(any_store):
    put(any_store, "files/a/one", b"1")
    put(any_store, "files/ab/two", b"22")
    assert [(e.key, e.size) for e in any_store.entries("files/ab/")] == [("files/ab/two", 2)]
    for _ in range(2):
        any_store.delete("files/a/one")
    assert [entry.key for entry in any_store.entries("files/")] == ["files/ab/two"]
    assert list(any_store.entries("projects/")) == []
    with pytest.raises(MissingBlob):
        next(any_store.chunks("files/a/one"))


def test_one_look_gives_the_versions_of_a_folders_documents(any_store, monkeypatch):
    monkeypatch.setattr("index_server.storage.folder._SETTLED_SECONDS", -1)
    for key in ("projects/a.json", "projects/b.json", "tokens.json"):
        any_store.swap(key, key.encode(), None)
    versions = {key: any_store.read(key)[1] for key in ("projects/a.json", "projects/b.json")}
    assert any_store.versions("projects/") == versions
    any_store.swap("projects/a.json", b"{}", versions["projects/a.json"])
    assert any_store.versions("projects/").get("projects/a.json") != versions["projects/a.json"]


def test_a_listing_goes_past_a_thousand_keys(any_store):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: any_store.swap(f"projects/{n}.json", b"{}", None), range(1005)))
    assert len(list(any_store.entries("projects/"))) == 1005


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b'{"count": "1"}', b'{"later": 1, "count": []}']
)
def test_a_damaged_document_is_never_overwritten(store, content):
    store.swap("tally.json", content, None)
    with pytest.raises(Damaged, match=r"tally\.json"):
        Documents(store, Tally()).update("tally.json", lambda _: Tally(1))
    assert store.read("tally.json")[0] == content


def test_a_newer_format_is_refused_and_left_alone(any_store, location):
    any_store.swap(
        FORMAT_KEY, json.dumps({"format": FORMAT + 1}).encode(), any_store.version_of(FORMAT_KEY)
    )
    before = list(any_store.entries(""))
    with pytest.raises(TierwheelError, match=rf"format {FORMAT + 1}"):
        open_store(location, create=True)
    assert list(any_store.entries("")) == before


def test_only_a_command_that_may_create_a_store_does(location):
    with pytest.raises(TierwheelError, match="--store"):
        open_store(location)


def test_replicas_can_create_a_store_together(location):
    with ThreadPoolExecutor(4) as threads:
        stores = list(threads.map(lambda _: open_store(location, create=True), range(4)))
    assert {store.read(FORMAT_KEY)[0] for store in stores} == {b'{"format":%d}' % FORMAT}


def test_a_folder_of_other_files_does_not_become_a_store(tmp_path):
    (tmp_path / "demo-1.0.tar.gz").touch()
    with pytest.raises(TierwheelError, match="store import"):
        open_store(str(tmp_path), create=True)


def test_a_folder_that_has_gone_is_an_outage_and_not_an_empty_store(store, tmp_path):
    store.root.rename(tmp_path / "unmounted")
    for use in (
        lambda: store.read("projects/demo.json"),
        lambda: list(store.entries("projects/")),
        lambda: store.swap("projects/demo.json", b"{}", None),
    ):
        with pytest.raises(Unavailable):
            use()
    assert not store.root.exists()


@pytest.mark.slow
def test_a_missing_bucket_or_a_wrong_key_is_not_an_absent_document(s3_location, monkeypatch):
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        open_store("s3://no-such-bucket/index")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        open_store(s3_location)


@pytest.mark.parametrize("put_status", [200, 412])
def test_an_s3_server_that_ignores_or_fails_all_conditions_is_only_read(monkeypatch, put_status):
    written = []

    class Careless(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            if self.command == "PUT":
                written.append(self.path)
            body = b'{"format": 1}' if self.command == "GET" else b""
            self.send_response(put_status if self.command == "PUT" else 200)
            self.send_header("etag", '"same"')
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_HEAD = do_DELETE = do_GET

    with start_http(Careless) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests")
        store = open_store("s3://wheels/index")
        with pytest.raises(Unavailable, match="If-Match"):
            store.swap("projects/demo.json", b"{}", None)
        with pytest.raises(Unavailable, match="If-Match"):
            put(store, "files/demo/one", b"1")
    assert {path.rpartition("/")[0] for path in written} == {"/wheels/index/probes"}


def test_a_swap_of_a_document_that_has_gone_is_a_lost_race(any_store, request):
    if request.node.callspec.params["location"] == "minio":
        pytest.skip("MinIO ignores If-Match on an absent key. Tierwheel deletes no document")
    any_store.swap("a.json", b"one", None)
    version = any_store.version_of("a.json")
    any_store.delete("a.json")
    with pytest.raises(LostRace):
        any_store.swap("a.json", b"two", version)


@pytest.mark.slow
def test_a_bucket_with_object_lock_takes_our_writes(minio_location):
    client = boto3.client("s3")
    client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    client.put_object_lock_configuration(
        Bucket="locked", ObjectLockConfiguration={"ObjectLockEnabled": "Enabled", "Rule": rule}
    )
    store, checksums = open_store("s3://locked/index", create=True), []
    for operation in ("PutObject", "UploadPart"):
        store._writer.meta.events.register(
            f"before-send.s3.{operation}",
            lambda request, **_: checksums.append(request.headers.get("Content-MD5")),
        )
    for content in (b"small", bytes(2 << 20), bytes(33 << 20)):
        put(store, "files/demo/one", content)
        assert b"".join(store.chunks("files/demo/one")) == content
    assert len(checksums) == 7
    assert all(checksums)
