"""Profile, choose, tune, confirm and keep."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from builder.building.cache import WheelCache
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder
from builder.optimizing.choosing import choose
from builder.optimizing.confirming import confirm_all, confirm_package
from builder.optimizing.findings import SERVE_ADVICE, Fate, Findings, Prospect, Trial, Tuning
from builder.optimizing.long_jobs import Costs
from builder.optimizing.origin import Skipped
from builder.optimizing.output import Output
from builder.optimizing.packages import (
    PYTHON_ITSELF,
    hot_files,
    installed_packages,
    is_unoptimized,
    rest_of,
)
from builder.optimizing.profiling import Profile, build_sampler, profile
from builder.optimizing.timing import Timer, WrongAnswer, workload_above
from builder.optimizing.tuning import Tuner
from builder.toolchain.processes import CommandFailed
from builder.workload import WheelsUnused, Workload
from tierwheel.console import warn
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
    serve: str | None = None


def optimize(python: Interpreter, search: Search, budget: Budget, scratch: Path) -> Findings:
    sampler, packages = build_sampler(scratch), installed_packages(python, search.output.project)
    workload = workload_above(python, search.command, budget.seconds, scratch, serve=search.serve)
    timer, sampled = _profile(workload, sampler, python, search, budget)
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
        serve=workload.serve,
        is_mostly_waiting=sampled.is_mostly_waiting,
    )
    try:
        for prospect in prospects:
            with _settling(prospect), budget.leaving(0):
                choose(prospect, sampled, search.cache.root, scratch)
        costs = Costs(timer, _TIERS, search.ceiling.takes_liberty)
        findings.budget_advice = _budget_advice(findings.having(Fate.CANDIDATE), costs, budget)
        if not search.is_dry_run:
            if findings.budget_advice:
                warn(findings.budget_advice)
            builder = Builder(timer, [package.pin for package in packages], search.cache, scratch)
            _search(findings, search, costs, builder, budget)
            findings.compared = timer.answer.compared  # One run cannot show what varies.
    except KeyboardInterrupt:
        for prospect in (*findings.having(Fate.CANDIDATE), *findings.having(Fate.KEPT)):
            prospect.give_up(OutOfTime("it was interrupted. Run it again to go on from there"))
        search.output.write(findings, packages, python.version)
        raise
    search.output.write(findings, packages, python.version)
    return findings


def _profile(
    workload: Workload, sampler: Path, python: Interpreter, search: Search, budget: Budget
) -> tuple[Timer, Profile]:
    budget.announce(f"profiling {workload.serve or workload.command}")
    notice = (
        "the command still runs, and a job needs a --budget of about 15 times its length. Let it "
        "end to learn how much. A server, which never ends, belongs in --serve"
    )
    try:
        with budget.warning_after(budget.seconds / 10, notice):
            sampled = profile(workload, sampler)
    except WheelsUnused as error:
        raise error if workload.serve else WheelsUnused(f"{error}. {SERVE_ADVICE}") from None
    timer = Timer(workload, search.train, python, search.tolerance, sampled.run)
    # In a short job's first run, compiling bytecode weighs too much.
    return timer, sampled if timer.is_long else profile(timer.workload, sampler)


def _budget_advice(candidates: Sequence[Prospect], costs: Costs, budget: Budget) -> str | None:
    needed = costs.with_training(candidates)
    if not candidates or not costs.timer.is_long or needed <= budget.left:
        return None
    return (
        f"One run takes {costs.timer.seconds:.0f} s, so the budget may be too small to build, "
        f"train and time each candidate: {costs.budget_for(needed)} would do"
    )


def _search(
    findings: Findings, search: Search, costs: Costs, builder: Builder, budget: Budget
) -> None:
    timer, candidates = costs.timer, findings.having(Fate.CANDIDATE)
    for prospect in candidates:
        prospect.earlier = search.output.wheels_of(prospect.package, timer.python)
    # With no answer to compare, nothing shows that a liberty does no harm.
    ceiling = Tuning() if findings.compared is Compared.NOTHING else search.ceiling
    own_tier = highest(filter(host_tier().runs, _TIERS))
    tuner = Tuner(timer, builder, budget, own_tier, ceiling, search.output.notes)
    if timer.is_long and costs.of_a_search(candidates) > budget.left:
        _build_once(findings, replace(tuner, checks_each_build=False), costs, search.output)
    else:
        _tune(findings, tuner, search.output)
        _confirm(findings, tuner)
    if kept := findings.having(Fate.KEPT):
        budget.announce("running the kept wheels together, against what is installed")
        with _settling(*kept), budget.leaving(0):
            confirm_all(findings, timer, budget.left - timer.cost(2) / 4)


def _build_once(findings: Findings, tuner: Tuner, costs: Costs, output: Output) -> None:
    """The largest share first, for as long as the budget lasts."""
    budget, timer = tuner.budget, tuner.timer
    candidates = sorted(findings.having(Fate.CANDIDATE), key=lambda each: -each.open_share)
    enough = costs.budget_for(costs.with_training(candidates))
    for_a_search = costs.budget_for(costs.of_a_search(candidates))
    for place, prospect in enumerate(candidates):
        name, later = prospect.package.name, candidates[place + 1 :]
        at_the_end = costs.of_the_end(len(findings.having(Fate.KEPT)) + 1)
        with _settling(prospect):
            if (reserve := costs.at_least(prospect) + at_the_end) > budget.left:
                raise OutOfTime(f"too little time is left for its rounds. {enough} would do")
            tuner.try_once(prospect, output.winners.get(name), reserve)
            budget.announce(f"{name}: building every tier, and timing it")
            kept_back = costs.with_training(later) if later else 0
            spare = budget.left - kept_back - at_the_end - len(_TIERS) * prospect.build_seconds
            with budget.leaving(0):
                confirm_package(prospect, _TIERS, tuner.builder, timer, spare)
            if prospect.fate is Fate.NO_GAIN and prospect.best:
                raise OutOfTime(
                    f"{prospect.best.label} gained nothing, and other settings need {for_a_search}"
                )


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
