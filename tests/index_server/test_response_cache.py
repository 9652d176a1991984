"""A crowd that asks for one page when its cached answer has run out."""

import asyncio

from index_server.http.recorder import Recorder
from index_server.http.response_cache import ResponseCache
from index_server.options import Options


class Page:
    """An app that counts its calls. It keeps the second one waiting for `seconds`."""

    def __init__(self, seconds):
        self.calls, self.seconds = 0, seconds

    async def __call__(self, scope, receive, send):
        self.calls += 1
        body = {"body": b"%d" % self.calls}
        await asyncio.sleep(self.seconds if self.calls == 2 else 0)
        scope["caller"], scope["cacheable"] = None, ({"status": 200}, body)
        await send(body)


async def ask(cache):
    sent = asyncio.Queue()
    await cache({"type": "http", "method": "GET", "path": "/", "headers": []}, None, sent.put)
    while "body" not in (message := sent.get_nowait()):
        pass
    return message["body"]


async def crowd_at(page):
    cache = ResponseCache(page, Recorder(Options(access_log=False)))
    await ask(cache)
    cache.forget()
    return [asyncio.create_task(ask(cache)) for _ in range(20)]


def test_one_request_renews_the_answer_for_all():
    async def answers():
        return await asyncio.gather(*await crowd_at(Page(0)))

    assert asyncio.run(answers()) == [b"2"] * 20


def test_a_renewal_that_stalls_does_not_hold_up_the_others():
    async def answers():
        _, *others = await crowd_at(Page(3600))
        return await asyncio.wait_for(asyncio.gather(*others), 60)

    assert b"1" not in asyncio.run(answers())
