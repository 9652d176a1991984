"""Clients that connect and then keep the server waiting."""

import os
import socket
import sys
import time
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from tests.support import servers
from tests.support.wheels import make_wheel, sha256_of

pytestmark = pytest.mark.slow

FILES = 256
HASTY_SERVER = f"""
import resource, sys
from index_server.http import connections
from tierwheel.cli import main
connections.HEAD_SECONDS = connections.STALL_SECONDS = 1.5
connections.SWEEP_SECONDS = 0.1
resource.setrlimit(resource.RLIMIT_NOFILE, ({FILES}, {FILES}))
sys.exit(main(sys.argv[1:]))
"""
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(servers, "TIERWHEEL", [sys.executable, "-c", HASTY_SERVER])
            index = stack.enter_context(servers.start_index(tmp_path_factory.mktemp("store")))
        index.http.get("healthz")
        yield index


@pytest.fixture
def connect(index):
    with ExitStack() as stack:

        def connect(sent=b""):
            address = ("127.0.0.1", urlsplit(index.url).port)
            client = stack.enter_context(socket.create_connection(address, timeout=15))
            client.sendall(sent)
            return client

        yield connect


def head(index, line, length=0):
    headers = f"Authorization: Bearer {index.token}\r\nContent-Length: {length}\r\n"
    return f"{line} HTTP/1.1\r\nHost: x\r\n{headers}\r\n".encode()


def rest_of(client):
    """Until the server ends the connection."""
    received = bytearray()
    with suppress(ConnectionResetError):
        while chunk := client.recv(2**20):
            received += chunk
    return received


def test_more_waiting_clients_than_files_leave_room_and_are_dropped(index, connect):
    starts = [b"", HEALTH[:-2], head(index, "PUT /api/v1/projects/a/overlay", 99) + b"{"]
    clients = [connect(starts[number % 3]) for number in range(FILES + 50)]
    assert connect(HEALTH).recv(12) == b"HTTP/1.1 200"
    assert not any(map(rest_of, clients))
    assert "dropped" in index.log.read_text()


def test_kept_connections_give_way_to_new_ones(connect):
    for _ in range(FILES + 50):
        assert connect(HEALTH).recv(12) == b"HTTP/1.1 200"


def test_only_the_clients_that_get_nowhere_are_dropped(index, connect, tmp_path):
    large = make_wheel(tmp_path, files={"demo/data": os.urandom(16 * 2**20)})
    index.upload(large)
    download = head(index, f"GET /files/demo/{sha256_of(large)}/{large.name}")
    deaf, slow_reader, kept = connect(download), connect(download), connect(HEALTH)
    overlay, part = "PUT /api/v1/projects/a/overlay", b" " * 20_000
    slow_writer = connect(head(index, overlay, 10 * len(part) + 17))
    tricklers = [connect(b"GET /"), connect(head(index, overlay, 99)), connect(b"\r\n")]
    assert kept.recv(1000).startswith(b"HTTP/1.1 200")
    reader = slow_reader.makefile("rb")
    for _ in range(10):
        time.sleep(0.3)
        slow_writer.sendall(part)
        assert len(reader.read(large.stat().st_size // 10)) == large.stat().st_size // 10
        for client, byte in zip(tricklers, (b"a", b" ", b"\n"), strict=True):
            with suppress(ConnectionError):
                client.sendall(byte)
    for client in tricklers:
        client.settimeout(0.5)
        assert not rest_of(client)
    slow_writer.sendall(b'{"enabled": true}')
    kept.sendall(HEALTH)
    assert slow_writer.recv(12) == b"HTTP/1.1 200"
    assert kept.recv(1000)
    assert len(rest_of(deaf)) < large.stat().st_size


def test_endless_headers_are_refused(connect):
    assert b" 400 " in rest_of(connect(HEALTH[:-2] + b"Cookie: " + b"a" * 66_000))


@pytest.mark.parametrize("before", [b"", HEALTH], ids=["first", "after another"])
@pytest.mark.parametrize(
    ("extra", "status"),
    [
        (b"Cookie: " + b"a" * 65_000 + b"\r\n", b"200"),
        (b"Cookie: " + b"a" * 65_536 + b"\r\n", b"400"),
        (b"Cookie: " + b"a" * 100_000 + b"\r\n", b"400"),
        (b"A: b\r\n" * 11_000, b"400"),
    ],
    ids=["within", "just above", "100 kB", "many"],
)
def test_headers_that_come_at_once_are_held_to_the_limit(connect, before, extra, status):
    answers = rest_of(connect(before + HEALTH[:-2] + extra + b"Connection: close\r\n\r\n"))
    assert answers.rpartition(b"HTTP/1.1 ")[2][:3] == status
