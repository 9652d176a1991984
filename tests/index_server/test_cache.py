"""Work that requests share, and the results that are kept."""

import asyncio

import pytest

from index_server.cache import ENTRY_BYTES, Cache


class Work:
    """Each run returns its own number, once it may end."""

    def __init__(self, *, held=False):
        self.runs, self.may_end = 0, asyncio.Event()
        if not held:
            self.may_end.set()

    async def __call__(self):
        self.runs += 1
        number = self.runs
        await self.may_end.wait()
        return number


async def waiting(*requests):
    tasks = list(map(asyncio.ensure_future, requests))
    await asyncio.sleep(0.01)
    return tasks


@pytest.mark.parametrize(("max_bytes", "later"), [(0, 2), (10 * ENTRY_BYTES, 1)])
def test_a_crowd_shares_one_run_that_outlasts_whoever_began_it(max_bytes, later):
    async def answers():
        cache, work = Cache(max_bytes), Work(held=True)
        first, *others = await waiting(*(cache.get("key", work) for _ in range(5)))
        first.cancel()
        work.may_end.set()
        return [*await asyncio.gather(*others), await cache.get("key", work)]

    assert asyncio.run(answers()) == [1, 1, 1, 1, later]


def test_a_run_that_began_before_a_write_or_too_long_ago_answers_no_newcomer():
    async def answers():
        cache, work = Cache(10 * ENTRY_BYTES), Work(held=True)
        tasks = await waiting(cache.get("key", work))
        cache.forget("key")
        tasks += await waiting(cache.get("key", work))
        tasks += await waiting(cache.get("key", work, max_age=0.001))
        work.may_end.set()
        return [*await asyncio.gather(*tasks), cache.peek("key"), cache.peek("key", 0.001)]

    assert asyncio.run(answers()) == [1, 2, 3, 3, None]


def test_a_failure_is_not_kept_and_leaves_the_last_result():
    async def fail():
        raise OSError("down")

    async def answers():
        cache, work = Cache(10 * ENTRY_BYTES), Work()
        await cache.get("key", work)
        with pytest.raises(OSError, match="down"):
            await cache.get("key", fail, max_age=0)
        return cache.peek("key"), await cache.get("key", work, max_age=0)

    assert asyncio.run(answers()) == (1, 2)


def test_the_results_least_used_make_room():
    async def kept():
        cache, work = Cache(4 * ENTRY_BYTES, lambda _: ENTRY_BYTES), Work()
        for key in "abac":
            await cache.get(key, work)
        return list(map(cache.peek, "abc"))

    assert asyncio.run(kept()) == [1, None, 3]
