"""The long half of a job: compile a fresh copy of the source, and make the wheel portable."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from builder.building.backends import (
    build_variables,
    build_with_backend,
    build_with_steps,
    clear_workspace,
    copy_source,
)
from builder.building.cache import CachedWheel
from builder.building.modules.rebuilding import laid_over, rebuild_modules
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.planning.jobs import Job
from builder.building.planning.layout import flag_placeholders_of, is_intercepted
from builder.building.portability.contents import binaries_in, go_levels
from builder.building.portability.licences import add_licences
from builder.building.portability.platform_tags import check_runs_on_glibc
from builder.building.portability.repair import repair
from builder.building.provenance import match_binaries, trace_links
from builder.building.workspaces import workspace
from builder.environment import Environment
from builder.inputs.recipes.model import Layer
from builder.inputs.recipes.targets import WINDOWS
from builder.toolchain.flags import TierFlags
from builder.toolchain.interception import WRAPPING, Interception
from builder.toolchain.journal import read_calls
from builder.toolchain.processes import CommandFailed, Runner, Stopped
from tierwheel.compilers.shims import go_level
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE
from tierwheel.wheels.reader import read_wheel

_MISSING_LIBRARY = re.compile(
    r"\.h(pp)?: No such file|cannot find -l|Could NOT find|Dependency .* not found"
)
# The baseline of a build of single modules.
_STOCKS_OWN_CODE: dict[str, Any] = {"compiler": None, "flags": [], "toolchain": [], "binaries": {}}


@dataclass(frozen=True)
class Compiled:
    """A wheel as its build left it, and that build's variables. A plain wheel has no facts."""

    wheel: Path
    facts: dict[str, Any]
    env: Mapping[str, str]


def portable_key(inputs: Inputs) -> str:
    settings = inputs.job.settings
    return digest_of(inputs.key, settings.repair_exclude, settings.copies_libraries)


def is_plain(entry: CachedWheel) -> bool:
    """It has no machine code of its own, so one wheel serves every tier."""
    return not entry.facts


def compile_job(inputs: Inputs, compile_it: Callable[[], Compiled], runner: Runner) -> CachedWheel:
    cache = inputs.cache
    if inputs.stock and inputs.is_stocks_own:
        return cache.put(portable_key(inputs), inputs.stock.wheel, _STOCKS_OWN_CODE)
    with workspace(inputs.layout.workspace, runner.stopping):
        clear_workspace(inputs)
        # Rebuilt modules are repaired with the libraries of their survey, which may be gone.
        kept = None if inputs.stock else cache.get(inputs.key)
        compiled = Compiled(kept.wheel, kept.facts, inputs.env) if kept else compile_it()
        if not (facts := compiled.facts):
            return cache.put(portable_key(inputs), compiled.wheel, facts)
        try:
            wheel = repair(inputs, compiled.wheel, compiled.env, runner)
        except (TierwheelError, Stopped) as error:
            cache.put(inputs.key, compiled.wheel, facts)  # Hours may have gone into it.
            if not isinstance(error, CommandFailed):
                raise
            message = "The compiled wheel is kept for the next try, unless you pass --no-cache"
            raise type(error)(f"{error}. {message}", error.tail) from error
        if toolchain := inputs.toolchain:
            add_licences(wheel, toolchain.prefixes, inputs.job.settings.libraries)
            check_runs_on_glibc(wheel, toolchain)
        facts["binaries"] = match_binaries(wheel, facts.pop("links"))
        if inputs.stock:
            facts["rebuilt"], wheel = inputs.stock.chosen, laid_over(inputs.stock, wheel)
        return cache.put(portable_key(inputs), wheel, facts)


def whole_wheel(inputs: Inputs, compiled: Compiled, runner: Runner) -> Path:
    """One that can be installed, to watch it at work."""
    wheel = repair(inputs, compiled.wheel, compiled.env, runner)
    return laid_over(inputs.stock, wheel) if inputs.stock else wheel


def compile_wheel(
    inputs: Inputs, interception: Interception, runner: Runner, activity: str = "compiling"
) -> Compiled:
    tier = inputs.job.tier
    try:
        built = _build(inputs, interception, runner, activity)
    except CommandFailed as error:
        if error.is_illegal_instruction and not host_tier().runs(tier):
            raise CommandFailed(
                f"this build runs code that it compiled for {tier}, and this CPU is "
                f"{host_tier()}. Build that tier on a host that can run it",
                error.tail,
            ) from error
        if inputs.toolchain and _MISSING_LIBRARY.search(error.tail):
            raise CommandFailed(
                f"{error}. A build for glibc {inputs.toolchain.glibc} does not see this host's "
                "libraries. If it lacks one, add its conda-forge package to 'libraries'",
                error.tail,
            ) from error
        raise
    has_tier_code = _has_tier_code(built.wheel, inputs, interception)
    return replace(built, facts=_facts(inputs, interception)) if has_tier_code else built


