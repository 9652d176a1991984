"""Divides a binary's code into functions, and finds those that use more than the baseline."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from operator import attrgetter

from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic

from builder.audit.code.features import (
    ABOVE_BASELINE,
    COPYING,
    DATA,
    VECTOR_COMPUTING,
    VEX,
    features_of,
)
from builder.audit.formats.binary import Binary, CannotAudit, Region

# Where a call leads: an address in the same binary, or the name of a symbol in another.
Target = int | str

# A longer function is taken in parts, so that memory does not grow with the binary.
MAX_FUNCTION_BYTES = 1024**2
MAX_UNDECODED_SHARE = 0.5
MAX_STUB_BYTES = 11
LEAVING = (FlowControl.RETURN, FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH)

_LONG_NOP = rb"\x66{0,8}\x2e?\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})"
_PADDING = re.compile(rb"(?:\0\0++|\xcc++|\x66?\x90|%b)*+" % _LONG_NOP)
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?[\xf2\x48]?\xff\x25(.{4})", re.DOTALL)
_PLT_HEADER = b"\xff\x35"
_code_of = attrgetter("code")
# The decoder keeps a branch's target in this field too, so one pass finds every address.
_address_in = attrgetter("memory_displacement")


class Functions:
    """The functions of one binary. Each is known by its first address."""

    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self.starts, self._ends = array("Q"), array("Q")
        # function: the features above the baseline that it uses.
        self.features: dict[int, frozenset[str]] = {}
        self.with_cpuid: set[int] = set()
        # The functions whose only use of vectors is to copy memory, by their encoding.
        self.copying_with_vex: list[int] = []
        self.copying_with_sse = 0
        # With no table, what looks like the next function may be a case of this one's switch.
        self._continued: dict[int, int] = {}
        self._undecoded_bytes = 0
        self._references: dict[int, tuple[Target, ...]] = {}
        self.resolve = cache(self._resolve)
        known = sorted(binary.functions)
        for region in binary.code:
            self._scan(region, known)
        binary.functions.clear()
        if self._undecoded_bytes > MAX_UNDECODED_SHARE * sum(r.size for r in binary.code):
            raise CannotAudit("is packed or encrypted (most of its code does not decode)")

    def containing(self, address: int) -> int | None:
        index = bisect_right(self.starts, address) - 1
        return self.starts[index] if index >= 0 and address < self._ends[index] else None

    def end_of(self, function: int) -> int:
        return self._ends[bisect_right(self.starts, function) - 1]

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

    def references(self, function: int) -> tuple[Target, ...]:
        """The code outside itself that a function calls, jumps to or takes the address of."""
        if function not in self._references:
            end = self.end_of(function)
            addresses = set(map(_address_in, self._decoder(function)))
            targets = {self.resolve(a) for a in addresses if not function <= a < end}
            self._references[function] = tuple(t for t in targets if t is not None)
        return self._references[function]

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
                if function in self._continued:
                    pending.append(self._continued[function])

    def _resolve(self, address: int) -> Target | None:
        """Looks through a linker's stub and the slot that it jumps by."""
        if stub := _STUB.match(self.binary.read_code(address, MAX_STUB_BYTES)):
            address += stub.end() + int.from_bytes(stub[1], "little", signed=True)
        target = self.binary.slots.get(address, address)
        return target if isinstance(target, str) or self.binary.is_code(target) else None

    def _scan(self, region: Region, known: list[int]) -> None:
        inside = known[bisect_right(known, region.address) : bisect_right(known, region.end - 1)]
        with self.binary.path.open("rb") as file:
            file.seek(region.offset)
            for start, limit in zip([region.address, *inside], [*inside, region.end], strict=True):
                end = min(start + self.binary.functions.get(start, 0), limit)
                for part in range(start, end, MAX_FUNCTION_BYTES):
                    self._add(part, file.read(min(end - part, MAX_FUNCTION_BYTES)), listed=True)
                for part in range(end, limit, MAX_FUNCTION_BYTES):
                    gap = file.read(min(limit - part, MAX_FUNCTION_BYTES))
                    count = len(self.starts)
                    for first, last in _split_unlisted(gap):
                        self._add(part + first, gap[first:last], listed=False)
                    self._continued.update(pairwise(self.starts[count:]))

    def _add(self, start: int, code: bytes, *, listed: bool) -> None:
        used = set(map(_code_of, Decoder(64, code)))
        if not DATA.isdisjoint(used):
            # Assembly keeps tables among its code. What comes before them is still code.
            size = _size_before_data(code) if listed else 0
            self._undecoded_bytes += len(code) - size
            if not size:
                return
            code = code[:size]
            used = set(map(_code_of, Decoder(64, code)))
        self.starts.append(start)
        self._ends.append(start + len(code))
        if Code.CPUID in used:
            self.with_cpuid.add(start)
        if high := ABOVE_BASELINE.intersection(used):
            self.features[start] = _shared(frozenset().union(*map(features_of, high)))
        if VECTOR_COMPUTING.isdisjoint(used) and (copying := COPYING.intersection(used)):
            if VEX.isdisjoint(copying):
                self.copying_with_sse += 1
            else:
                self.copying_with_vex.append(start)


@cache
def _shared(features: frozenset[str]) -> frozenset[str]:
    """One object for all the functions, of which there can be 500,000, that use the same set."""
    return features


def _split_unlisted(code: bytes) -> Iterator[tuple[int, int]]:
    """Code that no table lists ends where it leaves, unless a branch has jumped past there."""
    start = _after_padding(code, 0)
    if start == len(code):
        return
    decoder = Decoder(64, code)
    while start < len(code):
        decoder.position = decoder.ip = furthest = start
        for instruction in decoder:
            flow = instruction.flow_control
            if (
                flow == FlowControl.CONDITIONAL_BRANCH
                and instruction.near_branch_target < len(code)
            ) or (instruction.is_jmp_short and instruction.ip > start):
                furthest = max(furthest, instruction.near_branch_target)
            is_last = flow in LEAVING or instruction.mnemonic in (Mnemonic.UD2, Mnemonic.INT3)
            if is_last and instruction.next_ip > furthest:
                break
        yield start, decoder.position
        start = _after_padding(code, decoder.position)


def _after_padding(code: bytes, position: int) -> int:
    match = _PADDING.match(code, position)
    return match.end() if match else position


def _size_before_data(code: bytes) -> int:
    size = 0
    for instruction in Decoder(64, code):
        if instruction.code in DATA:
            break
        if instruction.flow_control in LEAVING:
            size = instruction.next_ip
    return size
