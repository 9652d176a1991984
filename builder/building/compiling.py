"""The long half of a job: compile a fresh copy of the source, and make the wheel portable."""

import os
import re
import shutil
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from builder.building.backends import build_with_backend, build_with_steps
from builder.building.cache import Cache, Entry
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.planning.jobs import Job
from builder.building.planning.layout import (
    activated,
    flag_placeholders_of,
    inherited_variables,
    is_intercepted,
)
from builder.building.portability.contents import binaries_in, go_levels
from builder.building.portability.licences import add_licences
from builder.building.portability.platform_tags import check_runs_on_glibc
from builder.building.portability.repair import repair
from builder.building.provenance import match_binaries, trace_links
from builder.building.workspaces import create_environment, remove_tree, workspace
from builder.inputs.sources.git import apply_patches
from builder.inputs.sources.tree import Tree
from builder.toolchain.interception import Interception
from builder.toolchain.processes import CommandFailed, Runner, Stopped
from tierwheel.compilers.shims import go_level
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.wheels.reader import read_wheel

_MISSING_LIBRARY = re.compile(
    r"\.h(pp)?: No such file|cannot find -l|Could NOT find|Dependency .* not found"
)


@dataclass(frozen=True)
class Compiled:
    """A wheel as its build left it, and that build's variables. A plain wheel has no facts."""

    wheel: Path
    facts: dict[str, Any]
    env: Mapping[str, str]


def portable_key(inputs: Inputs) -> str:
    settings = inputs.job.settings
    return digest_of(inputs.key, settings.repair_exclude, settings.copies_libraries)


def is_plain(entry: Entry) -> bool:
    """It has no machine code of its own, so one wheel serves every tier."""
    return not entry.facts


def compile_job(
    inputs: Inputs,
    compile_it: Callable[[], Compiled],
    cache: Cache,
    runner: Runner,
    stopping: threading.Event,
) -> Entry:
    with workspace(inputs.layout.workspace, stopping):
        runner.start_log()
        clear_workspace(inputs)
        unrepaired = cache.get(inputs.key)
        compiled = (
            Compiled(unrepaired.wheel, unrepaired.facts, inputs.env) if unrepaired else compile_it()
        )
        facts = compiled.facts
        try:
            wheel = repaired(inputs, compiled, runner) if facts else compiled.wheel
        except (CommandFailed, Stopped) as error:
            cache.put(inputs.key, compiled.wheel, facts)  # Hours may have gone into it.
            if isinstance(error, Stopped):
                raise
            raise CommandFailed(
                f"{error}. The compiled wheel is kept for the next try, unless you pass --no-cache",
                error.tail,
            ) from error
        if facts and (toolchain := inputs.toolchain):
            add_licences(wheel, toolchain.prefixes, inputs.job.settings.libraries)
            check_runs_on_glibc(wheel, toolchain)
        if facts:
            facts["binaries"] = match_binaries(wheel, facts.pop("links"))
        return cache.put(portable_key(inputs), wheel, facts)


def clear_workspace(inputs: Inputs) -> None:
    """Each compilation starts from this."""
    remove_tree(inputs.layout.workspace)
    inputs.layout.scratch.mkdir(parents=True)
    if inputs.toolchain:
        inputs.toolchain.lay_out(inputs.layout.libraries)


def repaired(inputs: Inputs, compiled: Compiled, runner: Runner) -> Path:
    job, folder = inputs.job, inputs.layout.workspace / "repaired"
    try:
        return repair(compiled.wheel, folder, job.target, job.settings, runner, compiled.env)
    except CommandFailed as error:
        raise CommandFailed(
            f"{error}. If a library must stay outside, name it in a recipe's 'repair-exclude'",
            runner.tail(1),  # The repair tools end with their reason, after a traceback.
        ) from error


def compile_wheel(
    inputs: Inputs,
    tree: Tree,
    interception: Interception,
    runner: Runner,
    activity: str = "compiling",
) -> Compiled:
    job, layout = inputs.job, inputs.layout
    tree.copy_to(layout.checkout)
    apply_patches(job.settings.patches, layout.tree)
    create_environment(inputs.interpreter, layout.python, runner, job.settings.steps)
    placeholders = layout.placeholders(inputs.main_compiler, interception.flags)
    env = inherited_variables()
    env |= layout.variables(placeholders, env)
    env |= inputs.toolchain.variables(layout.libraries, env) if inputs.toolchain else {}
    env = activated(layout.python, env)
    if is_intercepted(job):
        env |= interception.install(layout.workspace, env)
    try:
        if job.settings.steps:
            wheel = build_with_steps(layout, placeholders, env, runner)
        else:
            wheel = build_with_backend(layout, env, runner, activity)
    except CommandFailed as error:
        if error.is_illegal_instruction and not host_tier().runs(job.tier):
            raise CommandFailed(
                f"this build runs code that it compiled for {job.tier}, and this CPU is "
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
    # A step may leave its wheel in a folder that cannot be written to.
    wheel = Path(shutil.copyfile(wheel, layout.workspace / wheel.name))
    has_tier_code = _has_tier_code(wheel, inputs, interception)
    return Compiled(wheel, _facts(inputs, interception) if has_tier_code else {}, env)


def _has_tier_code(wheel: Path, inputs: Inputs, interception: Interception) -> bool:
    """Refuses a wheel for which neither a tier nor none would be the truth."""
    is_pure, binaries = read_wheel(wheel).name.is_pure, binaries_in(wheel)
    reached = interception.was_reached(inputs.layout.workspace)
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
    flags += (os.fsencode(flag).decode(errors="replace") for flag in interception.extra_flags)
    links = trace_links(inputs, interception)
    toolchain = inputs.toolchain.exact_names if inputs.toolchain else []
    return {
        "compiler": ", ".join(compilers),
        "flags": flags,
        "toolchain": toolchain,
        "links": links,
    }
