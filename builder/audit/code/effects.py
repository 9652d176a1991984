"""How one instruction changes what is known.

Only the arithmetic that code does on CPUID's answer is worked out. Whatever any other instruction
writes becomes unknown.
"""

import operator
from collections.abc import Callable
from functools import cache, partial

from iced_x86 import (
    ConditionCode,
    Instruction,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from builder.audit.code.branches import IMMEDIATES, information_on
from builder.audit.code.values import FLAGS, LANES, Value, Values, by_cpu, gathered, on_each_cpu

_ZERO, _CARRY, _SIGN, _LESS = 1, 2, 4, 8
# A condition, its opposite, and the flags of which one makes it true.
_CONDITIONS = (
    (ConditionCode.E, ConditionCode.NE, _ZERO),
    (ConditionCode.B, ConditionCode.AE, _CARRY),
    (ConditionCode.BE, ConditionCode.A, _CARRY | _ZERO),
    (ConditionCode.S, ConditionCode.NS, _SIGN),
    (ConditionCode.L, ConditionCode.GE, _LESS),
    (ConditionCode.LE, ConditionCode.G, _LESS | _ZERO),
)
_ANSWERS = (Register.EAX, Register.EBX, Register.ECX, Register.EDX)
_ONLY_READ = (OpAccess.NONE, OpAccess.READ, OpAccess.COND_READ, OpAccess.NO_MEM_ACCESS)


def _named(names: str, prefix: str = "") -> set[int]:
    return {getattr(Mnemonic, prefix + name) for name in names.split()}


_MOVES = _named("MOV MOVZX MOVD MOVQ MOVAPS MOVUPS MOVDQA MOVDQU")
_SIGNED_MOVES = _named("MOVSX MOVSXD")
_SUFFIXES = "E NE B AE BE A S NS L GE LE G"
_SETS, _CONDITIONAL_MOVES = _named(_SUFFIXES, "SET"), _named(_SUFFIXES, "CMOV")
_CLEARING = _named("XOR SUB PXOR XORPS")
_COMPARING = _named("CMP TEST BT")
_WITH_CARRY = _named("ADC SBB")
_RIGHT_SHIFTS = _named("SHR SAR BT")
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    **dict.fromkeys(_named("AND TEST"), operator.and_),
    **dict.fromkeys(_named("SUB SBB CMP DEC"), operator.sub),
    **dict.fromkeys(_named("ADD ADC INC"), operator.add),
    **dict.fromkeys(_RIGHT_SHIFTS, operator.rshift),
    Mnemonic.SHL: operator.lshift,
    Mnemonic.OR: operator.or_,
    Mnemonic.XOR: operator.xor,
    Mnemonic.NEG: lambda value, _: -value,
}


def apply(instruction: Instruction, values: Values) -> None:
    """For any instruction that does not jump."""
    mnemonic = instruction.mnemonic
    read, write = partial(operand, instruction, values), partial(_write, instruction, values)
    if mnemonic in _MOVES:
        # Between vector registers too, MOVQ moves one half.
        is_half = mnemonic == Mnemonic.MOVQ
        write(0, on_each_cpu(operator.mod, read(1), 2**64) if is_half else read(1))
    elif mnemonic in _CLEARING and _has_one_register_twice(instruction):
        write(0, 0)
        if instruction.rflags_modified:
            values.registers[FLAGS] = _ZERO
    elif mnemonic in _ARITHMETIC:
        operands = (read(0), read(1) if instruction.op_count == 2 else 1)
        if mnemonic in _WITH_CARRY:
            carry = on_each_cpu(_holds, values.registers.get(FLAGS), _CARRY, False)
            first, second = (
                (0, 0)
                if mnemonic == Mnemonic.SBB and _has_one_register_twice(instruction)
                else operands
            )
            operands = (first, on_each_cpu(operator.add, second, carry))
        calculate = partial(_calculate, mnemonic, 8 * _size(instruction, 0))
        outcome = on_each_cpu(calculate, *operands)
        values.registers[FLAGS] = on_each_cpu(operator.and_, outcome, 0xF)
        if mnemonic not in _COMPARING:
            write(0, on_each_cpu(operator.rshift, outcome, 4))
    elif mnemonic == Mnemonic.LEA:
        write(0, _address(instruction, values))
    elif mnemonic == Mnemonic.PUSH:
        pushed = read(0)
        values.store(values.move_stack(-8), 8, pushed)
    elif mnemonic == Mnemonic.POP:
        write(0, values.load(values.get(Register.RSP), 8))
        values.move_stack(8)
    elif mnemonic in _SETS:
        write(0, condition(instruction, values))
    elif mnemonic in _CONDITIONAL_MOVES:
        sides, holds = (by_cpu(read(0)), by_cpu(read(1))), by_cpu(condition(instruction, values))
        write(0, gathered([None if at is None else sides[at][cpu] for cpu, at in holds.items()]))
    elif mnemonic == Mnemonic.XCHG:
        first, second = read(0), read(1)
        write(0, second)
        write(1, first)
    elif mnemonic in _SIGNED_MOVES:
        write(0, on_each_cpu(_signed, read(1), 8 * _size(instruction, 1)))
    elif mnemonic == Mnemonic.NOT:
        write(0, on_each_cpu(operator.invert, read(0)))
    elif mnemonic == Mnemonic.CPUID:
        answer = _answer(values.get(Register.EAX), values.get(Register.ECX))
        for register, word in zip(_ANSWERS, answer, strict=True):
            values.put(register, word)
    elif mnemonic == Mnemonic.XGETBV:
        values.put(Register.EAX, tuple(cpu.saved_state for cpu in LANES))
        values.put(Register.EDX, 0)
    else:
        _forget(instruction, values)


