"""Profile, choose, tune, confirm and keep."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.building.cache import WheelCache
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import BUILT_TIERS, Builder
from builder.optimizing.choosing import choose
from builder.optimizing.confirming import confirm_all, confirm_package
from builder.optimizing.findings import (
    SERVE_ADVICE,
    Fate,
    Findings,
    Prospect,
    Trial,
    Tuning,
    settling,
)
from builder.optimizing.long_jobs import LongJob
from builder.optimizing.output import Output
from builder.optimizing.packages import hot_files, installed_packages
from builder.optimizing.profiling import Profile, build_sampler, profile
from builder.optimizing.timing import Timer, WrongAnswer, workload_above
from builder.optimizing.tuning import Tuner
from builder.toolchain.processes import CommandFailed
from builder.workload import WheelsUnused
from tierwheel.console import warn
from tierwheel.cpu.probes import host_tier
from tierwheel.python.interpreter import Interpreter
from tierwheel.tiers import highest

# Of a server's CPU time, to profile.
_SERVER_SECONDS = 2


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
    output, packages = search.output, installed_packages(python, search.output.project)
    timer, sampled = _profile(python, search, budget, scratch)
    prospects = [Prospect(*each) for each in hot_files(packages, sampled)]
    prospects.sort(key=lambda each: (-each.share, each.package.name))
    findings = Findings(timer, sampled, prospects, search.is_dry_run)
    builder = Builder(timer, [package.pin for package in packages], search.cache, scratch)
    own_tier = highest(filter(host_tier().runs, BUILT_TIERS))
    ceiling = search.ceiling if timer.has_answer else Tuning()
    tuner = Tuner(timer, builder, budget, own_tier, ceiling, output.notes)
    try:
        for prospect in prospects:
            with settling(prospect), budget.leaving(0):
                choose(prospect, sampled, search.cache.root, scratch)
        if findings.having(Fate.CANDIDATE):
            _search(findings, tuner, output)
    except KeyboardInterrupt:
        for prospect in (*findings.having(Fate.CANDIDATE), *findings.having(Fate.KEPT)):
            prospect.give_up(OutOfTime("it was interrupted. Run it again to go on from there"))
        output.write(findings, packages)
        raise
    output.write(findings, packages)
    return findings


def _profile(
    python: Interpreter, search: Search, budget: Budget, scratch: Path
) -> tuple[Timer, Profile]:
    sampler = build_sampler(scratch)
    workload = workload_above(python, search.command, budget.seconds, scratch, serve=search.serve)
    budget.announce(f"profiling {workload.serve or workload.command}")
    try:
        sampled = profile(workload, sampler)
    except WheelsUnused as error:
        raise error if workload.serve else WheelsUnused(f"{error}. {SERVE_ADVICE}") from None
    timer = Timer(workload, search.train, python, search.tolerance, sampled.run)
    # The kernel samples at its ticks, which a server's short bursts of work often miss.
    runs = math.ceil(_SERVER_SECONDS / max(sampled.cpu_seconds, 0.4)) if workload.serve else 1
    # In a short job's first run, compiling bytecode weighs too much.
    return timer, sampled if timer.is_long else profile(timer.workload, sampler, runs)


def _search(findings: Findings, tuner: Tuner, output: Output) -> None:
    budget, timer = tuner.budget, tuner.timer
    job = LongJob(tuner, sorted(findings.having(Fate.CANDIDATE), key=lambda p: -p.open_share))
    findings.budget_advice = job.budget_advice if timer.is_long else None
    if findings.is_dry_run:
        return
    if findings.budget_advice:
        warn(findings.budget_advice)
    for prospect in job.candidates:
        prospect.earlier = output.wheels_of(prospect.package, timer.python)
    if timer.is_long and job.search_cost > budget.left:
        job.build_once(output.winners)
    else:
        _tune(job.candidates, tuner, output.winners)
        _confirm(job.candidates, tuner)
    if kept := findings.having(Fate.KEPT):
        budget.announce("running the kept wheels together, against what is installed")
        with settling(*kept), budget.leaving(0):
            confirm_all(findings, budget.left - timer.cost(2) / 4)


def _tune(candidates: Sequence[Prospect], tuner: Tuner, winners: Mapping[str, Tuning]) -> None:
    budget = tuner.budget
    # Earlier winners first, and then by what a second of building may win.
    candidates = sorted(
        candidates,
        key=lambda p: (p.package.name not in winners, (p.build_seconds + 10) / p.open_share),
    )
    for prospect in candidates:
        kept_back = _reserve(candidates, tuner.timer)
        # A winner is built for each tier. One too slow for that must not starve the others.
        for_others = 0 if prospect is candidates[-1] else budget.left * (1 - 1 / len(BUILT_TIERS))
        with settling(prospect):
            if (needed := len(BUILT_TIERS) * prospect.build_seconds) > budget.left - kept_back:
                raise OutOfTime(
                    f"its builds would take about {math.ceil(needed / 60)} minutes, which is more "
                    "than is left. Raise --budget"
                )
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


def _confirm(candidates: Sequence[Prospect], tuner: Tuner) -> None:
    budget, timer = tuner.budget, tuner.timer
    for prospect in (each for each in candidates if each.fate is Fate.CANDIDATE):
        reserve = _reserve([each for each in candidates if each is not prospect], timer)
        with settling(prospect), budget.leaving(timer.cost(2)):
            try:
                confirm_package(prospect, tuner, reserve)
            except WrongAnswer:
                # Looser arithmetic may hold the answer at this CPU's tier, and not at another.
                if not (best := prospect.best) or not best.tuning.takes_liberty:
                    raise
                strict = best.tuning.within(Tuning())
                prospect.best = Trial(strict, strict.label(tuner.tier))
                confirm_package(prospect, tuner, reserve)


def _reserve(prospects: Sequence[Prospect], timer: Timer) -> float:
    """What it will take to confirm those that are ahead."""
    ahead = [each for each in prospects if each.is_ahead]
    each_costs = timer.cost(len(BUILT_TIERS) + 1)
    return timer.cost(2) + sum(len(BUILT_TIERS) * each.build_seconds + each_costs for each in ahead)
