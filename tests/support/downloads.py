"""The tests' only way off this machine: public packages, fetched once with the user's own pip."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

from filelock import FileLock

from tests.support.programs import ROOT

# Taken at import, before the tests clear pip's settings.
USER_ENVIRONMENT = dict(os.environ)
CACHE = Path(os.environ.get("TEST_DOWNLOADS") or ROOT / ".cache" / "downloads")


def wheelhouse(*pip_arguments):
    """A folder that `pip download` has filled, for PIP_FIND_LINKS."""

    def fill(folder):
        _pip(sys.executable, "download", "--dest", folder, *pip_arguments)

    return _once(("wheelhouse", *pip_arguments), fill)


def tool(*requirements):
    """The bin folder of an environment that holds these requirements alone."""

    def fill(folder):
        venv.create(folder, with_pip=True, symlinks=True)
        _pip(folder / "bin" / "python", "install", "--upgrade", *requirements)

    return _once(("tool", *requirements), fill) / "bin"


def _once(key, fill):
    folder = CACHE / hashlib.sha256(repr((sys.version, key)).encode()).hexdigest()[:16]
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.with_suffix(".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            folder.with_suffix(".done").touch()
    return folder


def _pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "--quiet", *arguments], env=USER_ENVIRONMENT, check=True)
