"""The commands that make pip or uv install from one view, and from no other index."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from client_plugin.installers.arguments import Arguments
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.http.network import Network
from tierwheel.python.interpreter import Interpreter
from tierwheel.settings import setting


class Command(NamedTuple):
    words: list[str]
    variables: dict[str, str]


class Pip:
    name = "pip"
    # Whether it can replace a package under --target, --prefix, --root or --user.
    replaces_anywhere = False

    def __init__(self, *program: str) -> None:
        self.program = program

    def install(
        self, view: str, words: Sequence[str], scratch: Path, *, only_deps: bool = False
    ) -> Command:
        # An index in a requirements file beats the flag. One in the last file beats them all,
        # and drops every extra index as well.
        last = scratch / "index.txt"
        last.write_text(f"--index-url {view}\n", encoding="utf-8")
        flag = "-c" if only_deps else "-r"  # pip refuses -r beside --only-deps.
        command = [*self.program, "install", "--index-url", view, *words, flag, str(last)]
        return Command(command, pip_variables(view))

    def reinstall(self, view: str, pins: Path, words: Sequence[str]) -> Command:
        flags = ["--force-reinstall", "--no-deps", "--require-hashes", "--no-warn-conflicts"]
        command = self.install(view, [*words, *flags, "-r", str(pins)], pins.parent)
        # A requirements file in pip's own settings would be reinstalled too.
        overruled = {"PIP_REQUIREMENT": os.devnull, "PIP_ONLY_DEPS": "0"}
        return Command(command.words, command.variables | overruled)

    def network_variables(self, network: Network) -> dict[str, str]:
        return network.pip_variables

    def settings(self, pip_settings: dict[str, str]) -> dict[str, str]:
        """What applies to an install without being typed, under pip's names."""
        return pip_settings


class Uv:
    name = "uv"
    replaces_anywhere = True

    def __init__(self, program: str, python: Path) -> None:
        self.program = (program, "pip", "install", "--python", str(python))

    def install(
        self, view: str, words: Sequence[str], scratch: Path, *, only_deps: bool = False
    ) -> Command:
        # The first flag puts the view ahead of every other index. The second displaces PyPI.
        indexes = ["--index", view, "--default-index", view]
        return Command([*self.program, *indexes, *words], {"UV_INDEX_STRATEGY": "first-index"})

    def reinstall(self, view: str, pins: Path, words: Sequence[str]) -> Command:
        # --require-hashes would refuse any constraint in uv's settings that is not a pin.
        flags = ["--reinstall", "--no-deps", "--verify-hashes", "--no-sources"]
        # These displace uv's variables, and keep an override in its files to the same version.
        flags += ["--constraints", str(pins), "--overrides", str(pins)]
        return self.install(view, [*words, *flags, "--requirements", str(pins)], pins.parent)

    def forget(self, projects: Sequence[str], arguments: Arguments) -> Command:
        about_the_cache = ("--cache-dir", "--config-file", "--no-config", "--project")
        flags = [word for word in arguments.carried() if word.startswith(about_the_cache)]
        # Without --force it waits for every other uv, and one of them may have started Tierwheel.
        return Command([self.program[0], "cache", "clean", "-q", "--force", *flags, *projects], {})

    def network_variables(self, network: Network) -> dict[str, str]:
        return network.uv_variables

    def settings(self, pip_settings: dict[str, str]) -> dict[str, str]:
        variables = {
            "constraint": "UV_CONSTRAINT",
            "overrides": "UV_OVERRIDE",
            "require-hashes": "UV_REQUIRE_HASHES",
            "exclude-newer": "UV_EXCLUDE_NEWER",
            "config-file": "UV_CONFIG_FILE",
            "no-config": "UV_NO_CONFIG",
        }
        return {option: os.environ.get(name, "") for option, name in variables.items()}


Installer = Pip | Uv


def pip_variables(view: str) -> dict[str, str]:
    """Variables beat pip's files, but an empty one is ignored: so the extra index is the view."""
    return {"PIP_INDEX_URL": view, "PIP_EXTRA_INDEX_URL": view, "PIP_NO_INDEX": "0"}


def add_installer_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--installer",
        metavar="pip|uv",
        help="default: TIERWHEEL_INSTALLER, else pip, or uv where there is no pip",
    )


def find_installer(flag: str | None, interpreter: Interpreter) -> Installer:
    finders = {"pip": _find_pip, "uv": _find_uv}
    chosen = (setting("installer", flag) or "").lower()
    if chosen and chosen not in finders:
        raise UsageError(f"there is no installer {chosen!r}. Choose from: {', '.join(finders)}")
    names = [chosen] if chosen else list(finders)
    for name in names:
        if installer := finders[name](interpreter):
            return installer
    raise TierwheelError(
        f"cannot find {' or '.join(names)}. Install it in Tierwheel's environment or on PATH"
    )


def _find_pip(interpreter: Interpreter) -> Installer | None:
    return Pip(*program) if (program := interpreter.pip) else None


def _find_uv(interpreter: Interpreter) -> Installer | None:
    beside = (interpreter.executable.parent, Path(sys.executable).parent)
    found = [shutil.which("uv"), *(shutil.which("uv", path=folder) for folder in beside)]
    program = next(filter(None, found), None)
    return Uv(program, interpreter.executable) if program else None
