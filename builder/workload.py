"""A user's command, as `train`, `bench` and `optimize` run it: with some wheels put in."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from builder.environment import Environment
from builder.toolchain.processes import CommandFailed, Descendants, TimedOut, tail_of

Wheels = Sequence[Path]


@dataclass(frozen=True)
class Run:
    seconds: float
    stdout: bytes
    # The end of both streams, for a person.
    tail: str = ""


@dataclass(frozen=True)
class Workload:
    """What is installed, and from where, is the business of whoever makes `environment`."""

    command: str
    folder: Path
    environment: Environment
    timeout: float
    # The flag that raises the timeout.
    timeout_flag: str
    name: str = "the command"
    variables: Mapping[str, str] = field(default_factory=dict)

    def train(self, wheel: Path, variables: Mapping[str, str]) -> None:
        """With a fixed seed for hashes, so that the same work gives the same profile."""
        seed = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
        self._run([wheel], {**seed, **variables}, stdout=None)

    def time(self, wheels: Wheels, variables: Mapping[str, str] | None = None) -> Run:
        """No other command may be running."""
        runner, descendants = self.environment.runner, Descendants()
        runner.start_log()
        with tempfile.TemporaryFile() as stdout:
            try:
                seconds = self._run(wheels, variables or {}, stdout)
            except CommandFailed as failure:
                failure.tail = f"{tail_of(stdout)}\n{failure.tail}".strip()
                raise
            finally:
                descendants.end()  # What one run leaves behind would slow the next.
            stdout.seek(0)
            return Run(seconds, stdout.read(), f"{tail_of(stdout)}\n{runner.tail()}".strip())

    def _run(self, wheels: Wheels, variables: Mapping[str, str], stdout: IO[bytes] | None) -> float:
        environment, runner = self.environment, self.environment.runner
        env = environment.variables({**self.variables, **variables})
        with environment.holding(wheels):
            sign_of_use = environment.sign_of_use()
            try:
                seconds = runner.run(
                    self.name, self.command, env, self.folder, True, self.timeout, stdout
                )
            except TimedOut as error:
                way_out = f"Make it end sooner, or raise {self.timeout_flag}"
                raise TimedOut(f"{error}. {way_out}", error.tail) from error
            if not sign_of_use.exists() and not environment.has_program_for(self.command):
                raise CommandFailed(
                    f"{self.name} never started the Python that has the wheel. Begin it with "
                    "`python` or a package's script, and do not activate an environment in it",
                    runner.tail(),
                )
        return seconds
