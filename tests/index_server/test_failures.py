"""Whatever fails, the store stays whole and the answer says what happened."""

import itertools
import resource
import socket
import threading
import time
from datetime import timedelta

import pytest

from index_server.access.tokens import Tokens
from index_server.catalog.hosted import hosted_repository
from index_server.errors import Unavailable
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.interface import LostRace
from index_server.storage.opening import open_store
from tests.index_server.conftest import new_token
from tests.support.s3 import free_ports
from tests.support.wheels import make_release, make_wheel

FAILURES = {
    "before the write": (False, Unavailable("down")),
    "after the write": (True, Unavailable("down")),
}


class FailingStore:
    """Fails the write of a given number, and every later one, as a crash would."""

    def __init__(self, store, failure):
        self.store, self.writes_left = store, float("inf")
        self.lands, self.error = FAILURES[failure]

    def __getattr__(self, name):
        real = getattr(self.store, name)

        def write(*args):
            self.writes_left -= 1
            if self.writes_left >= 0 or (self.writes_left == -1 and self.lands):
                answer = real(*args)
            if self.writes_left < 0:
                raise self.error
            return answer

        return write if name in ("swap", "put", "delete") else real


def files_in(store, version):
    files = hosted_repository(store).read("demo").value.live_files
    return [file for file in files if file.version == version]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_publish_that_fails_at_any_write_is_all_or_nothing(serve, any_store, tmp_path, failure):
    failing = FailingStore(any_store, failure)
    client = serve(failing)
    for writes in itertools.count():
        wheels = make_release(tmp_path, version=f"1.{writes}")
        failing.writes_left = writes
        if (status := client.publish(*wheels).status_code) == 200:
            break
        assert status == 503
        assert len(files_in(any_store, f"1.{writes}")) in (0, 3)
        assert verify(any_store).problems == []
        failing.writes_left = float("inf")
        client.published(*wheels)
    assert writes == 7
    collect(any_store, timedelta(0))
    assert verify(any_store).problems == []
    assert len(list(any_store.entries("files/"))) == 2 * len(client.files()) == 2 * 3 * 8


@pytest.mark.parametrize("failing", [None, b"PK", b"Me"], ids=["neither", "file", "metadata"])
def test_a_file_and_its_metadata_are_written_together_and_both_before_the_manifest(
    client, store, tmp_path, failing
):
    real_put, both = store.put, threading.Barrier(2, timeout=10)

    def put(key, spooled):
        both.wait()
        if spooled.read_bytes()[:2] == failing:
            raise Unavailable("down")
        time.sleep(0.05)
        assert not files_in(store, "1.0")
        real_put(key, spooled)

    store.put = put
    assert client.publish(make_wheel(tmp_path)).status_code == (503 if failing else 200)
    assert len(files_in(store, "1.0")) == (0 if failing else 1)
    assert (verify(store).problems, list(store.entries("incoming/"))) == ([], [])


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("job", ["copy", "gc"])
def test_maintenance_that_fails_at_any_write_can_go_on(client, store, tmp_path, failure, job):
    for version in ("1.0", "2.0"):
        client.published(*make_release(tmp_path, version=version, tiers=("baseline", "avx2")))
    jobs = {
        "copy": lambda target: Copier(store, target).copy(),
        "gc": lambda target: collect(target, timedelta(0)),
    }
    for writes in itertools.count():
        target = open_store(str(tmp_path / f"target{writes}"), create=True)
        if job == "gc":
            Copier(store, target).copy()
            for orphan in "ab":
                target.swap(f"files/demo/{orphan * 32}", b"orphan", None)
        failing = FailingStore(target, failure)
        failing.writes_left = writes
        try:
            jobs[job](failing)
            break
        except Unavailable:
            assert {len(files_in(target, version)) for version in ("1.0", "2.0")} <= {0, 2}
            assert verify(target).problems == []
        jobs[job](target)
        assert (verify(target).blobs, verify(target).problems) == (8, [])
    assert writes == {"copy": 10, "gc": 3}[job]


