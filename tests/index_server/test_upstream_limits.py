"""An upstream that is slow, that sends too much, or that asks for a pause."""

import gzip
import json
import threading
import time
import tracemalloc
from contextlib import suppress

import pytest

from index_server.upstream import mirror, remote
from tests.index_server.conftest import JSON

pytestmark = pytest.mark.usefixtures("every_request_is_answered_anew")

PAGE = {"content-type": JSON["accept"]}


@pytest.fixture
def client(serve, store, upstream):
    return serve(store, upstream=upstream.url, upstream_ttl=0)


@pytest.fixture
def trickle(upstream):
    """Makes upstream send a byte now and then, for ever. The list holds the answers that ended."""
    stop, ended = threading.Event(), []

    def answer(handler, start):
        with suppress(ConnectionError):
            handler.wfile.write(start)
            while not stop.wait(0.02):
                handler.wfile.write(b" ")
        ended.append(handler.path)

    def begin(start=b"HTTP/1.0 200 OK\r\n\r\n"):
        upstream.answer = lambda handler: answer(handler, start)
        return ended

    yield begin
    stop.set()


def test_the_stored_page_is_served_while_upstream_trickles(client, upstream, trickle, monkeypatch):
    wheel = upstream.add()
    link = client.link(wheel.name)
    client.get(link)
    monkeypatch.setattr(mirror, "PATIENCE_SECONDS", 0.1)
    upstream.requests.clear()
    ended = trickle()
    assert [client.filenames() for _ in range(5)] == [[wheel.name]] * 5
    assert client.get(link).content == wheel.read_bytes()
    assert (upstream.requests.total() <= 1, ended) == (True, [])


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\n\r\n", b"HTTP/1.0 200 OK\r\nSlow:"])
@pytest.mark.parametrize("limit", [(mirror, "WAIT_SECONDS"), (remote, "PAGE_SECONDS")])
def test_with_no_stored_page_a_trickle_is_a_502(client, trickle, monkeypatch, start, limit):
    monkeypatch.setattr(*limit, 0.1)
    trickle(start)
    assert client.get("/simple/demo/").status_code == 502


def test_a_file_that_trickles_is_given_up_and_not_kept(client, store, upstream, monkeypatch):
    link = client.link(upstream.add().name)
    monkeypatch.setattr(remote, "FILE_SECONDS", 0.2)
    upstream.may_finish.clear()
    assert client.get(link).status_code == 502
    upstream.may_finish.set()
    assert [*store.entries("upstream/files/"), *store.entries("incoming/")] == []


def test_a_page_that_unpacks_to_256_mib_never_reaches_memory(client, upstream):
    bomb = gzip.compress(b" " * 2**22) * 64
    upstream.answer = lambda handler: handler.reply(200, PAGE | {"content-encoding": "gzip"}, bomb)
    tracemalloc.start()
    try:
        response = client.get("/simple/demo/")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.status_code == 502
    assert peak < 16 * 2**20


@pytest.mark.parametrize(
    "body",
    [
        b"[" * 5000 + b"]" * 5000,
        b'{"files": [' + b"[]," * 2**21 + b"[]]}",
        b'{"files": [1]}',
        b"\xff",
    ],
    ids=["deep", "wide", "shapeless", "binary"],
)
def test_a_page_that_is_none_is_a_502_or_leaves_the_stored_one(client, upstream, body):
    wheel = upstream.add()
    client.files()
    upstream.answer = lambda handler: handler.reply(200, PAGE, body)
    assert client.get("/simple/other/").status_code == 502
    assert client.filenames() == [wheel.name]


@pytest.mark.parametrize(
    ("body", "status"),
    [(b'<meta name="pypi:repository-version" content="1.0">', 404), (b"<h1>Sign in</h1>", 502)],
)
def test_an_empty_page_is_told_from_a_proxys_sign_in_page(client, upstream, body, status):
    upstream.answer = lambda handler: handler.reply(200, {"content-type": "text/html"}, body)
    assert client.get("/simple/demo/").status_code == status


@pytest.mark.slow
def test_no_value_on_a_page_makes_the_index_fail(client, upstream):
    odd = [None, True, -1, 1e999, 10**30, "", "\ud800\0<", "//[", "x:y", [[]], {"sha256": 1}]
    usual = {"filename": "demo-1.0.zip", "url": "demo-1.0.zip", "hashes": {}}
    keys = [*usual, "size", "upload-time", "yanked", "core-metadata", "provenance", "_tier"]
    pages = [{"files": [usual | {key: value}]} for key in keys for value in odd]
    pages += [{"files": [usual], key: v} for key in ("meta", "project-status") for v in odd]
    for page in pages:
        body = json.dumps(page).encode()
        upstream.answer = lambda handler, body=body: handler.reply(200, PAGE, body)
        for path in ("/all/simple/demo/", "/files/demo/upstream/demo-1.0.zip"):
            assert client.get(path, headers=JSON).status_code in (200, 404, 502), page


@pytest.mark.parametrize(
    ("status", "asked", "passed_on"),
    [(429, "120", (429, 120)), (503, "120", (503, 120)), (429, "soon", (502, 5))],
)
def test_a_pause_is_kept_and_passed_on(client, upstream, status, asked, passed_on):
    wheel = upstream.add()
    link = client.link(wheel.name)
    upstream.requests.clear()
    upstream.answer = lambda handler: handler.reply(status, {"retry-after": asked})
    for path in [*(f"/simple/p{number}/" for number in range(20)), link]:
        response = client.get(path)
        assert response.status_code == passed_on[0]
        assert 0 < int(response.headers["retry-after"]) <= passed_on[1]
    assert client.filenames() == [wheel.name]
    assert upstream.requests.total() == 1


def test_even_the_longest_pause_ends(client, upstream, monkeypatch):
    monkeypatch.setattr(remote, "MAX_PAUSE_SECONDS", 0.05)
    wheel = upstream.add()
    upstream.answer = lambda h: h.reply(429, {"retry-after": "Fri, 31 Dec 9999 23:59:59 GMT"})
    assert client.get("/simple/demo/").status_code == 429
    upstream.answer = None
    time.sleep(0.05)
    assert client.filenames() == [wheel.name]
