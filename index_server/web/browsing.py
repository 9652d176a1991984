"""Finds projects by name, and cuts long lists into pages. Pure functions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from packaging.utils import NormalizedName

T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int


def page_of(items: Sequence[T], typed_number: str, size: int) -> Page[T]:
    """A number that is not one gives the first page, and one past the end the last."""
    last = max(math.ceil(len(items) / size), 1)
    asked = int(typed_number) if re.fullmatch(r"[0-9]{1,9}", typed_number) else 1
    number = min(max(asked, 1), last)
    return Page(items[(number - 1) * size : number * size], number, last, len(items))


def search(names: Sequence[NormalizedName], query: str) -> list[NormalizedName]:
    """Names that hold every word: the very name first, then those that start with the query."""
    words = re.findall(r"[^\s._-]+", query.lower())
    whole = "-".join(words)
    found = (name for name in names if all(word in name for word in words))
    return sorted(found, key=lambda name: (name != whole, not name.startswith(whole), name))
