"""One environment, its installer, and the view that they install from."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from client_plugin.installers.arguments import Arguments
from client_plugin.installers.child import running
from client_plugin.installers.compiling import private_pip_cache, wrap_compilers
from client_plugin.installers.netrc import lend_token
from client_plugin.installers.programs import Command, Installer, find_installer
from client_plugin.installers.requirements import InstallRequest
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient, connect
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import read_pip_settings
from tierwheel.tiers import Tier, lowest

_SITE_FOLDERS = ("lib*/*/*-packages", "local/lib*/*/*-packages", "Lib/site-packages")


class Installation(NamedTuple):
    interpreter: Interpreter
    installer: Installer
    arguments: Arguments
    client: IndexClient
    tier: Tier
    # A private folder, for the files that the installer is lent.
    scratch: Path

    @property
    def view(self) -> str:
        return self.client.access.view_url(self.tier)

    def start(
        self, command: Command, stdout: int | None = None
    ) -> AbstractContextManager["subprocess.Popen[bytes]"]:
        variables = lend_token(self.client.access, self.scratch) | command.variables
        variables |= self.installer.network_variables(self.client.network)
        return running(command.words, variables, stdout)

    @contextmanager
    def installing(self, request: InstallRequest) -> Iterator["subprocess.Popen[bytes]"]:
        """Runs the installer, and fails if the index or the token does not work.

        Left to itself, an installer would retry for long, ask for a password, or go on without
        the index. Where it is safe to stop pip, the index is tried while pip is still starting.
        """
        may_stop = self.installer.name == "pip" and self.client.access.token and request.needs_index
        if not may_stop:
            self.client.whoami()
        with self.start(self.install_command(request)) as child:
            if may_stop:
                try:
                    self.client.whoami()
                except TierwheelError:
                    child.terminate()
                    raise
            yield child

    def install_command(self, request: InstallRequest, *more: str) -> Command:
        words = [*request.words, *more]
        variables = (
            wrap_compilers(self.build_tier, self.scratch) if self.holds_builds(request) else {}
        )
        if self.installer.name == "pip" and (
            cache := private_pip_cache(self.arguments, self.scratch)
        ):
            words.append(f"--cache-dir={cache}")
            variables["PIP_CACHE_DIR"] = str(cache)  # For the pip that installs build requirements.
        only_deps = self.arguments.is_on("only-deps")
        command = self.installer.install(self.view, words, self.scratch, only_deps=only_deps)
        return Command(command.words, command.variables | variables)

    def holds_builds(self, request: InstallRequest) -> bool:
        """An editable build may call its compiler again, when the wrappers are long gone."""
        return sys.platform == "linux" and not request.has_editables

    @property
    def build_tier(self) -> Tier:
        """Never above this CPU, since a build may run what it has compiled."""
        return lowest([self.tier, host_tier()])

    def folders(self) -> list[Path]:
        """Where this install's packages are found."""
        target, root, prefix = (self._path(option) for option in ("target", "root", "prefix"))
        if target:
            return [target]
        if prefix:
            base = _under(root, prefix)
            return [folder for pattern in _SITE_FOLDERS for folder in sorted(base.glob(pattern))]
        first = [self.interpreter.user_site] if self.arguments.is_on("user") else []
        return [_under(root, folder) for folder in first + self.interpreter.path]

    def _path(self, option: str) -> Path | None:
        value = self.arguments.value(option)
        return absolute(value) if value else None


def absolute(typed: str) -> Path:
    """As pip reads a path: with ~ expanded, and links left alone."""
    return Path(os.path.normpath(Path(typed).expanduser().absolute()))


def _under(root: Path | None, path: Path) -> Path:
    return root / path.relative_to(path.anchor) if root else path


@contextmanager
def open_installation(
    args: argparse.Namespace, interpreter: Interpreter, tier: Tier, words: Sequence[str] = ()
) -> Iterator[Installation]:
    """`words` are for the installer."""
    installer = find_installer(args.installer, interpreter)
    settings = read_pip_settings(interpreter.prefix)
    arguments = Arguments(words, installer.settings(settings))
    client = connect(args, settings | arguments.network_settings)
    with tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        yield Installation(interpreter, installer, arguments, client, tier, Path(scratch))
