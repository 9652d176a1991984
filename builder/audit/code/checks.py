"""Works out what a binary's checks of the CPU ask for, by tracing CPUID's answer on real CPUs.

Nothing is run. The answer is traced as a compiler traces constants: where a value is unknown, both
sides of a branch are followed. A branch or a call is a check if it is decided for a real CPU and
not for an unknown one. So no rule needs to know how a runtime lays out its bits.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from iced_x86 import FlowControl, Instruction, Register

from builder.audit.code.branches import CALLS, INDIRECT, Block, blocks_of
from builder.audit.code.effects import apply, condition, operand
from builder.audit.code.functions import Functions
from builder.audit.code.values import LANES, STACK, Value, Values, by_cpu, on_each_cpu
from builder.audit.cpus import UNKNOWN_CPU, SoldCpu
from builder.audit.formats.binary import region_at

# An instruction's address: where it leads on each CPU for which that is known.
Decisions = dict[int, dict[SoldCpu, int]]
# The same for every branch that has been traced, with None where it is open.
_Ways = dict[int, dict[SoldCpu, int | None]]

# How many calls away from CPUID, or from a variable that holds its answer, a check is looked for.
QUERY_DEPTH = 3
MAX_CALL_DEPTH = 8
# Instructions for one function, and for all of a binary. Past these, a check is not understood.
MAX_STEPS = 8_000
MAX_TOTAL_STEPS = 16_000
# For a function that only calls one that may ask, as many do for other reasons.
MAX_STEPS_OF_A_CALLER = 1_000
# Below this, a function may be a check's helper, such as one that tests a bit of its argument.
MAX_HELPER_BYTES = 160
# A variable may be read through the address of a structure that starts this far before it.
MAX_FIELD_OFFSET = 32

_ARGUMENTS = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.R9)
_PRESERVED = (Register.RBX, Register.RBP, Register.RSP, *range(Register.R12, Register.R15 + 1))
_STOPS = (FlowControl.EXCEPTION, FlowControl.INTERRUPT)


class _TooLong(Exception):
    pass


class _Code(NamedTuple):
    """One function's."""

    instructions: dict[int, Instruction]
    # Where each block starts. Loops apart, it has a higher rank than those that it leads to.
    ranks: dict[int, int]


