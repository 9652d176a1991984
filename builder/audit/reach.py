"""Follows calls from where a wheel's code starts, to the instructions that nothing guards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set

from iced_x86 import FlowControl, Instruction

from builder.audit.code.branches import IMMEDIATES, Block, Branches
from builder.audit.code.features import ABOVE_BASELINE, features_of
from builder.audit.linking import QUERY_DEPTH, Entry, Function, Library, with_all_that_link_to

_CALLS = (FlowControl.CALL, FlowControl.INDIRECT_CALL, FlowControl.INDIRECT_BRANCH)
_MODULE_MAKERS = frozenset({"PyModule_Create2", "PyModule_FromDefAndSpec2"})
_MANGLED = ("_Z", "?")
# These run the function that they are given.
_RUNNERS = ("GOMP_parallel", "__kmpc_fork", "pthread_create", "qsort")


def unguarded_instructions(
    libraries: list[Library], settled: Mapping[Library, Set[str]]
) -> Iterator[tuple[Function, Instruction, str]]:
    """Each with the way to it. Looks in the libraries of `settled`, for features not yet there."""
    targets = {
        Function(library, start)
        for library in settled
        for start, features in library.functions.features.items()
        if not features <= settled[library]
    }
    at_stake = with_all_that_link_to({function.library for function in targets})
    roots = {
        entry: why
        for library in libraries
        if library in at_stake
        for entry, why in _roots(library, targets)
    }
    leading = _leading_to(targets, [entry.function for entry in roots], at_stake)
    origin = {e.function: (e.function, why) for e, why in roots.items() if e.function in leading}
    seen = {entry for entry in roots if entry.function in leading}
    # A function's entries are read together, since its cold part can jump back to hundreds.
    pending: dict[Function, set[int]] = {function: set() for function in origin}
    for entry in seen:
        pending[entry.function].add(entry.address)
    while pending:
        wave, pending = pending, {}
        for function, addresses in wave.items():
            body = _Body(function, addresses, targets)
            for instruction in body.own_instructions() if function in targets else ():
                if not features_of(instruction.code) <= settled[function.library]:
                    yield function, instruction, _way_to(function, *origin[function])
            for callee in body.calls(leading):
                if callee not in seen:
                    seen.add(callee)
                    origin.setdefault(callee.function, origin[function])
                    pending.setdefault(callee.function, set()).add(callee.address)


def _way_to(function: Function, root: Function, why: str) -> str:
    way = f"it {why}" if root == function else f"{root.name}, which {why}, reaches it"
    return f"{way} with no check of the CPU"


class _Body:
    def __init__(self, function: Function, entries: Set[int], targets: Set[Function]) -> None:
        self._function, self._library, self._targets = function, function.library, targets
        instructions = self._library.functions.decode(function.start)
        self._branches = Branches(instructions, entries, self._library.knowledge)

    def own_instructions(self) -> Iterator[Instruction]:
        """A flag can choose between functions, but most compilers give each just one target."""
        marked = [
            block
            for block in self._branches.blocks.values()
            if any(each.code in ABOVE_BASELINE for each in block.instructions)
        ]
        mixes_targets = self._library.functions.binary.mixes_targets
        for block in self._branches.unguarded(marked, passed_flags=mixes_targets):
            yield from (each for each in block.instructions if each.code in ABOVE_BASELINE)

    def calls(self, wanted: Set[Function]) -> Iterator[Entry]:
        """Code that uses Python's API tests flags all the time, and they are Python's."""
        callees = {
            block: found
            for block in self._branches.blocks.values()
            if (found := [e for e in self._callees(block) if e and e.function in wanted])
        }
        passed_flags = not self._function.uses_python
        for block in self._branches.unguarded(list(callees), passed_flags=passed_flags):
            yield from callees[block]

    def _callees(self, block: Block) -> Iterator[Entry | None]:
        library = self._library
        if not block.instructions:
            yield library.locate(library.functions.resolve(block.address))
        pointed_to: list[Instruction] = []
        for instruction in block.instructions:
            if instruction.flow_control in _CALLS:
                target = library.target_of(instruction)
                yield library.locate(target)
                if isinstance(target, str) and target.startswith(_RUNNERS):
                    yield from (library.locate(library.target_of(each)) for each in pointed_to)
            elif instruction.is_ip_rel_memory_operand:
                pointed_to.append(instruction)
                # pybind11 and its like register each method by its address. A function that is
                # itself above the baseline may be one of several candidates.
                entry = library.locate(library.target_of(instruction))
                if entry and entry.function not in self._targets and entry.function.uses_python:
                    yield entry


def _roots(library: Library, targets: Set[Function]) -> Iterator[tuple[Entry, str]]:
    """The functions that something outside the wheel calls, each with the reason."""
    binary = library.functions.binary
    starts = [(address, "runs on loading") for address in binary.initialisers]
    starts += [(address, "starts the program") for address in _program_starts(library)]
    starts += [(address, "runs on import") for address in library.module_initialisers]
    if library.module_initialisers:
        starts += [(address, "is called from Python") for address in _methods(library, targets)]
    elif not library.linked_by:
        starts += [(address, "is exported") for address in _exports_for_ctypes(library)]
    for address, why in reversed(starts):
        if entry := library.locate(address):
            yield entry, why


def _program_starts(library: Library) -> list[int]:
    """The entry point, and the `main` whose address it hands to the C library."""
    entry = library.locate(library.functions.binary.entry_point)
    if entry is None:
        return []
    instructions = library.functions.decode(entry.function.start)
    pointed_to = [library.target_of(each) for each in instructions if each.is_ip_rel_memory_operand]
    pointed_to += [each.immediate(1) for each in instructions if each.op1_kind in IMMEDIATES]
    return [entry.address, *(target for target in pointed_to if isinstance(target, int))]


def _methods(library: Library, targets: Set[Function]) -> list[int]:
    """Functions that use Python's API, and to which a table, such as of methods, points."""
    if _may_choose_between_modules(library):
        return []
    pointers = library.functions.binary.pointers
    tabled = [Function(library, start) for start in library.functions.starts if start in pointers]
    methods = [each for each in tabled if each.uses_python]
    # One that code refers to as well may be what that code chooses for this CPU.
    referenced = set() if targets.isdisjoint(methods) else _referenced(library)
    return [each.start for each in methods if each not in targets or each.start not in referenced]


