"""A wheel's binaries as the loader joins them: who calls whom, and who can know the CPU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from iced_x86 import Instruction

from builder.audit.closure import closure
from builder.audit.code.branches import Knowledge
from builder.audit.code.checks import QUERY_DEPTH, Checks
from builder.audit.code.functions import Functions, Target
from builder.audit.tables import Tables

PYTHON_API = re.compile(r"_?Py[A-Z_]")
# How code learns of the CPU from the system, with no CPUID of its own.
SYSTEM_QUERIES = frozenset(
    {
        "__cpu_model",
        "__cpu_features2",
        "__x86_get_cpuid_feature_leaf",
        "sysctlbyname",
        "IsProcessorFeaturePresent",
        "GetEnabledXStateFeatures",
    }
)


@dataclass(eq=False)
class Library:
    """Any binary of the wheel: an extension module, a shared library or a program."""

    name: str
    functions: Functions
    links: list["Library"] = field(default_factory=list)
    linked_by: list["Library"] = field(default_factory=list)

    @cached_property
    def module_initialisers(self) -> list[int]:
        exports = self.functions.binary.exports.items()
        return [at for name, at in exports if name.startswith(("PyInit", "PyModExport"))]

    @cached_property
    def asks_the_cpu_itself(self) -> bool:
        binary = self.functions.binary
        return bool(
            self.functions.survey.with_cpuid or binary.resolvers or binary.imports & SYSTEM_QUERIES
        )

    @cached_property
    def can_know_the_cpu(self) -> bool:
        return self.asks_the_cpu_itself or any(map(self.is_query, self.functions.binary.imports))

    @cached_property
    def checks(self) -> Checks:
        startup = [*self.functions.binary.initialisers, *self.module_initialisers]
        return Checks(self.functions, [at for at in startup if self.functions.containing(at) == at])

    @cached_property
    def tables(self) -> Tables:
        return Tables(self.functions)

    def is_query(self, symbol: str) -> bool:
        """Whether an imported symbol reports on the CPU."""
        return symbol in SYSTEM_QUERIES or (
            "cpu" in symbol.lower()
            and any(
                link.asks_the_cpu_itself and link.functions.binary.defines(symbol)
                for link in self.links
            )
        )

    def locate(self, target: Target | None) -> "Entry | None":
        """None for what is outside the wheel."""
        if isinstance(target, str):
            for link in self.links:
                if target in link.functions.binary.exports:
                    return link.locate(link.functions.binary.exports[target])
        elif target is not None and (function := self.functions.containing(target)) is not None:
            return Entry(Function(self, function), target)
        return None

    def target_of(self, instruction: Instruction) -> Target | None:
        """The code that an instruction calls, or whose address it takes."""
        if instruction.is_ip_rel_memory_operand:
            return self.functions.resolve(instruction.ip_rel_memory_address)
        return self.functions.resolve(instruction.near_branch_target)

    @cached_property
    def knowledge(self) -> Knowledge:
        binary = self.functions.binary

        def is_variable(address: int) -> bool:
            content = binary.slots.get(address, address)
            if isinstance(content, str):
                return self.is_query(content) or any(
                    link.functions.binary.defines(content) for link in self.links
                )
            return any(content in region for region in binary.writable)

        @cache
        def may_return_features(target: Target | None) -> bool:
            if isinstance(target, str) and self.is_query(target):
                return True
            entry = self.locate(target)
            return entry is not None and (asks(target) or not entry.function.uses_python)

        @cache
        def asks(target: Target | None) -> bool:
            entry = self.locate(target)
            return target in SYSTEM_QUERIES or bool(entry and entry.function.asks(QUERY_DEPTH))

        return Knowledge(cache(is_variable), self.target_of, may_return_features, asks)


class Function(NamedTuple):
    library: Library
    start: int

    @property
    def name(self) -> str:
        return self.library.functions.name_of(self.start)

    @property
    def references(self) -> tuple[Target, ...]:
        return self.library.functions.references(self.start)

    @property
    def uses_python(self) -> bool:
        return any(isinstance(each, str) and PYTHON_API.match(each) for each in self.references)

    def neighbours(self) -> Iterator["Function"]:
        """The functions of the wheel that this one calls or points to."""
        return (entry.function for entry in map(self.library.locate, self.references) if entry)

    def asks(self, depth: int) -> bool:
        near = {self}
        for _ in range(depth - 1):
            near |= {neighbour for function in near for neighbour in function.neighbours()}
        return any(
            function.start in function.library.functions.survey.with_cpuid for function in near
        )


class Entry(NamedTuple):
    """Where control enters a function. Assembly and split functions are entered in the middle."""

    function: Function
    address: int


def with_all_that_link_to(libraries: set[Library]) -> set[Library]:
    return closure(libraries, lambda library: library.linked_by)
