"""Which instructions of a function run whatever the CPU is.

A branch that may depend on the CPU is a guard. What only one side of a guard reaches may have been
chosen for this CPU; what either side of any other branch reaches has not been. Guards are known
by what they test, so that they are found in stripped code:

- a *remembered* value comes from CPUID, a global variable, or a call that may know the CPU;
- a *passed* flag is any other small value, such as an argument or a field.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import attrgetter, or_

from iced_x86 import (
    FlowControl,
    Instruction,
    InstructionInfoFactory,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from builder.audit.closure import closure
from builder.audit.code.features import DATA
from builder.audit.code.functions import Target

# A register, or a place on the stack as (register, offset).
Place = int | tuple[int, int]

_FLAGS, _WHOLE_STACK = -1, -2
_OFF_THE_END = -1
_STACK_POINTERS = (Register.RSP, Register.RBP)
_SCRATCH = (Register.RAX, Register.RCX, Register.RDX, Register.R8, Register.R9, _FLAGS)
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_BIT_OPERATIONS = (Mnemonic.AND, Mnemonic.OR, Mnemonic.NOT, Mnemonic.BT, Mnemonic.SHR, Mnemonic.SHL)
# After `test x, x` these ask whether a count is positive.
_COUNT_BRANCHES = (Mnemonic.JLE, Mnemonic.JG)
_ENDS_PATH = (FlowControl.RETURN, FlowControl.EXCEPTION, FlowControl.INTERRUPT)
_JUMPS = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CONDITIONAL_BRANCH)
CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL)
INDIRECT = (FlowControl.INDIRECT_CALL, FlowControl.INDIRECT_BRANCH)
IMMEDIATES = {getattr(OpKind, name) for name in dir(OpKind) if name.startswith("IMMEDIATE")}
information_on = InstructionInfoFactory().info


@dataclass(eq=False)
class Block:
    """Instructions that run in a row. A jump out of the function is a block with no instruction."""

    address: int
    instructions: list[Instruction] = field(default_factory=list)
    successors: list["Block"] = field(default_factory=list)
    predecessors: list["Block"] = field(default_factory=list)
    tests_remembered: bool = False
    tests_passed: bool = False


@dataclass(frozen=True)
class Knowledge:
    """What the rest of the binary says of an address or a call."""

    is_variable: Callable[[int], bool]
    target_of: Callable[[Instruction], Target | None]
    may_return_features: Callable[[Target | None], bool]
    may_store_features: Callable[[Target | None], bool]


class Branches:
    def __init__(
        self, instructions: list[Instruction], entries: Set[int], knowledge: Knowledge
    ) -> None:
        self.blocks = blocks_of(instructions, entries)
        self._entries = [self.blocks[address] for address in entries]
        self._knowledge = knowledge
        self._classified: set[Block] = set()

    def unguarded(
        self, marked: list[Block], taken: Mapping[Block, Block], *, passed_flags: bool
    ) -> list[Block]:
        """The `marked` blocks that no guard keeps from a CPU that goes the ways `taken`."""
        self._find_guards(marked)
        reached = dict.fromkeys(self.blocks.values(), 0)
        own = {block: 1 << number for number, block in enumerate(marked)}
        pending = dict.fromkeys(marked)
        while pending:
            block, _ = pending.popitem()
            is_guard = block.tests_remembered or (passed_flags and block.tests_passed)
            onward = -1 if is_guard else 0
            for successor in [taken[block]] if block in taken else block.successors:
                onward = onward & reached[successor] if is_guard else onward | reached[successor]
            onward = (onward if block.successors else 0) | own.get(block, 0)
            if onward != reached[block]:
                reached[block] = onward
                pending.update(dict.fromkeys(block.predecessors))
        start = reduce(or_, (reached[block] for block in self._entries))
        return [block for block in marked if start & own[block]]

    def reachable(self, taken: Mapping[Block, Block]) -> set[Block]:
        """By any way that such a CPU might go."""
        return closure(self._entries, lambda at: [taken[at]] if at in taken else at.successors)

    def _find_guards(self, marked: list[Block]) -> None:
        """Follows remembered values through registers and the stack, on the ways to `marked`."""
        previous = (block for each in marked for block in each.predecessors)
        before = closure(previous, attrgetter("predecessors"))
        if all(len(block.successors) < 2 for block in before - self._classified):
            return
        self._classified |= before
        incoming: dict[Block, set[Place]] = {b: set() for b in self.blocks.values() if b in before}
        pending = dict.fromkeys(reversed(incoming))
        while pending:
            block, _ = pending.popitem()
            remembered = set(incoming[block])
            for instruction in block.instructions:
                self._follow(instruction, remembered)
            if len(block.successors) > 1:
                _classify(block, remembered)
            for successor in block.successors:
                if successor in before and not remembered <= incoming[successor]:
                    incoming[successor] |= remembered
                    pending[successor] = None

    def _follow(self, instruction: Instruction, remembered: set[Place]) -> None:
        if instruction.flow_control in CALLS:
            remembered.difference_update(_SCRATCH)
            target = self._knowledge.target_of(instruction)
            if self._knowledge.may_return_features(target):
                remembered.add(Register.RAX)
            if self._knowledge.may_store_features(target):
                remembered.add(_WHOLE_STACK)
            return
        is_source = instruction.mnemonic in (Mnemonic.CPUID, Mnemonic.XGETBV) or (
            instruction.is_ip_rel_memory_operand
            and self._knowledge.is_variable(instruction.ip_rel_memory_address)
        )
        if is_source or remembered:
            read, written = _places(instruction)
            if is_source or not remembered.isdisjoint(read):
                remembered.update(written)
            else:
                remembered.difference_update(written)


@lru_cache(maxsize=2**14)
def _places(instruction: Instruction) -> tuple[list[Place], list[Place]]:
    """What an instruction reads, and what it writes."""
    read: list[Place] = [_FLAGS] if instruction.rflags_read else []
    written: list[Place] = [_FLAGS] if instruction.rflags_modified else []
    information = information_on(instruction)
    for used in information.used_registers():
        if (register := RegisterExt.full_register(used.register)) != Register.RSP:
            if used.access in _READS or used.access == OpAccess.COND_WRITE:
                read.append(register)
            if used.access not in _READS[:2]:
                written.append(register)
    if instruction.memory_base in _STACK_POINTERS:
        place = (instruction.memory_base, instruction.memory_displacement)
        for memory in information.used_memory():
            if memory.access in _READS:
                read += [place, _WHOLE_STACK]
            if memory.access not in _READS[:2]:
                written.append(place)
    return read, written


def _classify(block: Block, remembered: set[Place]) -> None:
    *body, branch = block.instructions
    if branch.flow_control == FlowControl.INDIRECT_BRANCH:
        block.tests_passed = True
        block.tests_remembered = any(each.tests_remembered for each in block.predecessors)
        return
    test = next((each for each in reversed(body) if each.rflags_modified), None)
    if test is None:
        # The flags are an earlier block's, as in a comparison with three outcomes.
        block.tests_passed = any(each.tests_passed for each in block.predecessors)
        block.tests_remembered = any(each.tests_remembered for each in block.predecessors)
        return
    is_masked = any(each.mnemonic in _BIT_OPERATIONS for each in body)
    block.tests_passed = _tests_a_flag(test, branch)
    block.tests_remembered = _FLAGS in remembered and (block.tests_passed or is_masked)


def _tests_a_flag(test: Instruction, branch: Instruction) -> bool:
    """Features are bits, booleans and small levels. Pointers, counts and error codes are not."""
    if test.op_count != 2:
        return test.mnemonic == Mnemonic.DEC
    is_register = test.op0_kind == OpKind.REGISTER
    size = (
        RegisterExt.size(test.op0_register) if is_register else MemorySizeExt.size(test.memory_size)
    )
    if test.mnemonic == Mnemonic.TEST and is_register and test.op0_register == test.op1_register:
        return size < 8 and branch.mnemonic not in _COUNT_BRANCHES
    if test.mnemonic in (Mnemonic.CMP, Mnemonic.SUB) and test.op1_kind in IMMEDIATES:
        value = test.immediate(1)
        if value == 0:
            return size < 8 and branch.mnemonic not in _COUNT_BRANCHES
        return size < 8 and value < 2**63
    if test.mnemonic == Mnemonic.CMP:
        return size == 1
    return test.mnemonic == Mnemonic.TEST or test.mnemonic in _BIT_OPERATIONS


def blocks_of(instructions: list[Instruction], entries: Set[int]) -> dict[int, Block]:
    leaders = {instructions[0].ip, *entries}
    for instruction in instructions:
        flow = instruction.flow_control
        if flow in _JUMPS:
            leaders.add(instruction.near_branch_target)
        if flow != FlowControl.NEXT and flow not in CALLS:
            leaders.add(instruction.next_ip)
    blocks = {address: Block(address) for address in sorted(leaders)}
    block = blocks[instructions[0].ip]
    for instruction in instructions:
        block = blocks.get(instruction.ip, block)
        block.instructions.append(instruction)
    blocks[_OFF_THE_END] = Block(_OFF_THE_END)
    for block in blocks.values():
        if block.instructions:
            addresses = _next_addresses(block.instructions[-1], instructions[-1].next_ip)
            _link(block, [blocks[address] for address in addresses])
    # A switch jumps through a table, to the blocks that nothing else leads to.
    switches = [block for block in blocks.values() if _is_switch(block)]
    cases = [
        block
        for block in blocks.values()
        if block.instructions and not block.predecessors and block.address not in entries
    ]
    if len(switches) == 1:
        _link(switches[0], cases)
    return blocks


def _next_addresses(last: Instruction, end: int) -> list[int]:
    flow = last.flow_control
    if flow in _ENDS_PATH or flow == FlowControl.INDIRECT_BRANCH or last.code in DATA:
        return []
    jumps = [last.near_branch_target] if flow in _JUMPS else []
    # Only a call that never returns ends a function without a jump. It leads to no neighbour.
    following = _OFF_THE_END if last.next_ip == end else last.next_ip
    return jumps if flow == FlowControl.UNCONDITIONAL_BRANCH else [*jumps, following]


def _is_switch(block: Block) -> bool:
    return (
        len(block.instructions) > 1
        and block.instructions[-1].flow_control == FlowControl.INDIRECT_BRANCH
        and any(each.memory_index_scale >= 4 for each in block.instructions)
    )


def _link(block: Block, successors: list[Block]) -> None:
    block.successors = successors
    for successor in successors:
        successor.predecessors.append(block)
