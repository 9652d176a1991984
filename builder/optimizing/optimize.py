"""Profile, choose, tune, confirm and keep."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from builder.building.cache import WheelCache
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder
from builder.optimizing.choosing import check_candidate
from builder.optimizing.confirming import confirm_all, confirm_package
from builder.optimizing.findings import Fate, Findings, Prospect, Trial, looseness
from builder.optimizing.origin import Skipped
from builder.optimizing.output import Output
from builder.optimizing.packages import installed_packages, rest_of, shares_of
from builder.optimizing.profiling import build_sampler, profile
from builder.optimizing.timing import Timer, WrongAnswer, workload_above
from builder.optimizing.tuning import Tuner
from builder.toolchain.processes import CommandFailed
from tierwheel.arithmetic import Math
from tierwheel.cpu.probes import host_tier
from tierwheel.python.interpreter import Interpreter
from tierwheel.results import Compared
from tierwheel.tiers import highest, tiers_for

_TIERS = [tier for tier in Settings().tiers if tier in tiers_for(Target.host().architecture)]


@dataclass(frozen=True)
class Search:
    command: str
    train: str | None
    tolerance: float
    # The loosest that may be kept.
    math: Math
    cache: WheelCache
    output: Output
    is_dry_run: bool


def optimize(python: Interpreter, search: Search, budget: Budget, scratch: Path) -> Findings:
    sampler, packages = build_sampler(scratch), installed_packages(python)
    workload = workload_above(python, search.command, budget.seconds / 6, scratch)
    budget.announce(f"profiling {workload.command}")
    timer = Timer(workload, search.train, python, search.tolerance)
    sampled = profile(lambda variables: timer.workload.time((), variables), sampler)
    shares, prospects = shares_of(packages, sampled), []
    for share in shares:
        prospects.append(prospect := Prospect(share.package, share.share))
        with _settling(prospect), budget.leaving(0):
            prospect.stock = check_candidate(share, sampled, search.cache.root, scratch)
    findings = Findings(
        command=workload.command,
        train=search.train and timer.training.command,
        seconds=timer.seconds,
        compared=timer.answer.compared,
        prospects=prospects,
        rest=rest_of(shares, sampled),
        is_dry_run=search.is_dry_run,
    )
    if search.is_dry_run:
        return findings

    for prospect in findings.having(Fate.CANDIDATE):
        prospect.earlier = search.output.wheels_of(prospect.package, python)
    # With no answer to compare, nothing shows that looser arithmetic does no harm.
    loosest = Math.STRICT if findings.compared is Compared.NOTHING else search.math
    builder = Builder(timer, [package.pin for package in packages], search.cache, scratch)
    own_tier, maths = highest(filter(host_tier().runs, _TIERS)), [*Math][: looseness(loosest) + 1]
    tuner = Tuner(timer, builder, budget, own_tier, maths, search.output.notes)
    _tune(findings, tuner, search.output)
    _confirm(findings, tuner)
    search.output.write(findings, packages, python.version)
    return findings


def _tune(findings: Findings, tuner: Tuner, output: Output) -> None:
    budget, winners = tuner.budget, output.winners
    candidates = sorted(
        findings.having(Fate.CANDIDATE), key=lambda p: p.package.name not in winners
    )
    for prospect in candidates:
        kept_back = _reserve(candidates, tuner.timer)
        # A winner is built for each tier. One too slow for that must not starve the others.
        for_others = 0 if prospect is candidates[-1] else budget.left * (1 - 1 / len(_TIERS))
        with _settling(prospect):
            with budget.leaving(max(kept_back, for_others)):
                if earlier := winners.get(prospect.package.name):
                    tuner.try_earlier(prospect, earlier)
                plain = tuner.try_tier(prospect)
            with budget.leaving(kept_back):
                tuner.try_profile(prospect, plain, kept_back)
    for prospect in findings.having(Fate.CANDIDATE):
        try:
            with budget.leaving(kept_back := _reserve(candidates, tuner.timer)):
                tuner.try_more(prospect, kept_back)
        except (OutOfTime, CommandFailed) as obstacle:
            prospect.obstacle = obstacle
        if prospect.is_ahead:
            continue  # What was found still holds, whatever came in the way of more.
        if prospect.obstacle:
            prospect.give_up(prospect.obstacle)
        else:
            prospect.settle(Fate.NO_GAIN, "no build was clearly faster than the installed one")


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
                if not (best := prospect.best) or best.tuning.math is Math.STRICT:
                    raise
                strict = replace(best.tuning, math=Math.STRICT)
                prospect.best = Trial(strict, strict.label(tuner.tier))
                confirm(prospect)
    if kept := findings.having(Fate.KEPT):
        budget.announce("timing the kept wheels together, against what is installed")
        with _settling(*kept), budget.leaving(0):
            confirm_all(findings, timer, budget.left - timer.cost(2) / 4)


def _reserve(prospects: Sequence[Prospect], timer: Timer) -> float:
    """What it will take to confirm those that are ahead."""
    ahead = [each.best for each in prospects if each.best and each.is_ahead]
    each_costs = timer.cost(len(_TIERS) + 1)
    return timer.cost(2) + sum(len(_TIERS) * best.build_seconds + each_costs for best in ahead)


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
