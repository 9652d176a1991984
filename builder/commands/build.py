"""`tierwheel build`"""

import argparse
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from builder.audit.guard import add_waiver_argument
from builder.building.cache import WheelCache
from builder.building.planning.dry_run import describe
from builder.building.planning.jobs import Job, at_version, plan_jobs, select_packages
from builder.building.planning.preflight import check_settings
from builder.building.planning.published import Published
from builder.building.run import BuildOptions, JobOutcome, Pipeline, naming
from builder.building.smoke_test import Tested
from builder.cache import add_cache_argument, choose_cache
from builder.inputs.recipes import values
from builder.inputs.recipes.loader import packages_for
from builder.inputs.recipes.targets import LINUX, Target, TargetPattern
from builder.toolchain.processes import ending_like_ctrl_c
from tierwheel.arithmetic import Math
from tierwheel.console import CommandParser, print_json, print_table, printable, progress, warn
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.client import connect
from tierwheel.index.options import add_index_arguments
from tierwheel.tiers import BASELINE, X86_64, lowest, tiers_for
from tierwheel.wheels.marker import UNTRAINED, Verdict
from tierwheel.wheels.name import MULTI, WheelName, tier_build_tag


def main(argv: list[str]) -> int:
    args = _parse(argv)
    jobs = _plan(args)
    build = Pipeline(
        BuildOptions(
            output=args.output,
            cache=WheelCache(choose_cache(args.cache_dir), is_read=not args.no_cache),
            parallel=args.jobs,
            rebuild=args.rebuild,
            published=_published(args) if args.skip_published else None,
            wants_stock=not args.no_stock,
            checks_imports=not args.allow_import_failure,
        )
    )
    with ending_like_ctrl_c():
        if args.matrix or args.dry_run:
            for job in jobs:
                with naming(job):
                    check_settings(job)
            wanted = [job for job in jobs if not build.published_as(job)]
            _print_matrix(wanted) if args.matrix else _print_commands(wanted, args.rebuild)
            return 0
        outcomes = build.run(jobs)
        if any(job.settings.multi for job in jobs):
            from builder.multi.after_building import combine_built  # A cached build stays quick.

            outcomes += list(combine_built(build, outcomes))
    _print_outcomes(outcomes, args.json)
    if failed := [outcome for outcome in outcomes if outcome.error]:
        others = f" ({len(failed)} jobs failed)" if len(failed) > 1 else ""
        raise TierwheelError(f"{failed[0]}: {failed[0].error}{others}")
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = CommandParser(
        "tierwheel build",
        "Build a wheel for each CPU tier: baseline, avx2 and avx512, unless told otherwise.",
        "tierwheel build annoy==1.17.3\n"
        "tierwheel build . --tier avx2 --test 'python -c \"import mypackage\"'\n"
        "tierwheel build --skip-published    # all that ./tierwheel.toml lists",
    )
    add = parser.add_argument
    add(
        "source",
        nargs="?",
        metavar="SOURCE",
        help="a folder, sdist, requirement, git URL or recipe (default: ./tierwheel.toml)",
    )
    add("--tier", action="append", help="build this tier; may be repeated")
    add("--python", action="append", help="a version, interpreter or environment; may be repeated")
    add("--glibc", metavar="VERSION", help="build for this glibc and later, such as 2.28 or 2.17")
    add(
        "--math",
        type=str.lower,
        choices=[math.value for math in Math],
        help="what compilers may do to floating-point results (default: strict, which is nothing)",
    )
    add(
        "--module",
        action="append",
        metavar="PATTERN",
        help="rebuild only these files of the stock wheel, as in 'PIL/_imaging.*'; may be repeated",
    )
    add(
        "--assume-no-overflow",
        action="store_true",
        help="drop Python's -fwrapv, if the test and training overflow no signed integer",
    )
    add("--channel", metavar="URL", help="a mirror of conda-forge, which --glibc fetches from")
    add("--package", action="append", default=[], help="only this package of the recipe")
    add("--version", help="of a public package, in place of the recipe's pin; or `latest`")
    add("-o", "--output", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    add("-j", "--jobs", type=int, default=1, metavar="N", help="wheels at a time (default: 1)")
    add("--test", metavar="CMD", help="run this against each wheel, under qemu if that is present")
    add("--multi", action="store_true", help="also combine the tiers into one wheel for any CPU")
    add("--train", metavar="CMD", help="guide the compiler by a profile of this command")
    add("--train-timeout", metavar="TIME", help="how long that command may take (default: 10m)")
    add_waiver_argument(parser)
    add("--allow-import-failure", action="store_true", help="do not import the compiled modules")
    add("--no-stock", action="store_true", help="do not look for the stock wheel")
    add("--rebuild", type=int, default=0, metavar="N", help="replace a published wheel: 1 to 99")
    add("--skip-published", action="store_true", help="leave out what the index has")
    add_index_arguments(parser)
    add_cache_argument(parser)
    add("--no-cache", action="store_true", help="compile again, whatever the cache holds")
    add("--platform", help="plan for linux, macos, windows, or the like of linux-aarch64")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    mode.add_argument("--matrix", action="store_true", help="print the jobs as JSON, for CI")
    parser.add_json_flag()
    args = parser.parse_args(argv)
    if args.jobs < 1:
        parser.error("--jobs is at least 1")
    if args.dry_run and args.json:
        parser.error("--dry-run prints commands. For the jobs as JSON, use --matrix")
    if args.output.is_file():
        parser.error(f"{args.output} is a file, and --output takes a folder")
    tier_build_tag(BASELINE, args.rebuild)  # Refuses a number out of range before any work.
    return args


def _plan(args: argparse.Namespace) -> list[Job]:
    target = _target(args)
    changes: dict[str, Any] = {"waivers": {each.file: each.reason for each in args.waivers}}
    for flag, name, read in (
        ("tier", "tiers", values.tiers),
        ("python", "python", values.pythons),
        ("glibc", "glibc", values.glibc),
        ("math", "math", values.math),
        ("module", "modules", values.modules),
        ("channel", "channel", values.text),
        ("test", "test", values.text),
        ("train", "train", values.text),
        ("train-timeout", "train_timeout", values.timeout),
    ):
        typed = vars(args)[flag.replace("-", "_")]
        try:
            if typed is not None:
                changes[name] = read(typed)
        except ValueError:
            raise UsageError(f"--{flag} is empty. Give it a value, or leave it out") from None
    if args.assume_no_overflow:
        changes["assume_no_overflow"] = True
    if args.multi:
        if target != Target(LINUX, X86_64):
            raise UsageError(
                f"{target} has no multi wheel: only glibc's loader on x86-64 picks a library by "
                "the CPU. Leave out --multi"
            )
        changes["multi"] = True
    if "python" in changes:
        # In a recipe a path starts at the recipe's folder; here it starts at the current one.
        changes["python"] = tuple(
            str(Path(typed).absolute()) if Path(typed).name != typed else typed
            for typed in changes["python"]
        )
    if lacking := set(changes.get("tiers", ())) - set(tiers_for(target.architecture)):
        raise UsageError(
            f"{target.architecture} has no tier {lowest(lacking)}. Build for {BASELINE}"
        )
    packages = select_packages(packages_for(args.source), args.package)
    packages = at_version(packages, args.version.strip()) if args.version else packages
    return plan_jobs((package.with_changes(changes) for package in packages), target)


def _target(args: argparse.Namespace) -> Target:
    if args.platform is None:
        return Target.host()
    pattern = TargetPattern.parse(args.platform)
    if args.dry_run or args.matrix:
        return Target(pattern.system, pattern.architecture or X86_64)
    if not pattern.matches(Target.host()):
        raise UsageError(
            f"this host is {Target.host()}, and cannot build for {args.platform}. "
            "To plan for it, add --dry-run or --matrix"
        )
    return Target.host()


def _published(args: argparse.Namespace) -> Published:
    client = connect(args)
    return Published(lambda name: [f.filename for f in client.published(name).files], args.rebuild)


def _job_as_json(job: Job) -> dict[str, object]:
    return {"package": job.package.name, "python": job.python_version, "tier": job.tier.name}


def _print_matrix(jobs: Sequence[Job]) -> None:
    # On one line, as a CI system's output variable wants it.
    print(json.dumps(list(map(_job_as_json, jobs))))


def _print_commands(jobs: Sequence[Job], rebuild: int) -> None:
    plans = []
    for job in jobs:
        with naming(job):
            plans.append("\n".join(describe(job, rebuild)))
    print(printable("\n\n".join(plans)))


def _print_outcomes(outcomes: Sequence[JobOutcome], as_json: bool) -> None:
    results = list(map(_outcome_as_json, outcomes))
    for outcome in outcomes:
        if not outcome.is_multi:
            _remark_on(outcome)
    # The tiers of a package mostly differ from stock in the same way.
    for warning in dict.fromkeys(chain.from_iterable(map(_beside_stock, outcomes))):
        warn(warning)
    if as_json:
        print_json(results)
        return
    columns = ["package", "python", "tier", "status", "audit", "test", "wheel"]
    if len({result["python"] for result in results}) == 1:
        columns.remove("python")
    columns = [name for name in columns if any(result[name] for result in results)]
    rows = [[str(result[name] or "-") for name in columns] for result in results]
    print_table([name.upper() for name in columns], rows)


def _outcome_as_json(outcome: JobOutcome) -> dict[str, object]:
    finished, wheel, status = outcome.finished, None, "failed"
    if finished:
        wheel, status = str(finished.path), "cached" if outcome.was_cached else "built"
    elif outcome.published:
        wheel, status = outcome.published.filename, "published"
    tier = MULTI if outcome.is_multi else outcome.job.tier.name
    return _job_as_json(outcome.job) | {
        "tier": None if finished and not finished.audit else tier,
        "status": status,
        "wheel": wheel,
        "audit": finished and finished.audit and finished.audit.verdict.value,
        "imported": None if outcome.not_imported is None else not outcome.not_imported,
        "test": finished and finished.tested and finished.tested.value,
        "log": str(outcome.log) if outcome.log and outcome.log.exists() else None,
        "error": outcome.error and printable(str(outcome.error)),
    }


def _beside_stock(outcome: JobOutcome) -> list[str]:
    job, finished = outcome.job, outcome.finished
    if not finished:
        return []
    name = WheelName.parse(finished.path.name)
    warnings = finished.stock.warnings(name, glibc_was_chosen=bool(job.settings.glibc))
    return [f"{job.package.name}: {warning}" for warning in warnings]


def _remark_on(outcome: JobOutcome) -> None:
    job, finished = outcome.job, outcome.finished
    if not finished:
        return
    if not (audit := finished.audit):
        progress(f"{job.package.name} has no compiled code, so one plain wheel serves every tier")
    if audit and audit.verdict is Verdict.CLEAN and audit.needs == BASELINE.name != job.tier.name:
        warn(f"{job}: the flags changed nothing, so this wheel is no faster than {BASELINE}")
    if finished.trained_on == UNTRAINED:
        warn(f"{job}: built with no profile, because this CPU cannot run it and no other one fits")
    elif finished.trained_on not in (None, job.tier.name):
        progress(f"{job}: guided by the profile of {finished.trained_on}")
    if finished.prebuilt:
        warn(
            f"{job}: it links {', '.join(finished.prebuilt)}, which this job did not compile, so "
            "the tier's flags did not reach that code. If you have its source, compile it with $CC"
        )
    if outcome.not_imported and host_tier().runs(job.tier):
        warn(f"{job}: not seen to import: {outcome.not_imported}")
    if finished.tested is Tested.NOT_RUN:
        warn(f"{job}: not tested, because neither this CPU nor an emulator here can run it")
