"""A check of seconds, so that a build of hours does not fail on what could be known before."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace

from builder.building.planning.inputs import Inputs, needs_rust
from builder.building.planning.jobs import Job
from builder.building.planning.layout import JobLayout, flag_placeholders_of, is_intercepted
from builder.building.portability.platform_tags import check_fits_target
from builder.inputs.recipes.targets import LINUX, MACOS, WINDOWS
from builder.inputs.sources.git import check_patches
from builder.inputs.stock.libraries import name_in
from builder.toolchain.compilers import Compiler, main_compiler, missing_compiler
from builder.toolchain.flags import assumed_flags, check_extra_flags, check_spelling, probe_flags
from builder.toolchain.interception import Interception
from builder.toolchain.profilers import Profiler, find_profiler
from tierwheel.compilers.command_lines import split_response_file
from tierwheel.compilers.instruction_sets import Ceiling
from tierwheel.errors import TierwheelError
from tierwheel.python.interpreter import Interpreter

_CXX = {".cpp", ".cc", ".cxx"}
_LANGUAGES = (("CXX", "C++", _CXX), ("CC", "C", {".c", ".pyx"}))
_FIRST_PROGRAM = re.compile(r"(?:\w+=\S*\s+)*([\w.+-]+)(?:\s|$)")
_BAZEL_OPTION = re.compile(r"""--(?:c|cxx|conly)opt[= ]["']?([^\s"']+)""")
_SHELL_WORDS = re.compile(
    r"[.:]|cd|export|set|unset|source|if|for|while|until|case|exec|eval|exit|trap|umask|ulimit"
    r"|command|echo|call|copy|del|md|mkdir|move|ren|rd|rmdir|type|pip3?|python[\d.]*"
)


def check_settings(job: Job) -> None:
    """What can be checked with no source and no compiler, and so for another platform too."""
    settings = job.settings
    if job.target.system not in (LINUX, MACOS, WINDOWS):
        raise TierwheelError(f"wheels cannot be repaired on {job.target.system}. Build on Linux")
    check_spelling(settings.flags, job.tier, "the recipe's flags")
    for name in ("CFLAGS", "CXXFLAGS"):
        flags = [flag for flag in settings.env.get(name, "").split() if "native" not in flag]
        check_spelling(flags, job.tier, f"the recipe's {name}")
    if settings.platform_tag:
        check_fits_target(settings.platform_tag, job.target)
    _check_toolchain_settings(job)
    if settings.modules and (job.target.system != LINUX or settings.steps):
        raise TierwheelError(
            "single modules are rebuilt on Linux, by the project's own build backend. "
            "Leave out --module, or the recipe's 'modules', to build the whole package"
        )
    if settings.assume_no_overflow and (job.target.system == WINDOWS or not is_intercepted(job)):
        raise TierwheelError(
            "this build inherits no -fwrapv from Python, so leave out --assume-no-overflow"
        )
    runs_bazel = any(re.search(r"\bbazel(isk)?\b.*\sbuild\s", step) for step in settings.steps)
    if runs_bazel and "bazel_flags" not in flag_placeholders_of(job):
        raise TierwheelError("Bazel would not get the tier's flags. Add {bazel_flags} to its step")
    if settings.train and (job.target.system == WINDOWS or not is_intercepted(job)):
        raise TierwheelError(
            f"{'a build on Windows' if is_intercepted(job) else 'a Bazel build'} cannot "
            "be trained. Leave out --train, or the recipe's 'train'"
        )


def preflight(inputs: Inputs) -> Interception:
    """Returns the way to the compilers, with the flags that they were found to accept."""
    settings = inputs.job.settings
    _check_project(inputs)
    _check_compilers_exist(inputs)
    _check_programs_exist(inputs)
    if settings.train:
        profiler_for(inputs)
    check_patches(settings.patches, inputs.source.tree.root)
    return replace(
        checked_interception(inputs.layout, inputs.compilers, inputs.interpreter, inputs.env),
        rust_target=inputs.rust[1] if inputs.rust else None,
        toolchains=inputs.toolchain.compilers.folder.parent if inputs.toolchain else None,
    )


def profiler_for(inputs: Inputs) -> Profiler:
    job, compiler, tree = inputs.job, inputs.main_compiler, inputs.source.tree
    other = inputs.compilers.get("CXX", compiler)
    if other.family != compiler.family and any(p.suffix in _CXX for p in tree.entries()):
        raise TierwheelError(
            f"one profile cannot serve both {compiler} and {other}. Name one family in CC and CXX"
        )
    if not inputs.compilers:
        raise missing_compiler("C", job.target)
    project = tree.root / job.package.subdirectory
    has_rust = needs_rust(project, job.settings.steps)
    return find_profiler(compiler, has_rust, inputs.layout.workspace, project, inputs.env)


def checked_interception(
    layout: JobLayout,
    found: Mapping[str, Compiler],
    interpreter: Interpreter,
    env: Mapping[str, str],
) -> Interception:
    """Drops the flags above the tier that Python was built with, and refuses the user's."""
    job = layout.job
    if not (probed := [compiler for name, compiler in found.items() if name != "FC"]):
        return unprobed_interception(layout, found)
    flags = probe_flags(probed, job.tier, job.target, env)
    ceiling, compilers = Ceiling(probed[0].program, flags.tier, env), dict(found)
    for variable, compiler in found.items():
        if not env.get(variable, "").strip():
            above = ceiling.flags_above(compiler.arguments)
            arguments = tuple(word for word in compiler.arguments if word not in above)
            compilers[variable] = replace(compiler, arguments=arguments)
    for_bazel = _BAZEL_OPTION.findall(" ".join(job.settings.steps))
    check_extra_flags(compilers, job.tier, flags.tier, job.settings.flags, for_bazel, env)
    own = split_response_file(interpreter.build_variables.get("CFLAGS", ""))
    return replace(
        unprobed_interception(layout, compilers),
        flags=flags,
        python_flags=own,
        python_flags_above=ceiling.flags_above(own),
    )


def unprobed_interception(layout: JobLayout, compilers: Mapping[str, Compiler]) -> Interception:
    job = layout.job
    flags = assumed_flags(main_compiler(compilers, job.target), job.tier, job.target)
    return Interception(job.tier, job.target, job.settings, layout.workspace, compilers, flags)


def _check_toolchain_settings(job: Job) -> None:
    if job.settings.glibc and job.target.system != LINUX:
        raise TierwheelError(
            f"glibc is for builds on Linux, and this is {job.target}. Leave out --glibc, or move "
            "the recipe's 'glibc' to an override with platform = \"linux\""
        )
    if job.settings.libraries and not (job.settings.glibc or job.settings.modules):
        raise TierwheelError(
            "'libraries' come with a fetched toolchain. Add glibc = \"2.28\", or pass --glibc 2.28"
        )


def _check_project(inputs: Inputs) -> None:
    package = inputs.job.package
    project = inputs.source.tree.root / package.subdirectory
    if not project.is_dir():
        raise TierwheelError(f"{package.source} has no folder {package.subdirectory}")
    # A patch may add the missing file.
    is_described = inputs.job.settings.steps or inputs.job.settings.patches
    if not is_described and not any(
        (project / n).is_file() for n in ("pyproject.toml", "setup.py")
    ):
        raise TierwheelError(
            f"{package.source} has no pyproject.toml or setup.py. "
            "Name the project's folder, or give it 'steps' in a recipe"
        )


def _check_compilers_exist(inputs: Inputs) -> None:
    for variable, language, suffixes in _LANGUAGES:
        if variable not in inputs.compilers and any(
            path.suffix in suffixes for path in inputs.source.tree.entries()
        ):
            raise missing_compiler(language, inputs.job.target)


def _check_programs_exist(inputs: Inputs) -> None:
    settings = inputs.job.settings
    if "{source}" in settings.env.get("PATH", ""):
        return  # Its programs do not exist yet.
    # A build requirement may bring a program of its own name.
    brought = set(map(name_in, settings.requires))
    brought.add("patchelf")  # Tierwheel lends its own.
    for step in settings.steps:
        program = match[1] if (match := _FIRST_PROGRAM.match(step)) else ":"
        is_known = _SHELL_WORDS.fullmatch(program) or program.lower() in brought
        if not is_known and not shutil.which(program, path=inputs.env.get("PATH", os.defpath)):
            raise TierwheelError(
                f"a step runs {program}, which is not on PATH. Install it, or list it in 'requires'"
            )
