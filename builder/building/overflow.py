"""Refuses --assume-no-overflow for code that overflows under the compiler's sanitizer."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

from builder.building.backends import clear_workspace
from builder.building.compiling import compile_wheel, whole_wheel
from builder.building.guiding import workload_of
from builder.building.package_tests import outcomes_of
from builder.building.planning.inputs import Inputs, digest_of, digests_of_files, words_of
from builder.building.planning.preflight import preflight
from builder.building.portability.contents import binaries_holding
from builder.building.workspaces import workspace
from builder.toolchain.compilers import Family
from builder.toolchain.interception import ProfileFlags
from builder.toolchain.processes import Runner
from builder.workload import Workload
from tierwheel.compilers.shims import EMPTY_ARCHIVE
from tierwheel.errors import TierwheelError

_SANITIZE = "-fsanitize=signed-integer-overflow"
_NOTES = "OVERFLOW_NOTES"


def commands_to_watch(inputs: Inputs) -> list[str]:
    settings = inputs.job.settings
    return list(dict.fromkeys(filter(None, (settings.train, settings.bench, settings.test))))


def check_overflow(inputs: Inputs, workloads: Sequence[Workload], runner: Runner) -> None:
    """`workloads` run in place of the recipe's commands. The job's tier must run on this CPU."""
    job = inputs.job
    commands = [each.command for each in workloads] or commands_to_watch(inputs)
    watched = [*commands, *filter(None, [workloads[0].serve if workloads else job.settings.serve])]
    scripts = digests_of_files(words_of(" ".join(watched)), job)
    key = digest_of("overflow", inputs.source_key, watched, scripts, job.settings.package_tests)
    with workspace(inputs.layout.workspace, runner.stopping):
        places = inputs.cache.once(key, lambda: _overflows(inputs, workloads, commands, runner))
    if places:
        raise TierwheelError(
            f"a signed integer overflows at {places}, so that code relies on wrapping. "
            "Leave out --assume-no-overflow"
        )


def _overflows(
    inputs: Inputs, workloads: Sequence[Workload], commands: Sequence[str], runner: Runner
) -> str:
    folder, compiler = inputs.layout.workspace, inputs.main_compiler
    clear_workspace(inputs)
    source, hook = files("builder.toolchain") / "overflow_notes.c", str(folder / "notes.o")
    command = [compiler.program, *compiler.arguments, "-fPIC", "-c", str(source), "-o", hook]
    runner.run("preparing the sanitizer", command, inputs.env, is_brief=True)
    is_gcc = compiler.family is Family.GCC
    (folder / "libubsan.a").write_bytes(EMPTY_ARCHIVE)  # The hook takes its place.
    flags = ProfileFlags(is_gcc, [_SANITIZE], hooks=[hook, f"-L{folder}"])
    interception = replace(preflight(inputs), profile=flags)
    compiled = compile_wheel(inputs, interception, runner, "compiling with the sanitizer")
    if not compiled.facts:
        return ""
    wheel = whole_wheel(inputs, compiled, runner)
    if not binaries_holding(wheel, _NOTES):
        raise TierwheelError(
            f"the sanitizer of {compiler} reached no binary, so nothing shows that none "
            "overflows. Leave out --assume-no-overflow"
        )
    runner.announce("watching for overflow")
    variables = {_NOTES: str(notes := folder / "overflows")}
    notes.touch()
    if commands and not workloads:
        workloads = workload_of(inputs, wheel, runner, commands)
    for workload in workloads:
        workload.train(wheel, variables)
    if inputs.job.settings.package_tests:
        outcomes_of(inputs, wheel, runner, variables)
    return ", ".join(sorted(set(notes.read_text("utf-8", "replace").splitlines()))[:3])
