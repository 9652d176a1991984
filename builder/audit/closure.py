"""The walk that the audit makes over calls, branches and links."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Node = TypeVar("Node")


def closure(starts: Iterable[Node], onward: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """`starts`, and all that they lead to."""
    found = set(starts)
    pending = list(found)
    while pending:
        for node in onward(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found
