"""Builds every tier of a winner and times it afresh: the best of many trials is flattered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.bench.measure import results_of
from builder.bench.releases import Contenders, releases_among
from builder.bench.rounds import Rounds
from builder.dist import LocalFile, collect
from builder.multi.combine import combine
from builder.optimizing.budget import OutOfTime
from builder.optimizing.building import BUILT_TIERS
from builder.optimizing.findings import Fate, Findings, Prospect
from builder.optimizing.timing import Timer, is_decided
from builder.optimizing.tuning import Tuner
from builder.saved_results import save
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.objections import Entrant, Objection, held_back
from tierwheel.results import STOCK, Comparison, Results, SpeedVerdict


@dataclass(frozen=True)
class TimedTiers:
    release: Contenders
    results: Results
    # By hash, the wheels that must stay off the index.
    held: Mapping[str, Objection]
    # Of the best of the others that this CPU runs, against what is installed.
    best: Path | None
    gain: Comparison | None
    rounds: Rounds


def time_tiers(
    files: Sequence[LocalFile], stock: LocalFile | None, timer: Timer, seconds: float
) -> TimedTiers:
    """`files` are the tiers of one release. Raises for one that changes the answer."""
    [release] = releases_among(files, timer.python.tags)
    wheels = {tier.name: file for tier, file in release.tiers.items() if host_tier().runs(tier)}
    rounds = _race_tiers(wheels, timer, seconds)
    wheels = {name: file for name, file in wheels.items() if name in rounds.names}
    # Results name each wheel by its hash, and a package that pip compiled has no wheel to name.
    named = {STOCK: stock, **wheels} if stock else wheels
    results = results_of(release, named, rounds, timer.workload.command, timer.python)
    held = held_back([Entrant(f.name, f.sha256) for f in release.tiers.values()], [results])
    if not (fit := [name for name, file in wheels.items() if file.sha256 not in held]):
        return TimedTiers(release, results, held, None, None, rounds)
    gain = rounds.compare(fit[-1], STOCK)
    return TimedTiers(release, results, held, wheels[fit[-1]].path, gain, rounds)


def confirm_package(prospect: Prospect, tuner: Tuner, reserve: float) -> None:
    """Settles it. One that is kept gets its files: the tiers, their results and a multi wheel."""
    best, files, builder = prospect.best, prospect.earlier, tuner.builder
    assert best
    tuner.budget.announce(f"{prospect.package.name}: building every tier, and timing them afresh")
    if not best.is_earlier:
        # The earlier wheels may be published, and an index binds a name to its bytes.
        rebuild = max((file.name.claim.rebuild + 1 for file in files), default=0)
        built = builder.build(prospect.package, best.tuning, BUILT_TIERS, rebuild)
        files = collect(each.path for each in built)
    timed = time_tiers(files, prospect.stock, tuner.timer, tuner.budget.left - reserve)
    release, held = timed.release, timed.held
    prospect.gain, prospect.rounds = timed.gain, timed.rounds
    if not prospect.gain or not _is_gain(prospect.gain, timed.rounds):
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


def _race_tiers(wheels: Mapping[str, LocalFile], timer: Timer, seconds: float) -> Rounds:
    """By tier, from the lowest. Of a long job's, there may be time to race the highest alone."""
    builds = {name: [file.path] for name, file in wheels.items()}
    if timer.is_long and timer.cost(len(builds) + 1) + timer.cost(2) > seconds:
        *lower, highest = builds
        for name in lower:
            timer.check(builds[name])
        return timer.race_for_a_figure(
            builds[highest], highest, seconds - len(lower) * timer.seconds
        )
    for build in () if timer.is_long else builds.values():
        timer.check(build)  # It also warms up.
    return timer.race({STOCK: (), **builds}, seconds, list(builds))


def confirm_all(findings: Findings, seconds: float) -> None:
    """The one figure that is reported. If it shows no gain, nothing is kept."""
    kept, timer = findings.having(Fate.KEPT), findings.timer
    wheels, rounds = [each.delivered for each in kept if each.delivered], kept[0].rounds
    timer.check(wheels)
    # A long job's rounds are too dear to repeat, where they timed the very same.
    if not (rounds and timer.is_long) or kept[1:] or rounds.names[2:]:
        rounds = timer.race_for_a_figure(wheels, "all the kept wheels", seconds - timer.seconds)
    if _is_gain(rounds.compare(rounds.names[-1], STOCK), rounds):
        findings.rounds = rounds
        return
    for prospect in kept:
        prospect.settle(Fate.NO_GAIN, "its gain did not show in the last, fresh rounds")


def _is_gain(found: Comparison, rounds: Rounds) -> bool:
    if not is_decided(found):
        raise OutOfTime(
            f"{rounds.count} rounds were too few for timings so noisy. "
            "Use a quieter machine, or raise --budget"
        )
    return found.verdict is SpeedVerdict.FASTER