def condition(instruction: Instruction, values: Values) -> Value:
    """1 where the condition of a branch, a SETcc or a CMOVcc holds, and 0 where it does not."""
    for true, false, wanted in _CONDITIONS:
        if instruction.condition_code in (true, false):
            is_opposite = instruction.condition_code == false
            return on_each_cpu(_holds, values.registers.get(FLAGS), wanted, is_opposite)
    return None


def operand(instruction: Instruction, values: Values, number: int) -> Value:
    kind = instruction.op_kind(number)
    if kind == OpKind.REGISTER:
        return values.get(instruction.op_register(number))
    if kind == OpKind.MEMORY:
        return values.load(_address(instruction, values), _size(instruction, number))
    return instruction.immediate(number) if kind in IMMEDIATES else None


def _holds(flags: int, wanted: int, is_opposite: bool) -> int:
    return int(bool(flags & wanted) != is_opposite)


def _calculate(mnemonic: int, width: int, first: int, second: int) -> int:
    """The result, with the flags as four more bits below it."""
    is_shift = mnemonic in _RIGHT_SHIFTS or mnemonic == Mnemonic.SHL
    second %= max(width, 32) if is_shift else 2**width
    exact = _ARITHMETIC[mnemonic](first, second)
    signed = _ARITHMETIC[mnemonic](_signed(first, width), _signed(second, width))
    result: int = (signed if mnemonic == Mnemonic.SAR else exact) % 2**width
    carry = exact != result
    if mnemonic in _RIGHT_SHIFTS:
        carry = bool((exact if mnemonic == Mnemonic.BT else first << 1 >> second) & 1)
    flags = _ZERO * (not result) | _CARRY * carry | _SIGN * (result >> width - 1)
    return result << 4 | flags | _LESS * (signed < 0)


@cache
def _answer(leaf: Value, subleaf: Value) -> list[Value]:
    leaves, subleaves = by_cpu(leaf), by_cpu(subleaf)
    answers = [cpu.cpuid(leaves[cpu], subleaves[cpu]) for cpu in LANES]
    return [
        gathered([answer[index] if answer else None for answer in answers]) for index in range(4)
    ]


def _forget(instruction: Instruction, values: Values) -> None:
    information = information_on(instruction)
    if any(used.access not in _ONLY_READ for used in information.used_memory()):
        size = MemorySizeExt.size(instruction.memory_size)
        values.store(_address(instruction, values), size, None)
    for used in information.used_registers():
        if used.access not in _ONLY_READ:
            values.put(used.register, None)
    if instruction.rflags_modified:
        values.registers[FLAGS] = None


def _write(instruction: Instruction, values: Values, number: int, value: Value) -> None:
    if instruction.op_kind(number) == OpKind.REGISTER:
        values.put(instruction.op_register(number), value)
    else:
        values.store(_address(instruction, values), _size(instruction, number), value)


def _address(instruction: Instruction, values: Values) -> Value:
    if instruction.is_ip_rel_memory_operand:
        return instruction.ip_rel_memory_address
    if instruction.segment_prefix in (Register.FS, Register.GS):
        return None
    scale, offset = instruction.memory_index_scale, instruction.memory_displacement
    return on_each_cpu(
        lambda base, index: (base + index * scale + offset) % 2**64,
        values.get(instruction.memory_base) if instruction.memory_base else 0,
        values.get(instruction.memory_index) if instruction.memory_index else 0,
    )


def _size(instruction: Instruction, number: int) -> int:
    if instruction.op_kind(number) == OpKind.REGISTER:
        return RegisterExt.size(instruction.op_register(number))
    return MemorySizeExt.size(instruction.memory_size)


def _signed(value: int, width: int) -> int:
    return value - (value >> width - 1 << width)


def _has_one_register_twice(instruction: Instruction) -> bool:
    return (
        instruction.op0_kind == instruction.op1_kind == OpKind.REGISTER
        and instruction.op0_register == instruction.op1_register
    )
