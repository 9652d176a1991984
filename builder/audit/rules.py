"""Decides which of the features in a wheel's code it uses with no check, or the wrong one."""

from collections.abc import Iterable, Set

from builder.audit.code.features import ABOVE_BASELINE, features_of
from builder.audit.findings import Evidence, FileAudit
from builder.audit.linking import Function, Library, with_all_that_link_to
from builder.audit.reach import Reach, Use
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

    def add(self, use: Use) -> None:
        self.settled.add(use.feature)
        place = (use.function.name, use.instruction.ip, str(use.instruction))
        self.evidence.append(Evidence(self.library.name, use.feature, use.why, *place))

    def add_functions(
        self, starts: Iterable[int], why: str, only: Iterable[str] | None = None
    ) -> None:
        functions = self.library.functions
        wanted = set(self.present if only is None else only) - self.settled
        for start in starts:
            if not wanted:
                return
            if not wanted.isdisjoint(functions.features.get(start, ())):
                for instruction in functions.decode(start):
                    if instruction.code in ABOVE_BASELINE:
                        for feature in sorted(features_of(instruction.code) & wanted):
                            wanted.remove(feature)
                            self.add(Use(Function(self.library, start), instruction, feature, why))


def judge(libraries: list[Library], given: Set[str]) -> list[FileAudit]:
    """`given` are the features that every machine of the wheel's platform has."""
    needs = {library: _Needs(library, given) for library in libraries}
    for library in libraries:
        _judge_as_a_whole(needs[library])
    settled = {library: each.settled for library, each in needs.items() if library.can_know_the_cpu}
    reach = Reach(libraries, settled)
    for use in reach.unguarded_uses():
        needs[use.function.library].add(use)
    unproven = reach.unproven()
    return [
        FileAudit(
            library.name,
            (*each.evidence, *_declared(each)),
            each.present,
            _unknown_instruction(library),
            proven=each.present - each.settled - unproven[library],
            loaded_through=_loaded_through(library),
        )
        for library, each in needs.items()
    ]


def _judge_as_a_whole(needs: _Needs) -> None:
    functions = needs.library.functions
    go_tier = functions.binary.go_tier
    needs.add_functions(functions.features, _built_by_go(go_tier), go_tier.features)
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


def _loaded_through(library: Library) -> frozenset[str]:
    users = with_all_that_link_to({library})
    return frozenset(user.name for user in users if user.module_initialisers or not user.linked_by)


def _unknown_instruction(library: Library) -> str | None:
    unknown = library.functions.survey.unknown
    if not unknown or library.can_know_the_cpu or library.functions.binary.has_tables_in_code:
        return None
    return f"has an instruction that the decoder does not know, at {unknown[0]:#x}"


def _declared(needs: _Needs) -> list[Evidence]:
    binary = needs.library.functions.binary
    noted = f"its ISA note makes the loader refuse it below {binary.declared_tier}"
    causes = {binary.declared_tier: noted, binary.go_tier: _built_by_go(binary.go_tier)}
    return [
        Evidence(needs.library.name, tier.added_features[0], why)
        for tier, why in causes.items()
        if tier != BASELINE and needs.settled.isdisjoint(tier.added_features)
    ]


def _built_by_go(tier: Tier) -> str:
    return f"it was built with GOAMD64=v{tier.psabi_level}, and Go refuses to start below {tier}"
