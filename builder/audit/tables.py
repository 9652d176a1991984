"""Tables of functions in a binary's data, and the code that reads each of them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from builder.audit.code.functions import Functions

_POINTER_BYTES = 8


class Tables:
    def __init__(self, functions: Functions) -> None:
        self._functions, self._binary = functions, functions.binary

    def entries_read_by(self, function: int) -> Iterator[int]:
        """The code in each row of pointers to whose start this function refers."""
        for place in self._data_of(function):
            while self._holds_code(place):
                yield self._binary.pointer_at[place]
                place += _POINTER_BYTES

    def readers_of(self, code: int) -> set[int] | None:
        """The functions that refer to a table that holds it. None if any code may get there."""
        found: set[int] = set()
        places = [place for place, target in self._binary.pointer_at.items() if target == code]
        for place in places:
            first = place
            while self._holds_code(first - _POINTER_BYTES):
                first -= _POINTER_BYTES
            # The table may be a field of a variable that starts earlier.
            start = max(bisect_right(self._variables, first) - 1, 0)
            ways_in = self._variables[start : bisect_right(self._variables, place)]
            if not ways_in or not self._binary.pointers.isdisjoint(ways_in):
                return None
            found.update(*(self._readers[address] for address in ways_in))
        return found if places else None

    @cached_property
    def _readers(self) -> dict[int, set[int]]:
        readers = defaultdict(set)
        for function in self._functions.starts:
            for address in self._data_of(function):
                readers[address].add(function)
        return readers

    @cached_property
    def _variables(self) -> list[int]:
        """Where one is known to start."""
        binary = self._binary
        return sorted({*self._readers, *binary.pointers, *binary.variable_starts})

    def _data_of(self, function: int) -> Iterator[int]:
        for address in self._functions.addresses_in(function):
            if isinstance(target := self._binary.slots.get(address, address), int):
                yield target

    def _holds_code(self, place: int) -> bool:
        pointers = self._binary.pointer_at
        return place in pointers and self._binary.is_code(pointers[place])
