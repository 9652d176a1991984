"""Finds and runs the real programs that the tests drive."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Where .ci/run puts the programs that come from conda-forge.
TOOLS = ROOT / ".cache" / "tools" / "bin"
TIERWHEEL = [sys.executable, "-m", "tierwheel"]

needs_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def program(name):
    """The path of a program. A missing one skips the test, or fails it in CI."""
    search = os.pathsep.join(map(str, [Path(sys.executable).parent, os.environ["PATH"], TOOLS]))
    if found := shutil.which(name, path=search):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def run(*command, env=None, check=True, **options):
    """Run to the end, with `env` added to the environment. A failure shows the output."""
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
        **options,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def tierwheel(*args, **options):
    return run(*TIERWHEEL, *args, **options)


def refusal(*args, exit_code=1, **options):
    """Run `tierwheel` on bad input, and return the one line that it ends with."""
    result = tierwheel(*args, check=False, **options)
    assert result.returncode == exit_code, result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("error: "), result.stderr
    return last_line


def make_environment(folder, *, with_pip=False):
    """A virtual environment's interpreter. `with_pip` costs seconds; `pip --python` needs none."""
    venv.create(folder, with_pip=with_pip, symlinks=True)
    return Path(folder) / "bin" / "python"
