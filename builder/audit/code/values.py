"""What is known of registers, flags and memory at one place in the code, on every CPU at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from iced_x86 import Register, RegisterExt

from builder.audit.cpus import CPUS, UNKNOWN_CPU, SoldCpu

# None is unknown. What differs between CPUs is a tuple, in the order of LANES.
Value = int | tuple[int | None, ...] | None
LANES = (UNKNOWN_CPU, *CPUS)
# Above any address of a binary.
STACK = range(2**62, 2**62 + 2**32)
FLAGS = -1

_HIGH_BYTES = (Register.AH, Register.BH, Register.CH, Register.DH)


def on_each_cpu(function: Callable[..., int | None], *values: Value) -> Value:
    """Unknown wherever an argument is."""
    if None in values:
        return None
    if tuple not in map(type, values):
        return function(*values)
    rows = zip(*map(_spread, values), strict=True)
    return gathered([None if None in row else function(*row) for row in rows])


def gathered(lanes: list[int | None]) -> Value:
    return lanes[0] if lanes.count(lanes[0]) == len(lanes) else tuple(lanes)


def by_cpu(value: Value) -> dict[SoldCpu, int | None]:
    return dict(zip(LANES, _spread(value), strict=True))


def _spread(value: Value) -> tuple[int | None, ...]:
    return value if isinstance(value, tuple) else (value,) * len(LANES)


@dataclass
class Values:
    # A byte of memory that nothing has written.
    initial: Callable[[int], int | None]
    # Those that may get here. What is noted for any other has no meaning.
    cpus: frozenset[SoldCpu] = frozenset(LANES)
    # By whole register, and by its low byte, which is often all that code sets. FLAGS is one too.
    registers: dict[int, Value] = field(default_factory=dict)
    memory: dict[int, Value] = field(default_factory=dict)

    def only_on(self, cpus: frozenset[SoldCpu]) -> "Values":
        return Values(self.initial, cpus, dict(self.registers), dict(self.memory))

    def meet(self, other: "Values") -> "Values":
        """What is known where two paths join."""
        sides = [(cpu in self.cpus, cpu in other.cpus) for cpu in LANES]

        def common(mine: Value, theirs: Value) -> Value:
            if self.cpus == other.cpus and tuple not in (type(mine), type(theirs)):
                return mine if mine == theirs else None
            lanes = zip(_spread(mine), _spread(theirs), sides, strict=True)
            return gathered(
                [a if a == b or not there else None if here else b for a, b, (here, there) in lanes]
            )

        met = self.only_on(self.cpus | other.cpus)
        for register, value in self.registers.items():
            if value != other.registers.get(register):
                met.registers[register] = common(value, other.registers.get(register))
        for register in other.registers.keys() - self.registers.keys():
            met.registers[register] = common(None, other.registers[register])
        if self.memory != other.memory:
            for address in {address for address, _ in self.memory.items() ^ other.memory.items()}:
                met.memory[address] = common(self._byte(address), other._byte(address))
        return met

    def get(self, register: int) -> Value:
        whole, low_byte, shift, mask = _parts(register)
        if register in (whole, low_byte):
            return self.registers.get(register)
        return on_each_cpu(lambda bits: (bits & mask) >> shift, self.registers.get(whole))

    def put(self, register: int, value: Value) -> None:
        whole, low_byte, shift, mask = _parts(register)
        if not shift:
            self.registers[low_byte] = on_each_cpu(lambda bits: bits & 0xFF, value)
        # Writing 32 bits or more clears the rest.
        rest = self.registers.get(whole) if mask <= 0xFFFF else 0
        self.registers[whole] = on_each_cpu(lambda a, b: a & ~mask | b << shift & mask, rest, value)

    def load(self, address: Value, size: int) -> Value:
        if isinstance(address, tuple):
            loaded = {at: _spread(self.load(at, size)) for at in set(address)}
            return gathered([loaded[at][lane] for lane, at in enumerate(address)])
        if address is None:
            return None
        content = map(self._byte, range(address, address + size))
        return on_each_cpu(lambda *each: int.from_bytes(each, "little"), *content)

    def store(self, address: Value, size: int, value: Value) -> None:
        if isinstance(address, tuple):
            for at in set(address):
                self.store(at, size, None)
        elif address is not None:
            for index in range(size):
                self.memory[address + index] = on_each_cpu(_byte_of, value, index)

    def move_stack(self, distance: int) -> Value:
        self.put(Register.RSP, on_each_cpu(lambda top: top + distance, self.get(Register.RSP)))
        return self.get(Register.RSP)

    def _byte(self, address: int) -> Value:
        if address in self.memory:
            return self.memory[address]
        return None if address in STACK else self.initial(address)


def _byte_of(value: int, index: int) -> int:
    return value >> 8 * index & 0xFF


@cache
def _parts(register: Any) -> tuple[int, int, int, int]:
    """The whole register, the name of its low byte, and the shift and mask of this part."""
    whole, size = RegisterExt.full_register(register), RegisterExt.size(register)
    shift = 8 if register in _HIGH_BYTES else 0
    return whole, _LOW_BYTES.get(whole, Register.NONE), shift, 2 ** (8 * size) - 1 << shift


_LOW_BYTES = {
    RegisterExt.full_register(register): register  # type: ignore[arg-type]
    for register in range(Register.AL, Register.R15L + 1)
    if register not in _HIGH_BYTES
}
