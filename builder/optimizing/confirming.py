"""Builds every tier of a winner and times it afresh: the best of many trials is flattered."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from builder.bench.measure import results_of
from builder.bench.releases import releases_among
from builder.bench.speedups import MIN_ROUNDS, is_precise
from builder.dist import collect
from builder.multi.combine import combine
from builder.optimizing.budget import Budget
from builder.optimizing.building import Builder, Unfit
from builder.optimizing.findings import Finding, Outcome, Report
from builder.optimizing.tuning import INSTALLED
from builder.optimizing.workload import Workload
from builder.saved_results import save
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.results import STOCK, SpeedVerdict
from tierwheel.tiers import Tier

# The reported figure gets more rounds until its interval's ends are this near to each other.
FINAL_ROUNDS, _WIDEST_INTERVAL = (15, 25, 40, 60), 1.15


def confirm_package(
    finding: Finding,
    tiers: Sequence[Tier],
    builder: Builder,
    workload: Workload,
    seconds: float,
    folder: Path,
) -> Path | None:
    """Fills `folder` with its tiers, results and multi wheel. Returns what this host would get."""
    assert finding.best
    folder.mkdir()
    for wheel, _ in builder.build(finding.package, finding.best.tuning, tiers):
        shutil.copy(wheel, folder)
    [release] = releases_among(collect([folder]), workload.python.tags)
    wheels = {tier.name: file for tier, file in release.tiers.items() if host_tier().runs(tier)}
    for name, file in wheels.items():
        if fault := workload.fault_of([file.path]):
            raise Unfit(f"built for {name}, {fault}")
    rounds = workload.race({STOCK: (), **{name: [f.path] for name, f in wheels.items()}}, seconds)
    if rounds.differences:
        raise Unfit(f"the result changed on some runs: {min(rounds.differences.values())}")
    own, *higher = wheels
    for name in higher:  # This host gets the highest tier that is not left out for being slower.
        own = own if rounds.compare(name, own).verdict is SpeedVerdict.SLOWER else name
    finding.gain = rounds.compare(own, STOCK)
    if finding.gain.verdict is not SpeedVerdict.FASTER:
        finding.settle(Outcome.NO_GAIN, "its gain did not show again in fresh rounds")
        return None
    # Results name each wheel by its hash, and a package that pip compiled has no wheel to name.
    named = {STOCK: finding.stock, **wheels} if finding.stock else wheels
    save(results_of(release, named, rounds, workload.command, workload.python), folder)
    finding.settle(Outcome.KEPT, f"{finding.gain.speedup:.2f}x alone, as {finding.best.label}")
    try:
        [combined] = combine([folder])
        multi, why_none = combined.path, combined.why_none
    except TierwheelError as error:
        multi, why_none = None, str(error)
    if not multi:
        finding.reason += f". It has no multi wheel: {why_none}"
    return multi or wheels[own].path


def confirm_all(report: Report, wheels: Sequence[Path], workload: Workload, budget: Budget) -> None:
    """The one figure that is reported. If it shows no gain, nothing is kept."""
    if fault := workload.fault_of(wheels):
        raise Unfit(f"with the other kept packages, {fault}")
    rounds = workload.rounds({INSTALLED: (), "optimized": wheels})
    affordable = max(workload.rounds_within(budget.left, 2), MIN_ROUNDS)
    for count in FINAL_ROUNDS:
        rounds.run(min(count, affordable))
        speedup = rounds.compare("optimized", INSTALLED)
        if is_precise(speedup) and speedup.high / speedup.low <= _WIDEST_INTERVAL:
            break
    if rounds.differences:
        raise Unfit(f"the result changed on some runs: {min(rounds.differences.values())}")
    if speedup.verdict is SpeedVerdict.FASTER:
        report.speedup, report.rounds = speedup, rounds.count
    else:
        for finding in report.having(Outcome.KEPT):
            finding.settle(Outcome.NO_GAIN, "its gain did not show in the last, fresh rounds")
