"""A binary's functions: where each lies, what it is called, and what it refers to."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from operator import attrgetter

from iced_x86 import Decoder, Instruction

from builder.audit.code.survey import survey
from builder.audit.formats.binary import Binary, CannotAudit

# Where a call leads: an address in the same binary, or the name of a symbol in another.
Target = int | str

MAX_UNDECODED_SHARE = 0.5
MAX_STUB_BYTES = 11

# `jmp [rip + slot]`, after an optional ENDBR64; and the `push` with which a PLT begins.
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?[\xf2\x48]?\xff\x25(.{4})", re.DOTALL)
_PLT_HEADER = b"\xff\x35"
# The decoder keeps a branch's target in this field too, so one pass finds every address.
_address_in = attrgetter("memory_displacement")


class Functions:
    """Each function is known by its first address."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.survey = survey(binary)
        self.starts, self.features = self.survey.starts, self.survey.features
        if self.survey.undecoded_bytes > MAX_UNDECODED_SHARE * binary.code_size:
            raise CannotAudit("is packed or encrypted (most of its code does not decode)")
        self.references = cache(self._references)
        self.resolve = cache(self._resolve)

    def containing(self, address: int) -> int | None:
        index = bisect_right(self.starts, address) - 1
        return self.starts[index] if index >= 0 and address < self.survey.ends[index] else None

    def end_of(self, function: int) -> int:
        return self.survey.ends[bisect_right(self.starts, function) - 1]

    def decode(self, function: int) -> list[Instruction]:
        return list(self._decoder(function))

    def _decoder(self, function: int) -> Decoder:
        code = self.binary.read_code(function, self.end_of(function) - function)
        return Decoder(64, code, ip=function)

    def is_stub(self, function: int) -> bool:
        """Whether this is the linker's table of jumps to other functions."""
        head = self.binary.read_code(function, MAX_STUB_BYTES)
        return bool(_STUB.match(head)) or head.startswith(_PLT_HEADER)

    def name_of(self, function: int) -> str:
        return self.binary.name_at(function) or f"function at {function:#x}"

    def addresses_in(self, function: int) -> set[int]:
        return set(map(_address_in, self._decoder(function)))

    def live(self) -> Iterator[int]:
        """The functions to which an export, a pointer or the loader leads, by any reference."""
        binary, seen = self.binary, set()
        pending: list[Target] = [*binary.pointers, *binary.exports.values(), *binary.initialisers]
        while pending:
            target = pending.pop()
            function = None if isinstance(target, str) else self.containing(target)
            if function is not None and function not in seen:
                seen.add(function)
                yield function
                pending += self.references(function)
                if function in self.survey.continued_by:
                    pending.append(self.survey.continued_by[function])

    def _references(self, function: int) -> tuple[Target, ...]:
        """The code outside itself that a function calls, jumps to or takes the address of."""
        end = self.end_of(function)
        targets = {self.resolve(a) for a in self.addresses_in(function) if not function <= a < end}
        return tuple(target for target in targets if target is not None)

    def _resolve(self, address: int) -> Target | None:
        """Looks through a linker's stub and the slot that it jumps by."""
        if stub := _STUB.match(self.binary.read_code(address, MAX_STUB_BYTES)):
            address += stub.end() + int.from_bytes(stub[1], "little", signed=True)
        target = self.binary.slots.get(address, address)
        return target if isinstance(target, str) or self.binary.is_code(target) else None
