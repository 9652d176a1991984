"""A profile-guided job: compile with counters, train, and compile again with the counts.

Training is the dear part, so a tier first tries a profile that another tier has left.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.building.backends import clear_workspace
from builder.building.cache import CachedWheel
from builder.building.compiling import Compiled, compile_wheel, whole_wheel
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.planning.preflight import preflight, profiler_for
from builder.building.portability.contents import binaries_holding
from builder.building.workspaces import remove_tree
from builder.inputs.recipes.placeholders import fill_command
from builder.project.environment import environment_in
from builder.toolchain.interception import Interception
from builder.toolchain.processes import CommandFailed, Runner
from builder.toolchain.profile_fit import Fit, compilations, fit_of
from builder.toolchain.profilers import Profiler
from builder.workload import PORT, Workload
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.tiers import tiers_for
from tierwheel.wheels.marker import UNTRAINED
from tierwheel.wheels.reader import read_wheel


@dataclass
class _NoMachineCode(Exception):
    """So there is nothing to train, and the first wheel is the result."""

    plain: Compiled


@dataclass
class Trainings:
    """Those of one run. The jobs of one package and Python take turns at one workspace."""

    # Set to train in place of each job's own `train`.
    trainer: Workload | None
    say: Callable[[str], None]
    # By the family of jobs, so that no other tier repeats a training that has failed.
    _failures: dict[tuple[str, str], str] = field(default_factory=dict)

    def compile(self, inputs: Inputs, interception: Interception, runner: Runner) -> Compiled:
        try:
            return self._compile(inputs, interception, runner)
        except _NoMachineCode as found:
            return found.plain

    def _compile(self, inputs: Inputs, interception: Interception, runner: Runner) -> Compiled:
        profiler, trainees = profiler_for(inputs), list(_trainees(inputs))

        def guided_by(trainee: Inputs) -> tuple[Compiled, Fit]:
            profile = inputs.cache.get(_profile_key(trainee)) or self._train(trainee, runner)
            return _compile_guided(inputs, interception, runner, profiler, profile)

        trained = [each for each in trainees if inputs.cache.get(_profile_key(each))]
        if not host_tier().runs(inputs.job.tier):
            for lender in [*trained, *trainees][:1]:
                compiled, fit = guided_by(lender)
                if fit.is_read:
                    return compiled
            clear_workspace(inputs)
            return _marked(compile_wheel(inputs, interception, runner), UNTRAINED)
        # Cargo hides the warnings that would tell of a misfit.
        if trained and trained[0] is not inputs and not profiler.has_rust:
            compiled, fit = guided_by(trained[0])
            if fit.is_exact:
                return compiled
            runner.announce(f"the profile of {trained[0].job.tier} does not fit this tier's code")
        compiled, fit = guided_by(inputs)
        if fit.misfits or not fit.is_used:
            self._report_own_misfit(inputs, fit)
        return compiled

    def _train(self, inputs: Inputs, runner: Runner) -> CachedWheel:
        if failure := self._failures.get(inputs.job.family):
            raise TierwheelError(failure)
        profiler = profiler_for(inputs)
        interception = replace(preflight(inputs), profile=profiler.instrumenting())
        clear_workspace(inputs)
        variables = profiler.build_saver(runner, inputs.env)
        activity = f"compiling {inputs.job.tier} for the training"
        compiled = compile_wheel(inputs, interception, runner, activity)
        if not compiled.facts:
            raise _NoMachineCode(compiled)
        wheel = whole_wheel(inputs, compiled, runner)
        remove_tree(profiler.counts)  # The build may have run programs of its own.
        try:
            _require_counters(wheel, profiler)
            command = str(inputs.job.settings.train)
            workload = self.trainer or workload_of(inputs, wheel, runner, [command])[0]
            runner.announce("training")
            workload.train(wheel, variables, profiler.under_load)
            if lost := _lost_processes(profiler, workload.environment.runner):
                self.say(
                    f"warning: {inputs.job}: {lost} of the training's processes were killed or "
                    "left running, so the profile lacks their work"
                )
        except TierwheelError as error:
            self._failures[inputs.job.family] = f"as for {inputs.job.tier}, {error}"
            raise
        profiler.merge(runner, inputs.env)
        archive = shutil.make_archive(str(profiler.profile), "zip", profiler.counts)
        counted = sorted(compilations(interception.journal, profiler.is_gcc))
        facts = {"tier": inputs.job.tier.name, "compilations": counted}
        return inputs.cache.put(_profile_key(inputs), Path(archive), facts)

    def _report_own_misfit(self, inputs: Inputs, fit: Fit) -> None:
        cause = "the second build found no counts for what it compiled"
        if fit.misfits:
            names = ", ".join(fit.misfits[:3])
            cause = f"the second build compiled {names} at another path, or from other code"
        advice = "Make the build use the same folders and generate the same code each time"
        if not fit.is_used:
            raise TierwheelError(f"the profile was never used: {cause}. {advice}")
        self.say(f"warning: {inputs.job}: a part of the profile was not used: {cause}. {advice}")


def _trainees(inputs: Inputs) -> Iterator[Inputs]:
    """This job in each tier that the host can run: its own, and then from the best down."""
    job, host = inputs.job, host_tier()
    if host.runs(job.tier):
        yield inputs
    for tier in reversed(tiers_for(job.target.architecture)):
        if tier != job.tier and host.runs(tier):
            sibling = inputs.for_tier(tier)
            if sibling.main_compiler == inputs.main_compiler:
                yield sibling


def workload_of(
    inputs: Inputs, wheel: Path, runner: Runner, commands: Sequence[str]
) -> list[Workload]:
    """Some of the recipe's commands, in one environment."""
    job, settings = inputs.job, inputs.job.settings
    environment = environment_in(
        job.package.project, inputs.interpreter, inputs.layout.training, runner, commands
    )
    if settings.test_requires or read_wheel(wheel).metadata.requires_dist:
        environment.install([str(wheel), *settings.test_requires], "installing for the training")
    environment.prefer([wheel])
    values = job.test_placeholders(environment.python)
    serve = settings.serve and fill_command(settings.serve, values, job.target)
    return [
        Workload(
            fill_command(command, values, job.target),
            job.package.folder,
            environment,
            settings.train_timeout.total_seconds(),
            "--train-timeout",
            name="the training",
            variables={"PYTHONDONTWRITEBYTECODE": "1"},
            serve=serve if PORT in command else None,
        )
        for command in commands
    ]


