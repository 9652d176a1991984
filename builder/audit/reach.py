"""Follows calls from where a wheel's code starts, to instructions that a CPU would crash on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import NamedTuple

from iced_x86 import FlowControl, Instruction

from builder.audit.closure import closure
from builder.audit.code.branches import INDIRECT, Block, Branches
from builder.audit.code.checks import Decisions
from builder.audit.code.features import ABOVE_BASELINE, features_of
from builder.audit.cpus import KNOWN_FEATURES, UNCHECKED, UNKNOWN_CPU, SoldCpu, first_without
from builder.audit.linking import Entry, Function, Library, with_all_that_link_to
from builder.audit.roots import roots_of

_CALLS = (FlowControl.CALL, *INDIRECT)
# These run the function that they are given.
_RUNNERS = ("GOMP_parallel", "__kmpc_fork", "pthread_create", "qsort")


class Use(NamedTuple):
    function: Function
    instruction: Instruction
    feature: str
    why: str


class Reach:
    """Looks in the libraries of `settled`, for features that are not yet there."""

    def __init__(self, libraries: list[Library], settled: Mapping[Library, Set[str]]) -> None:
        self._settled = settled
        self._targets = {
            Function(library, start)
            for library in settled
            for start, features in library.functions.features.items()
            if not features <= settled[library]
        }
        at_stake = with_all_that_link_to({function.library for function in self._targets})
        roots = [
            root for each in libraries if each in at_stake for root in roots_of(each, self._targets)
        ]
        self._leading = _leading_to(self._targets, [e.function for e, _, _ in roots], at_stake)
        self._reached: dict[Entry, frozenset[SoldCpu]] = {}
        self._origin: dict[Function, tuple[Function, str]] = {}
        # A function's entries are read together, since its cold part can jump back to hundreds.
        self._pending: dict[Function, set[int]] = {}
        # Those with a way to or through them that has a guard which is not understood.
        self._doubtful: set[Function] = set()
        # Those whose every call through a pointer is known for every real CPU.
        self._choosing: set[Function] = set()
        for entry, why, cpus in roots:
            if entry.function in self._leading:
                self._enter(entry, cpus, (entry.function, why))

    def unguarded_uses(self) -> Iterator[Use]:
        while self._pending:
            wave, self._pending = self._pending, {}
            for function, addresses in wave.items():
                entries = defaultdict(set)
                for address in addresses:
                    entries[self._reached[Entry(function, address)]].add(address)
                for cpus, group in entries.items():
                    yield from self._read(_Body(function, group, cpus, self._targets))

    def unproven(self) -> dict[Library, set[str]]:
        """After `unguarded_uses`: the features of code to which no check has been followed."""
        in_tables = {
            function
            for function in self._targets & self._origin.keys()
            if function.start in function.library.functions.binary.pointers
            and not self._is_chosen_from_its_tables(function)
        }
        doubtful = closure(
            self._doubtful | in_tables, lambda each: self._leading.intersection(_onward(each))
        )
        features: dict[Library, set[str]] = defaultdict(set)
        for function in self._targets:
            used = function.library.functions.features[function.start]
            is_proven = function in self._origin and function not in doubtful
            features[function.library] |= used - KNOWN_FEATURES if is_proven else used
        return features

    def _is_chosen_from_its_tables(self, function: Function) -> bool:
        """Whether all code that reads them has been traced to the entry that each CPU calls."""
        library = function.library
        readers = None if library.linked_by else library.tables.readers_of(function.start)
        return readers is not None and {Function(library, at) for at in readers} <= self._choosing

    def _enter(self, entry: Entry, cpus: frozenset[SoldCpu], origin: tuple[Function, str]) -> None:
        earlier = self._reached.get(entry, frozenset())
        if not cpus <= earlier:
            self._reached[entry] = earlier | cpus
            self._origin[entry.function] = origin
            self._pending.setdefault(entry.function, set()).add(entry.address)

    def _read(self, body: "_Body") -> Iterator[Use]:
        function = body.function
        origin = self._origin[function]
        if body.chooses_by_cpu():
            self._choosing.add(function)
        for block, cpus in body.own_blocks().items() if function in self._targets else ():
            if block in body.doubtful:
                self._doubtful.add(function)
            for instruction in block.instructions if cpus else ():
                unsettled = features_of(instruction.code) - self._settled[function.library]
                for feature in sorted(unsettled):
                    if fault := _fault(feature, cpus):
                        why = f"{_way_to(function, *origin)} {fault}"
                        yield Use(function, instruction, feature, why)
        for block, callee, cpus in body.calls(self._leading):
            if block in body.doubtful:
                self._doubtful.add(callee.function)
            self._enter(callee, cpus, origin)


def _way_to(function: Function, root: Function, why: str) -> str:
    return f"it {why}" if root == function else f"{root.name}, which {why}, reaches it"


def _fault(feature: str, cpus: Set[SoldCpu]) -> str | None:
    if cpus == UNCHECKED:
        return "with no check of the CPU"
    cpu = first_without(feature, cpus)
    return f"after the wrong check: {cpu.name} passes it and has no {feature}" if cpu else None


class _Body:
    """A function as some CPUs enter it. Each result comes with those that are known to reach it."""

    def __init__(
        self,
        function: Function,
        entries: Set[int],
        cpus: frozenset[SoldCpu],
        targets: Set[Function],
    ) -> None:
        self.function, self._library, self._targets = function, function.library, targets
        self._cpus = cpus
        instructions = self._library.functions.decode(function.start)
        self._branches = Branches(instructions, entries, self._library.knowledge)
        # The blocks that only a guard which is not understood keeps from some real CPU.
        self.doubtful: set[Block] = set()
        self._decisions: Decisions = {}
        if entries == {function.start} and self._library.functions.survey.with_cpuid:
            self._decisions = self._library.checks.decisions_in(function.start)

    def chooses_by_cpu(self) -> bool:
        computed = [
            self._decisions.get(each.ip, {}).keys()
            for block in (self._branches.blocks.values() if self._decisions else ())
            for each in block.instructions
            if each.flow_control in INDIRECT and self._library.target_of(each) is None
        ]
        return bool(computed) and all(self._cpus - {UNKNOWN_CPU} <= cpus for cpus in computed)

    def own_blocks(self) -> dict[Block, frozenset[SoldCpu]]:
        """A flag can choose between functions, but most compilers give each just one target."""
        marked = [
            block
            for block in self._branches.blocks.values()
            if any(each.code in ABOVE_BASELINE for each in block.instructions)
        ]
        return self._reaching(marked, self._library.functions.binary.mixes_targets)

    def calls(self, wanted: Set[Function]) -> Iterator[tuple[Block, Entry, frozenset[SoldCpu]]]:
        """Code that uses Python's API tests flags all the time, and they are Python's."""
        callees = {
            block: found
            for block in self._branches.blocks.values()
            if (found := [(e, on) for e, on in self._callees(block) if e and e.function in wanted])
        }
        for block, cpus in self._reaching(list(callees), not self.function.uses_python).items():
            yield from ((block, entry, cpus & choosing) for entry, choosing in callees[block])

    def _reaching(self, marked: list[Block], passed_flags: bool) -> dict[Block, frozenset[SoldCpu]]:
        reaching: dict[Block, frozenset[SoldCpu]] = dict.fromkeys(marked, frozenset())
        for taken, cpus in self._cpus_by_way.items():
            reached = self._branches.unguarded(marked, dict(taken), passed_flags=passed_flags)
            for block in reached:
                reaching[block] |= cpus
            if cpus != {UNKNOWN_CPU} and (guarded := set(marked).difference(reached)):
                possible = self._branches.reachable(dict(taken)) if taken else guarded
                self.doubtful |= guarded & possible
        return reaching

    @cached_property
    def _cpus_by_way(self) -> Mapping[tuple[tuple[Block, Block], ...], frozenset[SoldCpu]]:
        """The CPUs that take the same side of every check."""
        if not self._decisions:
            return {(): self._cpus}
        sides = [
            (block, successor, self._decisions[block.instructions[-1].ip])
            for block in self._branches.blocks.values()
            if block.instructions and block.instructions[-1].ip in self._decisions
            for successor in block.successors
        ]
        ways: dict[tuple[tuple[Block, Block], ...], frozenset[SoldCpu]] = defaultdict(frozenset)
        for cpu in self._cpus:
            way = tuple((block, side) for block, side, to in sides if to.get(cpu) == side.address)
            ways[way] |= {cpu}
        return ways

    def _callees(self, block: Block) -> Iterator[tuple[Entry | None, frozenset[SoldCpu]]]:
        yield from ((entry, UNCHECKED) for entry in self._fixed_callees(block))
        for instruction in block.instructions if self._decisions else ():
            if instruction.flow_control in _CALLS:
                for cpu, target in self._decisions.get(instruction.ip, {}).items():
                    yield self._library.locate(target), frozenset({cpu})

    def _fixed_callees(self, block: Block) -> Iterator[Entry | None]:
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


def _onward(function: Function) -> Iterator[Function]:
    """Its neighbours, and what a check of the CPU may choose from a table that it reads."""
    yield from function.neighbours()
    library = function.library
    if library.functions.survey.with_cpuid:
        entries = map(library.locate, library.tables.entries_read_by(function.start))
        yield from (entry.function for entry in entries if entry)


def _leading_to(
    targets: Set[Function], roots: Iterable[Function], libraries: Set[Library]
) -> set[Function]:
    """The functions on some way from a root to a target. Only their branches need reading."""
    callers: dict[Function, list[Function]] = defaultdict(list)

    def callees(function: Function) -> Iterator[Function]:
        for neighbour in _onward(function):
            if neighbour.library in libraries:
                callers[neighbour].append(function)
                yield neighbour

    return closure(targets & closure(roots, callees), callers.__getitem__)
