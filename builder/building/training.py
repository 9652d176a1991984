"""Runs a recipe's training command against the instrumented wheel."""

import signal
from collections.abc import Mapping
from pathlib import Path

from builder.building.planning.inputs import Inputs
from builder.building.planning.layout import activated, inherited_variables, python_in
from builder.building.workspaces import create_environment, install
from builder.inputs.recipes.placeholders import fill_command
from builder.toolchain.processes import CommandFailed, Runner, TimedOut
from tierwheel.wheels.archive import open_archive

# Python puts a script's folder first on its path, and that may hold the package's own source.
_WHEEL_FIRST = """\
import os, sys
from importlib.machinery import PathFinder

class WheelFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {names!a}:
            return PathFinder.find_spec(name, [os.path.dirname(__file__)])

sys.meta_path.insert(0, WheelFirst)
"""
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def train(inputs: Inputs, runner: Runner, wheel: Path, variables: Mapping[str, str]) -> None:
    job, settings = inputs.job, inputs.job.settings
    assert settings.train
    python = python_in(inputs.layout.training, job.target)
    create_environment(inputs.interpreter, python, runner, [settings.train])
    install([str(wheel), *settings.test_requires], python, runner, "installing for the training")
    _put_wheel_first(wheel, inputs.layout.training)
    command = fill_command(settings.train, job.test_placeholders(python), job.target)
    env = {"PYTHONHASHSEED": "0", **activated(python, inherited_variables()), **variables}
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    try:
        timeout = settings.train_timeout.total_seconds()
        runner.run("training", command, env, job.package.folder, timeout=timeout)
    except TimedOut as error:
        raise CommandFailed(
            f"{error}. Make the command end by itself, or raise --train-timeout", error.tail
        ) from error
    except CommandFailed as error:
        # A shell reports its command's signal as 128 and that number.
        code = error.exit_code
        if name := _SIGNAL_NAMES.get(-code if code < 0 else code - 128):
            raise CommandFailed(
                f"the training was ended by the signal {name}. Make the command exit with code 0",
                error.tail,
            ) from error
        raise


def _put_wheel_first(wheel: Path, environment: Path) -> None:
    with open_archive(wheel) as archive:
        names = sorted({name.split("/")[0].split(".")[0] for name in archive.namelist()})
    for folder in environment.glob("lib/*/site-packages"):
        (folder / "_wheel_first.py").write_text(_WHEEL_FIRST.format(names=names))
        (folder / "_wheel_first.pth").write_text("import _wheel_first\n")