def _lost_processes(profiler: Profiler, runner: Runner) -> int:
    """How many took their counts with them. Raises if there are no counts at all."""
    notes = {path.name for path in profiler.notes.iterdir()}
    if not any(path.is_file() and path.stat().st_size for path in profiler.counts.rglob("*")):
        cause = "it never imported the package's compiled code. Make it use the package"
        if notes:
            cause = (
                "each process that loaded the package was killed by a signal, replaced by "
                "exec or left running. Let them end before the command does"
            )
        elif not profiler.has_saver:
            cause += ", and end normally: not by os._exit or a signal"
        raise CommandFailed(f"the training wrote no profile: {cause}", runner.tail())
    return len(notes - {"loaded"})


def _compile_guided(
    inputs: Inputs,
    interception: Interception,
    runner: Runner,
    profiler: Profiler,
    profile: CachedWheel,
) -> tuple[Compiled, Fit]:
    clear_workspace(inputs)
    shutil.unpack_archive(profile.wheel, profiler.profile)
    interception = replace(interception, profile=profiler.guiding())
    activity = f"compiling with the profile of {profile.facts['tier']}"
    compiled = compile_wheel(inputs, interception, runner, activity)
    if left := binaries_holding(compiled.wheel, profiler.counts):
        raise TierwheelError(
            f"the profile was never used: {left[0]} still holds the instrumented code. "
            "Make the build keep nothing outside its source folder"
        )
    fit = fit_of(interception.journal, profiler.is_gcc, profile.facts["compilations"])
    if interception.profile.rust:
        fit = replace(fit, is_used=True, is_read=True, is_exact=False)
    return _marked(compiled, profile.facts["tier"]), fit


def _require_counters(wheel: Path, profiler: Profiler) -> None:
    if not binaries_holding(wheel, profiler.counts):
        raise TierwheelError(
            f"there is nothing to train: no binary in the wheel was compiled by "
            f"{'rustc' if profiler.has_rust else profiler.compiler}. "
            "Make the build honour CC and CXX, or leave out --train"
        )


def _marked(compiled: Compiled, trained_on: str) -> Compiled:
    return replace(compiled, facts=compiled.facts and {**compiled.facts, "trained_on": trained_on})


def _profile_key(inputs: Inputs) -> str:
    return digest_of(inputs.key, "profile")
