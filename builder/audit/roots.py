"""Where a binary's code starts: the functions that the loader, Python or a user calls."""

from collections.abc import Iterator, Set

from builder.audit.code.branches import IMMEDIATES
from builder.audit.code.checks import QUERY_DEPTH
from builder.audit.cpus import UNCHECKED, SoldCpu
from builder.audit.linking import Entry, Function, Library

_MODULE_MAKERS = frozenset({"PyModule_Create2", "PyModule_FromDefAndSpec2"})
_MANGLED = ("_Z", "?")


def roots_of(
    library: Library, targets: Set[Function]
) -> Iterator[tuple[Entry, str, frozenset[SoldCpu]]]:
    """The functions that something outside the wheel calls, each with the reason and the CPUs."""
    binary = library.functions.binary
    starts = [(address, "runs on loading") for address in binary.initialisers]
    starts += [(address, "starts the program") for address in _program_starts(library)]
    starts += [(address, "runs on import") for address in library.module_initialisers]
    if library.module_initialisers:
        starts += [(address, "is called from Python") for address in _methods(library, targets)]
    elif not library.linked_by:
        starts += [(address, "is exported") for address in _exports_for_ctypes(library)]
    for address, why in starts:
        if entry := library.locate(address):
            yield entry, why, UNCHECKED
    chosen = library.checks.chosen_on_loading if library.functions.survey.with_cpuid else {}
    for address, cpus in chosen.items():
        yield Entry(Function(library, address), address), "is chosen on loading", frozenset(cpus)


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
