"""Finds projects by name, and cuts long lists into pages. Pure functions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from packaging.utils import NormalizedName

from index_server.names import matches

T = TypeVar("T")

# With all that follows it. The number in `iso-639` is none.
_VERSION = re.compile(r"(\s+v?\d|[-_]v?\d+[.!]|-.*\.whl$).*", re.IGNORECASE)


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
    """People paste `"demo[fast]>=1.0"`, `demo 1.0`, or a file's name or path."""
    return _VERSION.sub("", _before_specifiers(query))


def search(names: Sequence[NormalizedName], query: str) -> list[NormalizedName]:
    """What looks like a version may be part of a name, so the query is read both ways."""
    readings = dict.fromkeys([_before_specifiers(query), name_in(query)])
    return list(dict.fromkeys(name for each in readings for name in _matching(names, each)))


def _before_specifiers(query: str) -> str:
    unquoted = re.sub(r"[\"'`\u2018\u2019\u201c\u201d]", "", query)
    # The ! of an epoch, as in a file's name, is no operator.
    name = re.split(r"[=<>~\[(;@#]|!=", unquoted)[0].strip().rstrip("/").rpartition("/")[2]
    return name or query


def _matching(names: Sequence[NormalizedName], typed: str) -> list[NormalizedName]:
    """Names that hold every word: the very name first, then those that start with the words."""
    words = re.findall(r"[^\s._-]+", typed.lower())
    whole, joined = "-".join(words), "".join(words)
    if "*" in whole or "?" in whole:
        return [name for name in names if matches(name, [whole])]
    letters = {name: name.replace("-", "") for name in names}
    return sorted(
        (name for name in names if all(word in letters[name] for word in words)),
        key=lambda n: (n != whole, letters[n] != joined, not letters[n].startswith(joined), n),
    )
