"""Groups releases into commits.

A commit rewrites the project's whole document, so one for each release would take quadratic time.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

BATCH_FILES = 200
# The most work that an interruption loses, unless one release is larger.
BATCH_BYTES = 1024**3


def batches(
    releases: Iterable[list[T]], size_of: Callable[[T], int], *, growing: bool = False
) -> Iterator[list[list[T]]]:
    """A `growing` batch may hold as many files as all those before it."""
    batch: list[list[T]] = []
    done = files = size = 0
    for release in releases:
        more = sum(map(size_of, release))
        most = max(BATCH_FILES, done if growing else 0)
        if batch and (files + len(release) > most or size + more > BATCH_BYTES):
            yield batch
            batch, done, files, size = [], done + files, 0, 0
        batch.append(release)
        files, size = files + len(release), size + more
    if batch:
        yield batch
