"""What the index holds and withholds. Each thing is asked once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from tierwheel.index.client import IndexClient

T = TypeVar("T")
R = TypeVar("R")

PARALLEL_REQUESTS = 8


class Catalogue:
    def __init__(self, client: IndexClient) -> None:
        # Only these can have tiers.
        self.hosted = frozenset(client.project_names())
        # Asking about these tells upstream no name that it has not heard.
        self.known = self.hosted.union(client.mirrored_names())
        # From `/all/`, because a tier's view hides the very files that need replacing.
        self.files = cache(client.offered)
        self.published = cache(client.published)


def in_parallel(ask: Callable[[T], R], questions: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(ask, questions))
