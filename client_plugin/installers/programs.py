"""How pip and uv are made to install from one view, and from no other index."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from client_plugin.installers.arguments import Arguments
from client_plugin.installers.child import running
from client_plugin.installers.compiling import private_pip_cache
from client_plugin.installers.installation import Installation, Running
from client_plugin.installers.requirements import InstallRequest
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.index.client import connect
from tierwheel.index.netrc import lend_token
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.settings import setting
from tierwheel.tiers import Tier


class Pip(Installation):
    name = "pip"

    def start(
        self, words: Sequence[str], variables: Mapping[str, str], stdout: int | None = None
    ) -> Running:
        # An index in a requirements file beats the flag. One in the last file beats them all,
        # and drops every extra index as well.
        last = self.scratch / "index.txt"
        last.write_text(f"--index-url {self.view}\n", encoding="utf-8")
        flag = "-c" if self.arguments.is_on("only-deps") else "-r"  # pip refuses -r beside it.
        command = [*self.program, "install", "--index-url", self.view, *words, flag, str(last)]
        ours = lend_token(self.client.access, self.scratch) | self.client.network.pip_variables
        if self._cache:
            command.append(f"--cache-dir={self._cache}")
            ours["PIP_CACHE_DIR"] = str(self._cache)  # For the pip of the build requirements.
        return running(command, {**ours, **pip_variables(self.view), **variables}, stdout)

    def reinstall(self, pins: Path, words: Sequence[str], variables: Mapping[str, str]) -> Running:
        flags = ["--force-reinstall", "--no-deps", "--require-hashes", "--no-warn-conflicts"]
        # A requirements file in pip's own settings would be reinstalled too.
        overruled = {"PIP_REQUIREMENT": os.devnull, "PIP_ONLY_DEPS": "0", **variables}
        return self.start([*words, *flags, "-r", str(pins)], overruled, sys.stderr.fileno())

    def install(self, request: InstallRequest) -> Running:
        may_stop = self.client.access.token and request.needs_index
        return self._trying_meanwhile(request) if may_stop else super().install(request)

    @contextmanager
    def _trying_meanwhile(self, request: InstallRequest) -> Iterator["subprocess.Popen[bytes]"]:
        """Where it is safe to stop pip, the index is tried while pip is still starting."""
        with self.start(request.words, self.build_variables(request)) as child:
            try:
                self.client.whoami()
            except TierwheelError:
                child.terminate()
                raise
            yield child

    @cached_property
    def _cache(self) -> Path | None:
        return private_pip_cache(self.arguments, self.scratch)


class Uv(Installation):
    name = "uv"

    def start(
        self, words: Sequence[str], variables: Mapping[str, str], stdout: int | None = None
    ) -> Running:
        command = [*self.program, "pip", "install", "--python", str(self.interpreter.executable)]
        # The first flag puts the view ahead of every other index. The second displaces PyPI.
        command += ["--index", self.view, "--default-index", self.view, *words]
        ours = lend_token(self.client.access, self.scratch) | self.client.network.uv_variables
        return running(command, {**ours, "UV_INDEX_STRATEGY": "first-index", **variables}, stdout)

    def reinstall(self, pins: Path, words: Sequence[str], variables: Mapping[str, str]) -> Running:
        # --require-hashes would refuse any constraint in uv's settings that is not a pin.
        flags = ["--reinstall", "--no-deps", "--verify-hashes", "--no-sources"]
        # These displace uv's variables, and keep an override in its files to the same version.
        flags += ["--constraints", str(pins), "--overrides", str(pins), "--requirements", str(pins)]
        return self.start([*words, *flags], variables, sys.stderr.fileno())

    def forget(self, projects: Sequence[str]) -> Running:
        about_the_cache = ("--cache-dir", "--config-file", "--no-config", "--project")
        flags = [word for word in self.arguments.carried() if word.startswith(about_the_cache)]
        # Without --force it waits for every other uv, and one of them may have started Tierwheel.
        return running([*self.program, "cache", "clean", "-q", "--force", *flags, *projects], {})


def pip_variables(view: str) -> dict[str, str]:
    """Variables beat pip's files, but an empty one is ignored: so the extra index is the view."""
    return {"PIP_INDEX_URL": view, "PIP_EXTRA_INDEX_URL": view, "PIP_NO_INDEX": "0"}


@contextmanager
def open_installation(
    args: argparse.Namespace, interpreter: Interpreter, tier: Tier, words: Sequence[str] = ()
) -> Iterator[Installation]:
    """`words` are for the installer."""
    kind, program = _find_installer(args.installer, interpreter)
    pips = settings = read_pip_settings(interpreter.prefix)
    if kind is Uv:
        from client_plugin.installers.uv_settings import read_uv_settings  # pip starts sooner.

        settings = read_uv_settings(words)
    arguments = Arguments(words, settings)
    client = connect(args, pips | arguments.network_settings)
    with tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        yield kind(program, interpreter, arguments, client, tier, Path(scratch))


def _find_installer(flag: str | None, python: Interpreter) -> tuple[type[Pip | Uv], list[str]]:
    chosen = (setting("installer", flag) or "").lower()
    if chosen not in ("", Pip.name, Uv.name):
        raise UsageError(f"there is no installer {chosen!r}. Choose from: pip, uv")
    if chosen != Uv.name and (pip := python.pip):
        return Pip, pip
    for folder in (None, python.executable.parent, Path(sys.executable).parent):
        if chosen != Pip.name and (uv := shutil.which("uv", path=folder)):
            return Uv, [uv]
    raise TierwheelError(
        f"cannot find {chosen or 'pip or uv'}. Install it in Tierwheel's environment or on PATH"
    )
