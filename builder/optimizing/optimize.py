"""Profile, choose, tune, confirm and keep."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from builder.building.cache import Cache
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import Target
from builder.optimizing.budget import Budget, OutOfTime
from builder.optimizing.building import Builder, Unfit
from builder.optimizing.choosing import Skipped, check_candidate
from builder.optimizing.confirming import confirm_all, confirm_package
from builder.optimizing.findings import OUT_OF_TIME, Finding, Outcome, Report
from builder.optimizing.output import Output
from builder.optimizing.packages import Share, installed_packages, rest_of, shares_of
from builder.optimizing.profiling import Profile, build_sampler, profile
from builder.optimizing.tuning import Tuner
from builder.optimizing.workload import Workload
from builder.toolchain.processes import CommandFailed
from tierwheel.cpu.probes import host_tier
from tierwheel.python.interpreter import Interpreter
from tierwheel.tiers import highest, tiers_for


@dataclass(frozen=True)
class Options:
    command: str
    train: str | None
    tolerance: float
    cache: Cache
    output: Output
    is_dry_run: bool


def optimize(python: Interpreter, options: Options, budget: Budget, scratch: Path) -> Report:
    sampler, packages = build_sampler(scratch), installed_packages(python)
    workload = Workload(options.command, options.train, python, options.tolerance, scratch)
    budget.announce(f"profiling {workload.command}")
    workload.check(timeout=budget.seconds / 6)
    sampled = profile(lambda variables: workload.run((), variables), sampler)
    shares = shares_of(packages, sampled)
    report = Report(
        command=workload.command,
        train=options.train and workload.train_command,
        seconds=workload.seconds,
        has_result=workload.result is not None,
        findings=[_choose(share, sampled, options.cache, budget, scratch) for share in shares],
        rest=rest_of(shares, sampled),
        is_dry_run=options.is_dry_run,
    )
    if options.is_dry_run:
        return report

    tiers = [tier for tier in Settings().tiers if tier in tiers_for(Target.host().architecture)]
    builder = Builder(workload, [package.pin for package in packages], options.cache, scratch)
    own_tier = highest(filter(host_tier().runs, tiers))
    tuner = Tuner(workload, builder, budget, own_tier, options.output.notes)

    def reserve(findings: Sequence[Finding]) -> float:
        """What it will take to confirm those that are ahead."""
        ahead = [each.best for each in findings if each.best and _is_ahead(each)]
        each_costs = workload.cost(len(tiers) + 1)
        return workload.cost(2) + sum(len(tiers) * b.build_seconds + each_costs for b in ahead)

    for finding in (candidates := report.having(Outcome.CANDIDATE)):
        kept_back = reserve(report.findings)
        # A winner is built for each tier. One too slow for that must not starve the others.
        for_others = 0 if finding is candidates[-1] else budget.left * (1 - 1 / len(tiers))
        with _settling(finding):
            with budget.leaving(max(kept_back, for_others)):
                tuner.try_tier(finding)
            with budget.leaving(kept_back):
                tuner.try_profile(finding, kept_back)
    for finding in report.having(Outcome.CANDIDATE):
        kept_back = reserve(report.findings)
        # What was found so far still holds.
        with suppress(OutOfTime, CommandFailed), budget.leaving(kept_back):
            tuner.try_more(finding, kept_back)
        if not _is_ahead(finding):
            finding.settle(Outcome.NO_GAIN, "no build was clearly faster than the installed one")

    delivered = []
    for finding in report.having(Outcome.CANDIDATE):
        others = [each for each in report.having(Outcome.CANDIDATE) if each is not finding]
        budget.announce(f"{finding.package.name}: building every tier, and timing them afresh")
        with _settling(finding), budget.leaving(workload.cost(2)):
            spare = budget.left - reserve([*others, finding]) + workload.cost(len(tiers) + 1)
            folder = scratch / f"kept-{finding.package.name}"
            wheel = confirm_package(finding, tiers, builder, workload, spare, folder)
            delivered += [wheel] if wheel else []
    if delivered:
        budget.announce("timing the kept wheels together, against what is installed")
        with _settling(*report.having(Outcome.KEPT)), budget.leaving(0):
            confirm_all(report, delivered, workload, budget)
    folders = [wheel.parent for wheel in delivered] if report.speedup else []
    options.output.write(report, folders, packages, python.version)
    return report


def _choose(share: Share, sampled: Profile, cache: Cache, budget: Budget, scratch: Path) -> Finding:
    finding = Finding(share.package, share.share, Outcome.CANDIDATE, "it is worth a try")
    try:
        with _settling(finding), budget.leaving(0):
            finding.stock = check_candidate(share, sampled, cache.root, scratch)
    except Skipped as reason:
        finding.settle(Outcome.SKIPPED, str(reason))
    return finding


def _is_ahead(finding: Finding) -> bool:
    is_open = finding.outcome is Outcome.CANDIDATE
    return is_open and any(trial.is_faster for trial in finding.trials)


@contextmanager
def _settling(*findings: Finding) -> Iterator[None]:
    """One package's failure stops no other."""
    try:
        yield
    except OutOfTime:
        for finding in findings:
            finding.settle(Outcome.SKIPPED, OUT_OF_TIME)
    except (Unfit, CommandFailed) as error:
        for finding in findings:
            finding.settle(Outcome.FAILED, str(error))
            finding.log = getattr(error, "log", None)
