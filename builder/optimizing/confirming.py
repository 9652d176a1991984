"""Builds every tier of a winner and times it afresh: the best of many trials is flattered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.bench.measure import results_of
from builder.bench.releases import Contenders, releases_among
from builder.bench.speedups import is_precise
from builder.dist import LocalFile, collect
from builder.multi.combine import combine
from builder.optimizing.building import Builder
from builder.optimizing.findings import Fate, Findings, Prospect
from builder.optimizing.timing import Timer, require_same_answers
from builder.saved_results import save
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.objections import Entrant, Objection, held_back
from tierwheel.results import STOCK, Comparison, Results, SpeedVerdict
from tierwheel.tiers import Tier

# The reported figure gets more rounds until its interval's ends are this near to each other.
FINAL_ROUNDS, _WIDEST_INTERVAL = (15, 25, 40, 60), 1.15


@dataclass(frozen=True)
class TimedTiers:
    release: Contenders
    results: Results
    # By hash, the wheels that must stay off the index.
    held: Mapping[str, Objection]
    # Of the best of the others that this CPU runs, against what is installed.
    best: Path | None
    gain: Comparison | None


def time_tiers(
    files: Sequence[LocalFile], stock: LocalFile | None, timer: Timer, seconds: float
) -> TimedTiers:
    """`files` are the tiers of one release. Raises for one that changes the answer."""
    [release] = releases_among(files, timer.python.tags)
    wheels = {tier.name: file for tier, file in release.tiers.items() if host_tier().runs(tier)}
    for file in wheels.values():
        timer.check([file.path])
    builds = {STOCK: (), **{name: [file.path] for name, file in wheels.items()}}
    rounds = timer.race(builds, seconds, list(wheels))
    # Results name each wheel by its hash, and a package that pip compiled has no wheel to name.
    named = {STOCK: stock, **wheels} if stock else wheels
    results = results_of(release, named, rounds, timer.workload.command, timer.python)
    held = held_back([Entrant(f.name, f.sha256) for f in release.tiers.values()], [results])
    if not (fit := [name for name, file in wheels.items() if file.sha256 not in held]):
        return TimedTiers(release, results, held, None, None)
    return TimedTiers(release, results, held, wheels[fit[-1]].path, rounds.compare(fit[-1], STOCK))


def confirm_package(
    prospect: Prospect, tiers: Sequence[Tier], builder: Builder, timer: Timer, seconds: float
) -> None:
    """Settles it. One that is kept gets its files: the tiers, their results and a multi wheel."""
    best, files = prospect.best, prospect.earlier
    assert best
    if not best.is_earlier:
        # The earlier wheels may be published, and an index binds a name to its bytes.
        rebuild = max((file.name.claim.rebuild + 1 for file in files), default=0)
        built = builder.build(prospect.package, best.tuning, tiers, rebuild)
        files = collect(each.path for each in built)
    timed = time_tiers(files, prospect.stock, timer, seconds)
    release, held, prospect.gain = timed.release, timed.held, timed.gain
    if not prospect.gain or prospect.gain.verdict is not SpeedVerdict.FASTER:
        prospect.settle(Fate.NO_GAIN, "its gain did not show again in fresh rounds")
        return
    if (own := prospect.package.own) and not best.is_earlier:
        prospect.files.append(builder.sdist_of(own, prospect.package.subdirectory))
    prospect.settle(Fate.KEPT, f"{prospect.gain.speedup:.2f}x alone, as {best.label}")
    prospect.delivered = timed.best
    if best.is_earlier:  # Its files stay just as they are.
        prospect.delivered = release.multi.path if release.multi else prospect.delivered
        return
    for tier, file in release.tiers.items():
        if file.sha256 in held:
            prospect.remarks.append(f"Its {tier} wheel is left out: {held[file.sha256].reason}")
        else:
            prospect.files.append(file.path)
    folder = files[0].path.parent
    prospect.files.append(save(timed.results, folder))
    try:
        [combined] = combine([folder])
        multi, why_none = combined.path, combined.why_none
    except TierwheelError as error:
        multi, why_none = None, str(error)
    if multi:
        prospect.files.append(multi)
        prospect.delivered = multi
    else:
        prospect.remarks.append(f"It has no multi wheel, so only a tier's URL gives it: {why_none}")


def confirm_all(findings: Findings, timer: Timer, seconds: float) -> None:
    """The one figure that is reported. If it shows no gain, nothing is kept."""
    wheels = [each.delivered for each in findings.having(Fate.KEPT) if each.delivered]
    timer.check(wheels)
    rounds = timer.rounds({STOCK: (), "all the kept wheels": wheels})
    rounds.run_until(_is_narrow, FINAL_ROUNDS, seconds)
    require_same_answers(rounds)
    [speedup] = rounds.comparisons(rounds.names[-1])
    if speedup.verdict is SpeedVerdict.FASTER:
        findings.speedup, findings.rounds = speedup, rounds.count
    else:
        for prospect in findings.having(Fate.KEPT):
            prospect.settle(Fate.NO_GAIN, "its gain did not show in the last, fresh rounds")


def _is_narrow(found: Comparison) -> bool:
    return is_precise(found) and found.high / found.low <= _WIDEST_INTERVAL