class Checks:
    def __init__(self, functions: Functions, startup: list[int]) -> None:
        """`startup` are the functions that run before any other, in their order."""
        self._functions = functions
        self._steps_left, self._last_step = MAX_TOTAL_STEPS, 0
        self._code_of = cache(self._read_code)
        self._initial_byte = cache(self._read_byte)
        self._may_check = cache(self._is_near_an_answer)
        # What the startup functions have written.
        self._memory: dict[int, Value] = {}
        # The addresses through which code can read what they kept of CPUID's answer.
        self._answers: set[int] = set()
        self.chosen_on_loading = self._load(startup)

    def decisions_in(self, function: int) -> Decisions:
        ways: _Ways = {}
        if self._steps_left <= 0 or not self._may_check(function, QUERY_DEPTH):
            return {}
        steps = MAX_STEPS if self._has_an_answer(function) else MAX_STEPS_OF_A_CALLER
        if not self._trace(function, ways, steps):
            return {}
        instructions = self._code_of(function).instructions
        return {
            address: {cpu: target for cpu, target in targets.items() if target is not None}
            for address, targets in ways.items()
            if address in instructions and _is_check(instructions[address], targets)
        }

    def _load(self, startup: list[int]) -> dict[int, set[SoldCpu]]:
        """Returns the functions that an ifunc or a variable leads to, on some CPUs alone."""
        for function in startup:
            if self._may_check(function, QUERY_DEPTH) and (end := self._trace(function, {})):
                self._remember(end)
        loaded = Values(self._initial_byte, memory=self._memory)
        choices = [loaded.load(address, 8) for address in sorted(self._answers) if address % 8 == 0]
        for resolver in sorted(self._functions.binary.resolvers):
            if end := self._trace(resolver, {}):
                choices.append(end.get(Register.RAX))
        chosen: dict[int, set[SoldCpu]] = {}
        for choice in choices:
            for cpu, target in by_cpu(choice).items() if isinstance(choice, tuple) else ():
                if target and self._functions.containing(target) == target:
                    chosen.setdefault(target, set()).add(cpu)
        return chosen

    def _remember(self, end: Values) -> None:
        self._memory = {
            address: byte for address, byte in end.memory.items() if address not in STACK
        }
        for address, byte in self._memory.items():
            if isinstance(byte, tuple):
                # The unknown CPU cannot follow a switch, and may have returned before this store.
                self._memory[address] = (None, *byte[1:])
                self._answers.update(range(address - MAX_FIELD_OFFSET, address + 1))
        slots = self._functions.binary.slots
        self._answers.update(slot for slot, content in slots.items() if content in self._answers)
        self._may_check = cache(self._is_near_an_answer)

    def _is_near_an_answer(self, function: int, depth: int) -> bool:
        if depth == 1:
            # Few functions stand between a variable and its test, and many would have to be read.
            return function in self._functions.survey.with_cpuid
        callees = self._callees(function)
        return self._has_an_answer(function) or any(self._may_check(c, depth - 1) for c in callees)

    def _has_an_answer(self, function: int) -> bool:
        addresses = self._functions.addresses_in(function) if self._answers else ()
        return function in self._functions.survey.with_cpuid or not self._answers.isdisjoint(
            addresses
        )

    def _callees(self, function: int) -> Iterator[int]:
        for target in self._functions.references(function):
            if (
                isinstance(target, int)
                and (found := self._functions.containing(target)) is not None
            ):
                yield found

    def _trace(self, function: int, ways: _Ways, steps: int = MAX_STEPS) -> Values | None:
        """With unknown arguments. Fills in `ways`."""
        values = Values(self._initial_byte, memory=dict(self._memory))
        values.put(Register.RSP, STACK.start + len(STACK) // 2)
        self._last_step = max(self._steps_left - steps, 0)
        try:
            return self._follow(function, values, 0, ways)
        except _TooLong:
            return None

    def _follow(self, start: int, values: Values, depth: int, ways: _Ways) -> Values | None:
        """What is known on return. None if it never returns."""
        known, pending = {start: values}, {start: 0}
        end: Values | None = None
        while pending:
            del pending[address := max(pending, key=pending.__getitem__)]
            for target, values in self._run(address, known[address], depth, ways):
                if target is None:
                    end = end.meet(values) if end else values
                    continue
                met = known[target].meet(values) if target in known else values
                if met != known.get(target):
                    known[target] = met
                    pending[target] = self._code_at(target).ranks.get(target, 2**32)
        return end

    def _run(
        self, address: int, values: Values, depth: int, ways: _Ways
    ) -> list[tuple[int | None, Values]]:
        """One block. Returns where it may lead, with None for the caller."""
        code, values = self._code_at(address), values.only_on(values.cpus)
        while (instruction := code.instructions.get(address)) is not None:
            self._steps_left -= 1
            if self._steps_left < self._last_step:
                raise _TooLong
            flow, address = instruction.flow_control, instruction.next_ip
            if flow == FlowControl.NEXT:
                apply(instruction, values)
            elif flow in _STOPS or flow == FlowControl.RETURN:
                return [] if flow in _STOPS else [(None, values)]
            elif flow not in CALLS:
                targets = _targets_of(instruction, values, ways)
                return [self._jump(at, code, values.only_on(cpus)) for at, cpus in targets.items()]
            elif after := self._call(_targets_of(instruction, values, ways), values, depth):
                values = after
            else:
                break
            if address in code.ranks and address in code.instructions:
                return [(address, values)]
        return []

    def _jump(self, target: int | None, code: _Code, values: Values) -> tuple[int | None, Values]:
        target = target if target in code.instructions else self._worth_following(target)
        return target, _after_unknown_call(values) if target is None else values

    def _call(
        self, targets: dict[int | None, frozenset[SoldCpu]], values: Values, depth: int
    ) -> Values | None:
        target = self._worth_following(next(iter(targets))) if len(targets) == 1 else None
        if target is None or depth == MAX_CALL_DEPTH:
            return _after_unknown_call(values)
        preserved = {register: values.get(register) for register in _PRESERVED}
        values.move_stack(-8)
        if end := self._follow(target, values, depth + 1, {}):
            for register, value in preserved.items():
                end.put(register, value)
            if isinstance(top := preserved[Register.RSP], int):
                end.memory = {a: b for a, b in end.memory.items() if not STACK.start <= a < top}
        return end

    def _worth_following(self, address: int | None) -> int | None:
        target = None if address is None else self._functions.resolve(address)
        if not isinstance(target, int) or (function := self._functions.containing(target)) is None:
            return None
        is_small = self._functions.end_of(function) - function <= MAX_HELPER_BYTES
        return target if is_small or self._may_check(function, QUERY_DEPTH) else None

    def _code_at(self, address: int) -> _Code:
        return self._code_of(self._functions.containing(address))

    def _read_code(self, function: int | None) -> _Code:
        if function is None or self._steps_left <= 0:
            return _Code({}, {})
        instructions = self._functions.decode(function)
        blocks = blocks_of(instructions, {function})
        ranks = {block.address: rank for rank, block in enumerate(_last_first(blocks[function]))}
        return _Code({each.ip: each for each in instructions}, ranks)

    def _read_byte(self, address: int) -> int | None:
        binary = self._functions.binary
        if (
            slot := binary.slots.get(address & ~7, binary.pointer_at.get(address & ~7))
        ) is not None:
            return None if isinstance(slot, str) else slot >> 8 * (address & 7) & 0xFF
        if region_at(binary.loaded, address):
            return binary.read(address, 1)[0]
        return 0 if any(address in region for region in binary.writable) else None


def _is_check(instruction: Instruction, targets: dict[SoldCpu, int | None]) -> bool:
    """A branch that is decided for any CPU tests a variable, which other code may have changed."""
    if instruction.flow_control in INDIRECT and len(targets) < len(LANES):
        return any(targets.values())
    return targets.get(UNKNOWN_CPU, 0) is None and any(targets.values())


def _targets_of(
    instruction: Instruction, values: Values, ways: _Ways
) -> dict[int | None, frozenset[SoldCpu]]:
    """Each with the CPUs that may go there. None is anywhere."""
    open_targets: tuple[int | None, ...] = (None,)
    if instruction.flow_control in INDIRECT:
        decided = operand(instruction, values, 0)
    elif instruction.flow_control == FlowControl.CONDITIONAL_BRANCH:
        open_targets = (instruction.next_ip, instruction.near_branch_target)
        decided = on_each_cpu(open_targets.__getitem__, condition(instruction, values))
    else:
        return {instruction.near_branch_target: values.cpus}
    earlier = ways.setdefault(instruction.ip, {})
    targets: dict[int | None, set[SoldCpu]] = {}
    for cpu, target in by_cpu(decided).items():
        if cpu in values.cpus:
            earlier[cpu] = target if earlier.get(cpu, target) == target else None
            for each in open_targets if target is None else (target,):
                targets.setdefault(each, set()).add(cpu)
    return {target: frozenset(cpus) for target, cpus in targets.items()}


def _after_unknown_call(values: Values) -> Values:
    """It may write to the part of the stack that it is given."""
    after = Values(values.initial, values.cpus, {}, values.memory)
    for register in _PRESERVED:
        after.put(register, values.get(register))
    if given := [at for at in map(values.get, _ARGUMENTS) if isinstance(at, int) and at in STACK]:
        first = min(given)
        after.memory = {at: byte for at, byte in values.memory.items() if at < first}
    return after


def _last_first(start: Block) -> Iterator[Block]:
    """The blocks that `start` leads to, in postorder."""
    seen, path = {start}, [(start, iter(start.successors))]
    while path:
        block, successors = path[-1]
        if successor := next((each for each in successors if each not in seen), None):
            seen.add(successor)
            path.append((successor, iter(successor.successors)))
        else:
            path.pop()
            yield block
