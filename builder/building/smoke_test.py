"""Runs a command against the installed wheel, on the weakest CPU of its tier."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path

from builder.building.planning.inputs import Inputs, digest_of, digests_of_files, words_of
from builder.building.planning.jobs import Job
from builder.building.planning.layout import activated, inherited_variables, python_in
from builder.building.workspaces import create_environment, install
from builder.inputs.recipes.placeholders import fill_command
from builder.inputs.recipes.targets import LINUX, WINDOWS, Target
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.cpu.probes import host_tier
from tierwheel.files import sha256_of
from tierwheel.tiers import X86_64, Tier, highest


class Tested(StrEnum):
    NATIVE = "native"
    EMULATED = "emulated"
    NOT_RUN = "not run"


def smoke_test_key(inputs: Inputs, wheel: Path) -> str:
    job = inputs.job
    words = words_of(job.settings.test or "")
    return digest_of(
        [sha256_of(wheel), inputs.interpreter.identity],
        [job.settings.test, job.settings.test_requires, digests_of_files(words, job)],
        bool(_emulator(job)) or host_tier().runs(job.tier),
        _emulator(job),
    )


def smoke_test(inputs: Inputs, wheel: Path, runner: Runner) -> Tested:
    job, emulator = inputs.job, _emulator(inputs.job)
    if not emulator and not host_tier().runs(job.tier):
        return Tested.NOT_RUN
    with tempfile.TemporaryDirectory(prefix="tierwheel-test-") as scratch:
        python, started = python_in(Path(scratch) / "env", job.target), Path(scratch) / "started"
        create_environment(inputs.interpreter, python, runner, [job.settings.test or ""])
        install(
            [str(wheel), *job.settings.test_requires], python, runner, "installing for the test"
        )
        command = fill_command(job.settings.test or "", job.test_placeholders(python), job.target)
        # Without PYTHONSAFEPATH, a source folder here would be imported in place of the wheel.
        env = activated(python, inherited_variables()) | {"PYTHONSAFEPATH": "1"}
        env["PYTHONDONTWRITEBYTECODE"] = "1"
        if job.target.system == WINDOWS:
            runner.run("the test", command, env, job.package.folder)
            return Tested.NATIVE
        _intercept_python(python, emulator, started)
        activity = f"the test on an emulated {emulator[-1]}" if emulator else "the test"
        runner.run(activity, command, env, job.package.folder)
        if started.exists():
            return Tested.EMULATED if emulator else Tested.NATIVE
        if command.split()[0] in os.listdir(python.parent):  # noqa: PTH208
            return Tested.NATIVE  # A compiled program from the wheel.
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


def _intercept_python(python: Path, emulator: list[str], started: Path) -> None:
    """A child process escapes qemu, so the emulation goes into the environment's `python`.

    It then holds for a shell's commands, for installed scripts and for `sys.executable`.
    """
    real = python.resolve()
    # An interpreter finds its environment by the path that it was started with.
    inner = python.with_name("python-real")
    inner.symlink_to(real)
    start = [*emulator, "-0", str(python), str(real)] if emulator else [str(inner)]
    script = f'#!/bin/sh\n: > {shlex.quote(str(started))}\nexec {shlex.join(start)} "$@"\n'
    for link in [p for p in python.parent.iterdir() if p != inner and p.resolve() == real]:
        link.unlink()
        link.write_text(script)
        link.chmod(0o755)
