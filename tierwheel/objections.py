"""Which wheels the results keep off the index, and what they say of those on it. Pure rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

import msgspec

from tierwheel.index.published import PublishedProject
from tierwheel.results import STOCK, Build, Results, SpeedVerdict
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import MULTI, FileName


@dataclass(frozen=True)
class Entrant:
    """A file that is about to be published, or combined."""

    name: FileName
    sha256: str
    # Of a multi wheel: the hashes of the wheels that it holds, by name.
    parts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Objection:
    reason: str
    # Its answers may be wrong, and no flag overrules that. Otherwise it is only slower.
    is_wrong: bool
    way_out: str


def results_in(project: PublishedProject) -> list[Results]:
    """The index adds who sent them, and when."""
    own = ({k: v for k, v in r.items() if k in Results.__struct_fields__} for r in project.results)
    return [msgspec.convert(fields, Results) for fields in own]


def current(measurements: Iterable[Results]) -> list[Results]:
    """Only a later run of the same experiment takes back what an earlier one found."""
    by_date = sorted(measurements, key=lambda results: results.date)
    return list({results.experiment: results for results in by_date}.values())


def held_back(
    entrants: Sequence[Entrant],
    measurements: Sequence[Results],
    offered: Mapping[str, str] | None = None,
    *,
    include_slower: bool = False,
) -> dict[str, Objection]:
    """By hash. `offered` has the hashes of what the index offers already, by name."""
    offered = offered or {}
    hashes = {**offered, **{each.name.filename: each.sha256 for each in entrants}}
    parts = [Entrant(FileName.parse(n), h) for each in entrants for n, h in each.parts.items()]
    going_up, held = set(offered.values()), dict[str, Objection]()
    # Lowest first, because a tier need only beat those below it that do go up.
    for wheel in sorted([*entrants, *parts], key=_place):
        found = [
            *_as_measured(wheel.sha256, going_up, measurements),
            *_beside_a_wrong_tier(wheel, hashes, measurements),
            *_for_its_parts(wheel, hashes, held),
        ]
        if (worst := _worst(found)) and (worst.is_wrong or not include_slower):
            held[wheel.sha256] = worst
        else:
            going_up.add(wheel.sha256)
    return {each.sha256: held[each.sha256] for each in entrants if each.sha256 in held}


def objection_to(
    sha256: str, offered: Set[str], measurements: Sequence[Results]
) -> Objection | None:
    """What was measured of this very wheel. `offered` are the hashes of its rivals."""
    return _worst(_as_measured(sha256, offered, measurements))


def _place(wheel: Entrant) -> tuple[bool, int]:
    return wheel.name.claim.is_multi, (wheel.name.claim.tier or BASELINE).height


def _worst(objections: Iterable[Objection]) -> Objection | None:
    return max(objections, key=lambda objection: objection.is_wrong, default=None)


def _as_measured(
    sha256: str, offered: Set[str], measurements: Sequence[Results]
) -> Iterator[Objection]:
    """One CPU's word is enough, since a tier goes to every host that can run it."""
    for results, build in _builds(measurements):
        if build.sha256 != sha256:
            continue
        if build.differs:
            reason = f"its results differ on {results.cpu}: {build.differs}"
            yield Objection(reason, True, "Fix the build")
        rivals = {STOCK, *(rival.name for rival in results.tiers if rival.sha256 in offered)}
        if build.name == MULTI:  # Hosts that take it would otherwise get baseline.
            rivals &= {STOCK, BASELINE.name}
        for each in build.comparisons:
            if each.verdict is SpeedVerdict.SLOWER and each.against in rivals:
                figures = f"{each.speedup:.2f}x, from {each.low:.2f} to {each.high:.2f}"
                reason = f"it is slower than {each.against} on {results.cpu} ({figures})"
                yield Objection(reason, False, "--include-slower sends it anyway")


def _beside_a_wrong_tier(
    wheel: Entrant, hashes: Mapping[str, str], measurements: Sequence[Results]
) -> Iterator[Objection]:
    """The tiers of a build share their source, so one that never ran may share the fault."""
    claim = wheel.name.claim
    if not claim.tier or claim.is_multi:
        return
    for results, wrong in _builds(measurements):
        if not wrong.differs or not _is_of_one_build(wheel, wrong, results, hashes):
            continue
        # Another command might not reach the fault. Its tier speaks for another Python's wheel.
        is_cleared = any(
            build.sha256 == wheel.sha256 or (other is results and build.name == claim.tier.name)
            for other, build in _builds(measurements)
            if other.command == results.command and build.timings and not build.differs
        )
        if not is_cleared:
            yield Objection(
                f"it was not timed, and the results of {wrong.name} of the same build differ",
                True,
                "Fix the build, or run the same `tierwheel bench` on a host that can run it",
            )


def _is_of_one_build(
    wheel: Entrant, other: Build, results: Results, hashes: Mapping[str, str]
) -> bool:
    """Measured together, or else of one release and rebuild, with neither built again since."""
    if any(build.sha256 == wheel.sha256 for build in results.tiers):
        return True
    ours, theirs = wheel.name, FileName.parse(other.filename)
    return (
        (ours.project, ours.version) == (theirs.project, theirs.version)
        and ours.claim.rebuild == theirs.claim.rebuild
        and hashes.get(other.filename, other.sha256) == other.sha256
    )


def _for_its_parts(
    wheel: Entrant, hashes: Mapping[str, str], held: Mapping[str, Objection]
) -> Iterator[Objection]:
    """A multi wheel must not bring in code that stays out, or that was since built again."""
    again = "Run `tierwheel combine` again"
    for name, sha256 in wheel.parts.items():
        if hashes.get(name, sha256) != sha256:
            yield Objection(f"it was combined from other bytes than {name}", True, again)
        elif found := held.get(sha256):
            # No multi wheel can do without baseline.
            way_out = found.way_out if FileName.parse(name).claim.tier == BASELINE else again
            yield Objection(f"it holds {name}, and {found.reason}", found.is_wrong, way_out)


def _builds(measurements: Sequence[Results]) -> Iterator[tuple[Results, Build]]:
    return ((results, build) for results in measurements for build in results.tiers)
