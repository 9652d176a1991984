"""Decides which of the features in a wheel's code it uses with no check of the CPU."""

from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache

from iced_x86 import Instruction

from builder.audit.code.features import ABOVE_BASELINE, features_of
from builder.audit.findings import LADDER, Evidence, FileAudit, lowest_tier_with
from builder.audit.linking import Function, Library, link, with_all_that_link_to
from builder.audit.python_dispatch import PythonImports
from builder.audit.reach import unguarded_instructions
from tierwheel.tiers import BASELINE, Tier

# A binary was compiled for AVX throughout when this share of its plain copying is in VEX.
VEX_SHARE = 0.9
MIN_VEX_FUNCTIONS = 10


class _Needs:
    """The first evidence for each feature that one binary needs."""

    def __init__(self, library: Library, given: Set[str]) -> None:
        self.library = library
        self.settled = set(given)
        self.present = frozenset().union(*set(library.functions.features.values())) - given
        self.evidence: list[Evidence] = []

    def add(self, function: Function, instruction: Instruction, why: str) -> None:
        for feature in sorted(features_of(instruction.code) - self.settled):
            self.settled.add(feature)
            place = (function.name, instruction.ip, str(instruction))
            self.evidence.append(Evidence(self.library.name, feature, why, *place))

    def add_functions(self, starts: Iterable[int], why: str) -> None:
        functions = self.library.functions
        for start in starts:
            if self.present <= self.settled:
                return
            if not functions.features.get(start, frozenset()) <= self.settled:
                for instruction in functions.decode(start):
                    if instruction.code in ABOVE_BASELINE:
                        self.add(Function(self.library, start), instruction, why)


def judge(libraries: list[Library], given: Set[str], imports: PythonImports) -> list[FileAudit]:
    """`given` are the features that every machine of the wheel's platform has."""
    link(libraries)
    needs = {library: _Needs(library, given) for library in libraries}
    for library in libraries:
        _judge_as_a_whole(needs[library])
    settled = {library: each.settled for library, each in needs.items() if library.can_know_the_cpu}
    for function, instruction, why in unguarded_instructions(libraries, settled):
        needs[function.library].add(function, instruction, why)
    evidence = {library: (*each.evidence, *_declared(each)) for library, each in needs.items()}
    checked = cache(imports.tier_checked_for)
    return [
        FileAudit(
            library.name,
            () if _is_chosen_in_python(library, evidence[library], checked) else evidence[library],
            needs[library].present,
            _unknown_instruction(library),
        )
        for library in libraries
    ]


def _judge_as_a_whole(needs: _Needs) -> None:
    functions = needs.library.functions
    with_vex = len(functions.survey.copying_with_vex)
    if not needs.library.can_know_the_cpu:
        # A linker takes a whole object for one of its functions. In a module, the rest is dead.
        starts = functions.live() if needs.library.module_initialisers else functions.features
        needs.add_functions(starts, "the file never asks what the CPU has")
        needs.present &= needs.settled
    elif with_vex >= max(
        MIN_VEX_FUNCTIONS, VEX_SHARE * (with_vex + functions.survey.copying_with_sse)
    ):
        plainest = min(
            functions.survey.copying_with_vex, key=lambda start: len(functions.features[start])
        )
        needs.add_functions([plainest], "the whole file was compiled for AVX")


def _is_chosen_in_python(
    library: Library, evidence: Sequence[Evidence], checked: Callable[[str], Tier]
) -> bool:
    """Whether Python checks for a high enough tier before each module that loads this binary."""
    tier = lowest_tier_with(each.feature for each in evidence) or LADDER[-1]
    users = with_all_that_link_to({library})
    starts = [user for user in users if user.module_initialisers or not user.linked_by]
    return bool(evidence and starts) and all(
        user.module_initialisers and checked(user.name).runs(tier) for user in starts
    )


def _unknown_instruction(library: Library) -> str | None:
    unknown = library.functions.survey.unknown
    if not unknown or library.can_know_the_cpu or library.functions.binary.has_tables_in_code:
        return None
    return f"has an instruction that the decoder does not know, at {unknown[0]:#x}"


def _declared(needs: _Needs) -> list[Evidence]:
    tier = needs.library.functions.binary.declared_tier
    if tier == BASELINE or not needs.settled.isdisjoint(tier.added_features):
        return []
    why = f"its ISA note makes the loader refuse it below {tier}"
    return [Evidence(needs.library.name, tier.added_features[0], why)]