def test_a_write_whose_retry_loses_to_itself_happens_once(serve, store, tmp_path):
    """boto3 repeats a request whose answer was lost, and the repeat fails its own condition."""
    real_swap = store.swap

    def swap_and_repeat(*args):
        real_swap(*args)
        raise LostRace

    store.swap = swap_and_repeat
    client = serve(store, new_token(store, "admin"))
    client.published(*make_release(tmp_path))
    assert client.withdraw("delete", tier="avx2").is_success
    history = client.get("/api/v1/projects/demo").json()["history"]
    assert [change["action"] for change in history] == ["publish", "delete"]
    assert len(Tokens(store).all()) == 1


def test_a_damaged_manifest_fails_that_project_alone(client, serve, store, tmp_path):
    for name in ("demo", "other"):
        client.published(make_wheel(tmp_path, name))
    (store.root / "projects" / "demo.json").write_text('{"files": [')
    client = serve(store)
    for response in (
        client.get("/simple/demo/"),
        client.publish(make_wheel(tmp_path, version="2")),
    ):
        assert response.status_code == 500
        assert "projects/demo.json" in response.text
    assert client.get("/simple/other/").is_success
    assert client.get("/simple/").is_success


@pytest.mark.slow
def test_an_s3_outage_is_503_and_passes(serve, s3_location, tmp_path):
    store = open_store(s3_location, create=True)
    client = serve(store)
    (wheel,) = client.published(make_wheel(tmp_path))
    link = client.link(wheel.name)

    def to_a_closed_port(request, **_):
        request.url = f"http://127.0.0.1:{free_ports(1)[0]}/"

    store._reader.meta.events.register("before-send", to_a_closed_port)
    time.sleep(1)
    for path in ("/simple/demo/", "/simple/absent/", link, "/readyz"):
        response = client.get(path)
        assert (response.status_code, response.headers["retry-after"]) == (503, "1"), path
    assert client.get("/healthz").is_success
    store._reader.meta.events.unregister("before-send", to_a_closed_port)
    time.sleep(1)
    assert client.get(link).content == wheel.read_bytes()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_disk_with_no_room_is_507_and_keeps_nothing(index, tmp_path):
    wheel = make_wheel(tmp_path, files={f"demo/{n}.py": "" for n in range(500)})
    _, ceiling = resource.prlimit(index.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(index.process.pid, resource.RLIMIT_FSIZE, (20_000, ceiling))
    response = index.http.post("legacy/", files={"content": (wheel.name, wheel.read_bytes())})
    assert response.status_code == 507
    assert list((tmp_path / "store" / "incoming").iterdir()) == []
    resource.prlimit(index.process.pid, resource.RLIMIT_FSIZE, (ceiling, ceiling))
    index.upload(wheel)


def start_upload(index, length):
    connection = socket.create_connection(("127.0.0.1", index.http.base_url.port))
    connection.sendall(
        f"POST /legacy/ HTTP/1.1\r\nHost: index\r\nAuthorization: Bearer {index.token}\r\n"
        f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}\r\n\r\n"
        '--b\r\nContent-Disposition: form-data; name="content"; '
        'filename="demo-1.0.tar.gz"\r\n\r\n'.encode()
    )
    return connection


def test_a_client_that_leaves_halfway_leaves_nothing(index, tmp_path):
    with start_upload(index, 10_000_000) as connection:
        connection.sendall(b"x" * 5_000_000)
    index.stop()
    assert " 499 " in index.log.read_text()
    assert "Traceback" not in index.log.read_text()
    assert list((tmp_path / "store" / "incoming").iterdir()) == []


def test_an_upload_that_announces_too_much_is_refused_before_it_is_sent(index):
    with start_upload(index, 5 * 1024**3) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