@contextmanager
def plain_wheel(inputs: Inputs, runner: Runner) -> Iterator[Compiled]:
    """With no wrapper, flag or repair, and by the host's compilers unless it needs `libraries`."""
    job, settings = inputs.job, inputs.job.settings
    env = {name: value for name, value in settings.env.items() if not name.endswith("FLAGS")}
    package = replace(job.package, layers=(Layer(vars(replace(settings, flags=(), env=env))),))
    layout = replace(inputs.layout, job=replace(job, package=package, tier=BASELINE))
    toolchain = inputs.toolchain if settings.libraries else None
    plain = replace(inputs, layout=layout, toolchain=toolchain, stock=None, survey=None)
    with workspace(layout.workspace, runner.stopping):
        clear_workspace(plain)
        yield _build(plain, None, runner, "compiling a plain build to compare")


def _build(
    inputs: Inputs, interception: Interception | None, runner: Runner, activity: str
) -> Compiled:
    layout, settings = inputs.layout, inputs.job.settings
    if inputs.stock and interception:
        small, variables = rebuild_modules(inputs, interception, runner, activity)
        return Compiled(small, {}, variables)
    copy_source(inputs)
    environment = Environment.create(inputs.interpreter, layout.environment, runner, settings.steps)
    flags = interception.flags if interception else TierFlags(())
    env = build_variables(inputs, environment, flags)
    if interception and is_intercepted(inputs.job):
        env |= interception.install(env)
    elif not interception and layout.job.target.system != WINDOWS:
        env = {"CC": "cc", "CXX": "c++"} | env  # A recipe's steps may count on them.
    if settings.steps:
        placeholders = layout.placeholders(inputs.main_compiler, flags)
        wheel = build_with_steps(layout, environment, env, placeholders)
    else:
        wheel = build_with_backend(layout, environment, env, activity)
    # A step may leave its wheel in a folder that cannot be written to.
    return Compiled(Path(shutil.copyfile(wheel, layout.workspace / wheel.name)), {}, env)


def _has_tier_code(wheel: Path, inputs: Inputs, interception: Interception) -> bool:
    """Refuses a wheel for which neither a tier nor none would be the truth."""
    is_pure, binaries = read_wheel(wheel).name.is_pure, binaries_in(wheel)
    reached = interception.was_reached()
    if reached and not binaries:
        raise TierwheelError(
            "the compiler ran, but the wheel holds no machine code. "
            "Look in the log for an optional extension that failed"
        )
    if reached and is_pure:
        raise TierwheelError(
            f"{wheel.name} holds {min(binaries)}, but is tagged for any platform. "
            "Make the project build a platform wheel"
        )
    if is_pure or not binaries:
        return False
    if reached is False and not flag_placeholders_of(inputs.job):
        _require_go_code(wheel, inputs.job, min(binaries))
    return True


def _require_go_code(wheel: Path, job: Job, binary: str) -> None:
    """Go gets its tier from a variable, so no wrapper sees it. Its binaries state their level."""
    if not (levels := go_levels(wheel)):
        raise TierwheelError(
            f"the tier's flags never reached the compiler of {binary}. Make the build "
            "honour CC and CXX, or pass {gcc_flags} in a recipe's steps. "
            "If it comes prebuilt, use `tierwheel adopt`"
        )
    given = go_level(job.tier, job.settings.math)
    if {given, job.tier.psabi_level}.isdisjoint(levels.values()):
        name, level = min(levels.items())
        raise TierwheelError(
            f"{name} has GOAMD64=v{level} from the project's build, in place of the tier's "
            f"v{given}. Make the build leave GOAMD64 alone. "
            "If it comes prebuilt, use `tierwheel adopt`"
        )


def _facts(inputs: Inputs, interception: Interception) -> dict[str, Any]:
    """How the wheel was made, for its marker and its audit."""
    compilers, flags = [str(inputs.main_compiler)], [*interception.flags.tier]
    if inputs.rust:
        compilers.append(inputs.rust[0])
        flags += interception.rust_flags
    flags += (os.fsencode(flag).decode(errors="replace") for flag in inputs.job.settings.flags)
    links = trace_links(inputs, interception)
    toolchain = inputs.toolchain.exact_names if inputs.toolchain else []
    calls = read_calls(interception.journal)
    return {
        "wraps": any(flag in call.arguments for call in calls for flag in WRAPPING),
        "compiler": ", ".join(compilers),
        "flags": flags,
        "toolchain": toolchain,
        "links": links,
    }
