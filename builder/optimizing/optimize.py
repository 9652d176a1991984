"""Profile, choose, tune, confirm and keep."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from builder.building.cache import WheelCache
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder
from builder.optimizing.choosing import choose
from builder.optimizing.confirming import confirm_all, confirm_package
from builder.optimizing.findings import Fate, Findings, Prospect, Trial, Tuning
from builder.optimizing.origin import Skipped
from builder.optimizing.output import Output
from builder.optimizing.packages import (
    PYTHON_ITSELF,
    hot_files,
    installed_packages,
    is_unoptimized,
    rest_of,
)
from builder.optimizing.profiling import build_sampler, profile
from builder.optimizing.timing import Timer, WrongAnswer, workload_above
from builder.optimizing.tuning import Tuner
from builder.toolchain.processes import CommandFailed
from tierwheel.cpu.probes import host_tier
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import Compared
from tierwheel.tiers import highest, tiers_for

_TIERS = [tier for tier in Settings().tiers if tier in tiers_for(Target.host().architecture)]
_MUCH_PYTHON = 0.2


@dataclass(frozen=True)
class Search:
    command: str
    train: str | None
    tolerance: float
    # The most that a kept build may take the liberty of.
    ceiling: Tuning
    cache: WheelCache
    output: Output
    is_dry_run: bool


def optimize(python: Interpreter, search: Search, budget: Budget, scratch: Path) -> Findings:
    sampler, packages = build_sampler(scratch), installed_packages(python, search.output.project)
    workload = workload_above(python, search.command, budget.seconds / 6, scratch)
    budget.announce(f"profiling {workload.command}")
    timer = Timer(workload, search.train, python, search.tolerance)
    sampled = profile(lambda variables: timer.workload.time((), variables), sampler)
    prospects = [Prospect(*each) for each in hot_files(packages, sampled)]
    prospects.sort(key=lambda each: (-each.share, each.package.name))
    rest = rest_of([file for each in prospects for file in each.hot], sampled)
    findings = Findings(
        command=workload.command,
        train=search.train and timer.training.command,
        seconds=timer.seconds,
        compared=timer.answer.compared,
        tolerance=search.tolerance,
        prospects=prospects,
        rest=rest,
        import_seconds=sampled.import_seconds,
        is_python_slow=rest[PYTHON_ITSELF] >= _MUCH_PYTHON and is_unoptimized(python),
        is_dry_run=search.is_dry_run,
    )
    try:
        for prospect in prospects:
            with _settling(prospect), budget.leaving(0):
                choose(prospect, sampled, search.cache.root, scratch)
        if not search.is_dry_run:
            builder = Builder(timer, [package.pin for package in packages], search.cache, scratch)
            _search(findings, search, timer, builder, budget)
    except KeyboardInterrupt:
        for prospect in (*findings.having(Fate.CANDIDATE), *findings.having(Fate.KEPT)):
            prospect.give_up(OutOfTime("it was interrupted. Run it again to go on from there"))
        search.output.write(findings, packages, python.version)
        raise
    search.output.write(findings, packages, python.version)
    return findings


def _search(
    findings: Findings, search: Search, timer: Timer, builder: Builder, budget: Budget
) -> None:
    for prospect in findings.having(Fate.CANDIDATE):
        prospect.earlier = search.output.wheels_of(prospect.package, timer.python)
    # With no answer to compare, nothing shows that a liberty does no harm.
    ceiling = Tuning() if findings.compared is Compared.NOTHING else search.ceiling
    own_tier = highest(filter(host_tier().runs, _TIERS))
    tuner = Tuner(timer, builder, budget, own_tier, ceiling, search.output.notes)
    _tune(findings, tuner, search.output)
    _confirm(findings, tuner)


def _tune(findings: Findings, tuner: Tuner, output: Output) -> None:
    budget, winners = tuner.budget, output.winners
    # Earlier winners first, and then by what a second of building may win.
    candidates = sorted(
        findings.having(Fate.CANDIDATE),
        key=lambda p: (p.package.name not in winners, (p.build_seconds + 10) / p.open_share),
    )
    for prospect in candidates:
        kept_back = _reserve(candidates, tuner.timer)
        # A winner is built for each tier. One too slow for that must not starve the others.
        for_others = 0 if prospect is candidates[-1] else budget.left * (1 - 1 / len(_TIERS))
        with _settling(prospect):
            _require_time_to_build(prospect, budget.left - kept_back)
            with budget.leaving(max(kept_back, for_others)):
                if earlier := winners.get(prospect.package.name):
                    tuner.try_earlier(prospect, earlier)
                plain = tuner.try_tier(prospect)
            with budget.leaving(kept_back):
                tuner.try_liberties(prospect, plain, kept_back)
    for prospect in (each for each in candidates if each.fate is Fate.CANDIDATE):
        try:
            with budget.leaving(kept_back := _reserve(candidates, tuner.timer)):
                tuner.try_more(prospect, kept_back)
        except (OutOfTime, CommandFailed) as obstacle:
            prospect.obstacle = obstacle
        if prospect.is_ahead:
            continue  # What was found still holds, whatever came in the way of more.
        if prospect.obstacle:
            prospect.give_up(prospect.obstacle)
        elif prospect.forgone:
            prospect.settle(Fate.NO_GAIN, "only a build that needs another flag was clearly faster")
        else:
            prospect.settle(Fate.NO_GAIN, "no build was clearly faster than the installed one")


def _require_time_to_build(prospect: Prospect, seconds: float) -> None:
    """A build that could not be timed and finished for each tier is not begun."""
    if (needed := len(_TIERS) * prospect.build_seconds) > seconds:
        raise OutOfTime(
            f"its builds would take about {math.ceil(needed / 60)} minutes, which is more than is "
            "left. Raise --budget"
        )


def _confirm(findings: Findings, tuner: Tuner) -> None:
    budget, timer = tuner.budget, tuner.timer

    def confirm(prospect: Prospect) -> None:
        budget.announce(f"{prospect.package.name}: building every tier, and timing them afresh")
        spare = budget.left - _reserve(findings.prospects, timer) + timer.cost(len(_TIERS) + 1)
        confirm_package(prospect, _TIERS, tuner.builder, timer, spare)

    for prospect in findings.having(Fate.CANDIDATE):
        with _settling(prospect), budget.leaving(timer.cost(2)):
            try:
                confirm(prospect)
            except WrongAnswer:
                # Looser arithmetic may hold the answer at this CPU's tier, and not at another.
                if not (best := prospect.best) or not best.tuning.takes_liberty:
                    raise
                strict = best.tuning.within(Tuning())
                prospect.best = Trial(strict, strict.label(tuner.tier))
                confirm(prospect)
    if kept := findings.having(Fate.KEPT):
        budget.announce("timing the kept wheels together, against what is installed")
        with _settling(*kept), budget.leaving(0):
            confirm_all(findings, timer, budget.left - timer.cost(2) / 4)


def _reserve(prospects: Sequence[Prospect], timer: Timer) -> float:
    """What it will take to confirm those that are ahead."""
    ahead = [each for each in prospects if each.is_ahead]
    each_costs = timer.cost(len(_TIERS) + 1)
    return timer.cost(2) + sum(len(_TIERS) * each.build_seconds + each_costs for each in ahead)


@contextmanager
def _settling(*prospects: Prospect) -> Iterator[None]:
    """One package's failure stops no other."""
    try:
        yield
    except Skipped as reason:
        prospects[0].settle(Fate.SKIPPED, str(reason))
    except (OutOfTime, CommandFailed) as obstacle:
        for prospect in prospects:
            prospect.give_up(obstacle)
