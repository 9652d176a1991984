"""One environment, its installer, and the view that they install from."""

import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from client_plugin.installers.arguments import Arguments
from client_plugin.installers.compiling import wrap_compilers
from client_plugin.installers.requirements import InstallRequest
from tierwheel.cpu.probes import host_tier
from tierwheel.index.client import IndexClient
from tierwheel.python.interpreter import Interpreter
from tierwheel.tiers import Tier, lowest

Running = AbstractContextManager["subprocess.Popen[bytes]"]

_SITE_FOLDERS = ("lib*/*/*-packages", "local/lib*/*/*-packages", "Lib/site-packages")


@dataclass
class Installation(ABC):
    name: ClassVar[str]

    program: Sequence[str]
    interpreter: Interpreter
    arguments: Arguments
    client: IndexClient
    tier: Tier
    # A private folder, for the files that the installer is lent.
    scratch: Path

    @abstractmethod
    def start(
        self, words: Sequence[str], variables: Mapping[str, str], stdout: int | None = None
    ) -> Running:
        """An install from the view, and from no other index."""

    @abstractmethod
    def reinstall(self, pins: Path, words: Sequence[str], variables: Mapping[str, str]) -> Running:
        """Of exactly what is pinned. It prints to standard error."""

    def install(self, request: InstallRequest) -> Running:
        """Fails if the index or the token does not work.

        Left to itself, an installer would retry for long, ask for a password, or go on without it.
        """
        self.client.whoami()
        return self.start(request.words, self.build_variables(request))

    @property
    def view(self) -> str:
        return self.client.access.view_url(self.tier)

    def build_variables(self, request: InstallRequest) -> dict[str, str]:
        return wrap_compilers(self.build_tier, self.scratch) if self.holds_builds(request) else {}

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
