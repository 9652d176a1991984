"""Says what a job would run. Nothing is fetched, so it works for another platform too."""

from collections.abc import Iterator
from pathlib import Path

from builder.building.planning.jobs import Job
from builder.building.planning.layout import JobLayout, is_intercepted
from builder.building.planning.preflight import checked_interception, unprobed_interception
from builder.building.portability.repair import repair_command
from builder.environment import inherited_variables, python_in
from builder.inputs.recipes.placeholders import TEST_PLACEHOLDERS, fill_command, join
from builder.inputs.recipes.targets import LINUX, WINDOWS, Target
from builder.toolchain.compilers import Compiler, find_compilers, main_compiler
from builder.toolchain.fetched import DEFAULT_CHANNEL
from builder.toolchain.interception import Interception
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.profilers import Profiler
from tierwheel.cpu.probes import host_tier
from tierwheel.tiers import X86_64
from tierwheel.wheels.name import tier_build_tag


def describe(job: Job, rebuild: int) -> Iterator[str]:
    """WORK stands for the job's workspace, and CACHE for the package's own folder in the cache."""
    settings, target = job.settings, job.target
    layout = JobLayout(job, Path("WORK"), Path("CACHE"))
    interception = _interception(layout)
    compiler = main_compiler(interception.compilers, target)
    placeholders = layout.placeholders(compiler, interception.flags)

    yield f"# {job.package.name}, {job.tier}, Python {job.python_version}, {target}, {compiler}"
    if settings.glibc:
        wanted = [f"gcc {settings.gcc} for glibc {settings.glibc}", *settings.libraries]
        yield f"# fetch from {DEFAULT_CHANNEL}, and build with: {', '.join(wanted)}"
    if settings.modules:
        yield f"# fetch the stock wheel, and the headers for {' '.join(settings.modules)}"
        yield "# run the build below once with empty objects, and then only those modules' commands"
        yield "# all other files, and the whole of baseline, are the stock wheel's"
    if settings.assume_no_overflow:
        yield "# first build with the sanitizer, and run the recipe's commands. Then drop -fwrapv"
    yield f"# copy {job.package.source} to {layout.tree}"
    for patch in settings.patches:
        yield join(["git", "apply", str(patch)], target)
    yield f"python{job.python_version} -m venv WORK/env"
    if settings.requires:
        yield join(["pip", "--python", str(layout.python), "install", *settings.requires], target)
    kept_references = {name: f"${{{name}}}" for name in inherited_variables()}
    for name in ("SOURCE_DATE_EPOCH", "MACOSX_DEPLOYMENT_TARGET"):
        kept_references[name] = inherited_variables().get(name, "")
    variables = layout.variables(placeholders, kept_references)
    if is_intercepted(job) and target.system == WINDOWS:
        variables |= interception.windows_variables(variables)
    for name, value in variables.items():
        is_windows = target.system == WINDOWS
        yield f'set "{name}={value}"' if is_windows else f"export {name}={join([value], target)}"
    if is_intercepted(job) and target.system != WINDOWS:
        math = [*settings.math.reordering, settings.math.contraction]
        added = join([*interception.flags.tier, *math, *settings.flags], target)
        yield f"# compiler wrappers drop -march=native, and add {added}"
        if note := interception.flags.isa_note:
            yield f"# links of shared libraries get {note}"
    if settings.train:
        yield from _training(job, layout, compiler)
    yield f"cd {layout.project}"
    for step in settings.steps:
        yield fill_command(step, placeholders, target)
    if not settings.steps:
        yield join(["python", "-m", "build", "--wheel", *_config_options(job)], target)
    if settings.copies_libraries:
        repair = repair_command(target, settings.wheel, "WORK/repaired", settings.repair_exclude)
        yield join(["python", *repair], target)
    tags = [tier_build_tag(job.tier, rebuild), *filter(None, [settings.platform_tag])]
    yield f"# audit for {job.tier}, add the marker, and tag as {' and '.join(tags)}"
    yield "# import each compiled module"
    if settings.package_tests:
        yield "# on this wheel and on stock's, in a copy of the source:"
        yield join(["python", "-m", "pytest", *settings.package_tests], target)
    if settings.test:
        yield fill_command(settings.test, {n: placeholders[n] for n in TEST_PLACEHOLDERS}, target)
    if settings.multi and target == Target(LINUX, X86_64):
        yield "# once all tiers are built, combine them into the multi wheel, and test that too"


def _training(job: Job, layout: JobLayout, compiler: Compiler) -> Iterator[str]:
    profiler = Profiler(compiler, layout.workspace)
    values = job.test_placeholders(python_in(layout.training, job.target))
    yield "# unless a profile is cached, or another tier's fits: build as below,"
    yield f"# with {join(profiler.instrumenting().flags, job.target)}"
    yield f"# install that wheel in {layout.training}, and train:"
    yield f"cd {job.package.folder}"
    yield fill_command(job.settings.train or "", values, job.target)
    if job.target == Target.host() and not host_tier().runs(job.tier):
        yield f"# this CPU cannot run {job.tier}, so a lower tier is trained in its place"
    yield f"# then build with {join(profiler.guiding().flags, job.target)}"


def _interception(layout: JobLayout) -> Interception:
    job, env = layout.job, inherited_variables()
    if job.target != Target.host() or job.settings.glibc:
        return unprobed_interception(layout, {})
    env |= layout.recipe_variables(env)
    python = find_interpreter(None)
    found = find_compilers(env, python.build_variables, job.target)
    return checked_interception(layout, found, python, env)


def _config_options(job: Job) -> list[str]:
    return [
        f"-C{key}={item}"
        for key, value in job.settings.config_settings.items()
        for item in ([value] if isinstance(value, str) else value)
    ]
