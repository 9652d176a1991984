"""Runs a command against the installed wheel, on the weakest CPU of its tier."""

import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from builder.building.planning.inputs import Inputs, digest_of, digests_of_files, words_of
from builder.building.planning.jobs import Job
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.recipes.targets import LINUX, Target
from builder.project.environment import environment_in
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.cpu.probes import host_tier
from tierwheel.files import sha256_of
from tierwheel.tiers import X86_64, Tier, highest


class Tested(StrEnum):
    NATIVE = "native"
    EMULATED = "emulated"
    NOT_RUN = "not run"


def smoke_test(inputs: Inputs, wheel: Path, runner: Runner) -> Tested:
    job, emulator, test = inputs.job, _emulator(inputs.job), inputs.job.settings.test or ""
    if not emulator and not host_tier().runs(job.tier):
        return Tested.NOT_RUN
    how = [test, job.settings.test_requires, digests_of_files(words_of(test), job), emulator]
    key = digest_of("test", sha256_of(wheel), inputs.interpreter.identity, how)
    return Tested(inputs.cache.once(key, lambda: _run(inputs, wheel, test, emulator, runner)))


def _run(inputs: Inputs, wheel: Path, test: str, emulator: list[str], runner: Runner) -> Tested:
    job, project = inputs.job, inputs.job.package.project
    with tempfile.TemporaryDirectory(prefix="tierwheel-test-") as scratch:
        environment = environment_in(project, inputs.interpreter, Path(scratch), runner, [test])
        environment.install([str(wheel), *job.settings.test_requires], "installing for the test")
        if project:  # pip has left the lock's wheel of that version in place.
            environment.put([wheel])
        python, sign_of_use = environment.python, environment.sign_of_use()
        command = fill_command(test, job.test_placeholders(python), job.target)
        if emulator:
            _emulate(python, emulator)
        activity = f"the test on an emulated {emulator[-1]}" if emulator else "the test"
        # Without PYTHONSAFEPATH, a source folder here would be imported in place of the wheel.
        variables = {"PYTHONSAFEPATH": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        environment.run(activity, command, job.package.folder, variables)
        if sign_of_use.exists():
            return Tested.EMULATED if emulator else Tested.NATIVE
        if environment.has_program_for(command):
            return Tested.NATIVE
        raise CommandFailed(
            "the test never started the Python that has the wheel. Begin the command with "
            "`python`, or add its program to a recipe's 'test-requires'",
            runner.tail(),
        )


def tiers_to_test(job: Job, contained: Sequence[Tier]) -> list[Tier]:
    """Those of a multi wheel that an emulator can bring out, and the one that this CPU takes."""
    native = highest(filter(host_tier().runs, contained))
    return [tier for tier in contained if tier == native or _emulator(replace(job, tier=tier))]


def _emulator(job: Job) -> list[str]:
    program, cpu = f"qemu-{job.target.architecture}", job.tier.qemu_cpu
    qemu = shutil.which(program) or shutil.which(f"{program}-static")
    applies = job.target == Target(LINUX, job.tier.architecture or X86_64)
    return [qemu, "-cpu", cpu] if qemu and cpu and applies else []


def _emulate(python: Path, emulator: list[str]) -> None:
    """A child process escapes qemu, so the emulation goes into the environment's `python`.

    It then holds for a shell's commands, for installed scripts and for `sys.executable`.
    """
    real = python.resolve()
    # An interpreter finds its environment by the path that it was started with.
    script = f'#!/bin/sh\nexec {shlex.join([*emulator, "-0", str(python), str(real)])} "$@"\n'
    for link in [program for program in python.parent.iterdir() if program.resolve() == real]:
        link.unlink()
        link.write_text(script)
        link.chmod(0o755)