def _may_choose_between_modules(library: Library) -> bool:
    """Whether an import asks the CPU and makes several modules, as for one per kind of CPU."""
    entries = filter(None, map(library.locate, library.module_initialisers))
    if not any(entry.function.asks(QUERY_DEPTH) for entry in entries):
        return False
    functions = library.functions
    users = (at for at in functions.starts if _MODULE_MAKERS.intersection(functions.references(at)))
    return sum(not functions.is_stub(start) for start in users) > 1


def _exports_for_ctypes(library: Library) -> list[int]:
    """C functions that the library itself never uses. One that it uses may be a chosen kernel."""
    binary = library.functions.binary
    plain = {at for name, at in binary.exports.items() if not name.startswith(_MANGLED)}
    plain -= binary.pointers
    return sorted(plain - _referenced(library)) if plain else []


def _referenced(library: Library) -> set[int | str]:
    functions = library.functions
    return {target for start in functions.starts for target in functions.references(start)}


def _leading_to(
    targets: Set[Function], roots: Iterable[Function], libraries: Set[Library]
) -> set[Function]:
    """The functions on some way from a root to a target. Only their branches need reading."""
    callers: dict[Function, list[Function]] = defaultdict(list, {root: [] for root in roots})
    pending = list(callers)
    while pending:
        function = pending.pop()
        for neighbour in function.neighbours():
            if neighbour.library in libraries:
                if neighbour not in callers:
                    pending.append(neighbour)
                callers[neighbour].append(function)
    leading = set(targets & callers.keys())
    pending = list(leading)
    while pending:
        new = set(callers[pending.pop()]) - leading
        leading |= new
        pending += new
    return leading
