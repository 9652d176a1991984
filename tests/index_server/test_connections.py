import asyncio
import socket

import pytest
import uvloop

from index_server.http.connections import JoiningTransport


@pytest.mark.parametrize("closes_at_once", [False, True])
def test_the_writes_of_one_turn_leave_together(closes_at_once):
    # This kind of socket keeps each system call's bytes apart.
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)

    async def answer():
        plain, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, ours)
        transport = JoiningTransport(plain)
        transport.write(b"headers ")
        transport.write(memoryview(b"body"))
        if not closes_at_once:
            await asyncio.sleep(0.01)
            transport.write(b"next")
        transport.close()
        await asyncio.sleep(0.01)

    with theirs:
        theirs.settimeout(5)
        uvloop.run(answer())
        assert theirs.recv(100) == b"headers body"
        assert closes_at_once or theirs.recv(100) == b"next"
