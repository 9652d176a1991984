"""What an audit finds in a wheel, and the verdict that follows against a tier."""

from collections.abc import Iterable
from dataclasses import dataclass

from tierwheel.tiers import BASELINE, X86_64, Tier, in_order, tiers_for
from tierwheel.wheels.marker import AuditRecord, Verdict, Waiver

# The audit decodes the code of this architecture alone.
LADDER = tiers_for(X86_64)


def lowest_tier_with(features: Iterable[str]) -> Tier | None:
    """None if a feature is beyond every tier."""
    wanted = set(features)
    return next((tier for tier in LADDER if wanted <= set(tier.features)), None)


@dataclass(frozen=True)
class Evidence:
    """One place where a feature is used. `why` says how it is known to run on any CPU."""

    file: str
    feature: str
    why: str
    # None where the file's header is the evidence.
    function: str | None = None
    address: int | None = None
    instruction: str | None = None


@dataclass(frozen=True)
class FileAudit:
    file: str
    # One for each feature that the file uses with no check of the CPU, or the wrong one.
    evidence: tuple[Evidence, ...] = ()
    # The features of all its code, whether checked or not.
    present: frozenset[str] = frozenset()
    # Why the file could not be judged.
    problem: str | None = None
    # The features that the audit has followed a right check to, wherever they are used.
    proven: frozenset[str] = frozenset()
    # The binaries that Python or a user loads, and that are or link this one.
    loaded_through: frozenset[str] = frozenset()
    # The loader takes it from its glibc-hwcaps folder on a CPU of this tier alone.
    folder_tier: Tier = BASELINE

    @property
    def needs(self) -> Tier | None:
        return None if self.problem else lowest_tier_with(each.feature for each in self.evidence)

    def dispatched(self, tier: Tier) -> list[str]:
        return sorted(self.present - self._usable(tier) - {each.feature for each in self.evidence})

    def unproven(self, tier: Tier) -> list[str]:
        """Those that count as dispatched only for lack of evidence against it."""
        return [feature for feature in self.dispatched(tier) if feature not in self.proven]

    def above(self, tier: Tier) -> list[Evidence]:
        """Highest first."""
        found = [each for each in self.evidence if each.feature not in self._usable(tier)]
        return sorted(found, key=lambda each: (-_height(each.feature), each.feature))

    def verdict(self, tier: Tier) -> Verdict:
        if self.above(tier):
            return Verdict.VIOLATES
        if self.problem:
            return Verdict.NOT_AUDITED
        return Verdict.CLEAN if self.present <= self._usable(tier) else Verdict.DISPATCHES

    def _usable(self, tier: Tier) -> set[str]:
        return {*tier.features, *self.folder_tier.features}


@dataclass(frozen=True)
class WheelAudit:
    """The verdict and the needs leave out the files that a waiver names."""

    filename: str
    tier: Tier
    files: tuple[FileAudit, ...]
    waivers: tuple[Waiver, ...] = ()

    @property
    def judged(self) -> list[FileAudit]:
        waived = {waiver.file for waiver in self.waivers}
        return [file for file in self.files if file.file not in waived]

    @property
    def verdict(self) -> Verdict:
        found = {file.verdict(self.tier) for file in self.judged}
        worst_first = (Verdict.VIOLATES, Verdict.NOT_AUDITED, Verdict.DISPATCHES)
        return next((verdict for verdict in worst_first if verdict in found), Verdict.CLEAN)

    @property
    def needs(self) -> Tier | None:
        """None if that is not known, or if no tier is enough."""
        if any(file.problem for file in self.judged):
            return None
        return lowest_tier_with(e.feature for file in self.judged for e in file.above(BASELINE))

    @property
    def is_beyond_every_tier(self) -> bool:
        return not lowest_tier_with(each.feature for file in self.judged for each in file.evidence)

    @property
    def violations(self) -> list[Evidence]:
        found = [each for file in self.judged for each in file.above(self.tier)]
        return sorted(found, key=lambda each: -_height(each.feature))

    @property
    def unproven(self) -> list[str]:
        return sorted({feature for file in self.judged for feature in file.unproven(self.tier)})

    @property
    def notes(self) -> list[str]:
        notes = [f"{file.file} {file.problem}" for file in self.judged if file.problem]
        if folders := in_order({file.folder_tier for file in self.files} - {BASELINE}):
            listed = ", ".join(map(str, folders))
            notes.append(f"each glibc-hwcaps folder is judged against its own tier: {listed}")
        if self._flags_changed_nothing():
            notes.append(
                f"the flags of {self.tier} changed nothing: no code depends on what that tier "
                "adds, so a lower tier would serve as well"
            )
        return notes

    def record(self) -> AuditRecord:
        return AuditRecord(self.verdict, self.needs.name if self.needs else None, self.waivers)

    def _flags_changed_nothing(self) -> bool:
        used = {each.feature for file in self.files for each in file.evidence if each.instruction}
        is_judged = self.verdict != Verdict.VIOLATES and not any(f.problem for f in self.files)
        return is_judged and self.tier != BASELINE and used.isdisjoint(self.tier.added_features)


def _height(feature: str) -> int:
    tier = lowest_tier_with([feature])
    return tier.height if tier else len(LADDER) + 1
