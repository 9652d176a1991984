"""Which wheels the results keep off the index, and what they say of those on it. Pure rules."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from tierwheel.results import STOCK, Build, Results, SpeedVerdict
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.name import MULTI


@dataclass(frozen=True)
class Objection:
    reason: str
    is_wrong: bool
    # Set where neither fixing the build nor --include-slower is the way out.
    way_out: str | None = None


def current(measurements: Iterable[Results]) -> list[Results]:
    """Only a later run of the same experiment takes back what an earlier one found."""
    by_date = sorted(measurements, key=lambda results: results.date)
    return list({results.experiment: results for results in by_date}.values())


def leave_out(
    candidates: Mapping[str, Tier],
    offered: Set[str],
    measurements: Sequence[Results],
    *,
    include_slower: bool,
) -> dict[str, Objection]:
    """Candidates and result go by hash. `offered` are the hashes that the index offers already."""
    going_up, left_out = set(offered), {}
    # Lowest first, because a tier need only beat those below it that do go up.
    for sha256, tier in sorted(candidates.items(), key=lambda pair: pair[1].height):
        found = objection_to(sha256, going_up, measurements)
        if found and tier != BASELINE and (found.is_wrong or not include_slower):
            left_out[sha256] = found
        else:
            going_up.add(sha256)
    return left_out


def objection_to(
    sha256: str, offered: Set[str], measurements: Sequence[Results]
) -> Objection | None:
    """One CPU's word is enough, since a tier goes to every host that can run it."""
    found = (
        objection
        for results in measurements
        for build in results.tiers
        if build.sha256 == sha256
        for objection in _objections(build, results, offered)
    )
    return max(found, key=lambda objection: objection.is_wrong, default=None)


def _objections(build: Build, results: Results, offered: Set[str]) -> Iterator[Objection]:
    if build.differs:
        yield Objection(f"its results differ on {results.cpu}: {build.differs}", is_wrong=True)
    rivals = {STOCK, *(rival.name for rival in results.tiers if rival.sha256 in offered)}
    if build.name == MULTI:  # Hosts that take it would otherwise get baseline.
        rivals &= {STOCK, BASELINE.name}
    for each in build.comparisons:
        if each.verdict is SpeedVerdict.SLOWER and each.against in rivals:
            figures = f"{each.speedup:.2f}x, from {each.low:.2f} to {each.high:.2f}"
            reason = f"it is slower than {each.against} on {results.cpu} ({figures})"
            yield Objection(reason, is_wrong=False)
