"""Finds projects by name, and cuts long lists into pages. Pure functions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from packaging.utils import NormalizedName

T = TypeVar("T")


@dataclass(frozen=True)
class Slice(Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    total: int


def page_of(items: Sequence[T], typed_number: str, size: int) -> Slice[T]:
    """A number that is not one gives the first page, and one past the end the last."""
    last = max(math.ceil(len(items) / size), 1)
    asked = int(typed_number) if re.fullmatch(r"[0-9]{1,9}", typed_number) else 1
    number = min(max(asked, 1), last)
    return Slice(items[(number - 1) * size : number * size], number, last, len(items))


def name_in(query: str) -> str:
    """People paste requirements, such as `demo[fast]>=1.0`."""
    return re.split(r"[=<>!~\[(;@]", query)[0].strip() or query


def search(names: Sequence[NormalizedName], query: str) -> list[NormalizedName]:
    """Names that hold every word: the very name first, then those that start with the query."""
    words = re.findall(r"[^\s._-]+", name_in(query).lower())
    whole, joined = "-".join(words), "".join(words)
    letters = {name: name.replace("-", "") for name in names}
    return sorted(
        (name for name in names if all(word in letters[name] for word in words)),
        key=lambda n: (n != whole, letters[n] != joined, not letters[n].startswith(joined), n),
    )
