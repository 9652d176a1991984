"""A user's command, as `train`, `bench` and `optimize` run it: with some wheels put in."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import IO, Self

from builder.environment import Environment
from builder.toolchain.processes import CommandFailed, Descendants, TimedOut, tail_of
from builder.toolchain.profilers import counts_sent_to
from builder.toolchain.servers import Server, free_port, serving
from tierwheel.errors import UsageError

PORT = "{port}"

Wheels = Sequence[Path]
# It is entered once a server is warm, and left before the server is stopped.
UnderLoad = Callable[[], AbstractContextManager[object]]


class WheelsUnused(CommandFailed):
    pass


@dataclass(frozen=True)
class Run:
    # By the wall clock: of the command, which for a service is the load.
    seconds: float
    stdout: bytes
    # The end of both streams, for a person.
    tail: str = ""
    # Of the server under load, or else of the command and its children. Windows does not tell.
    cpu_seconds: float = 0
    is_served: bool = False
    # With a server's start, warm-up and end.
    whole_seconds: float = 0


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
    # Starts a server. `command` is then its load, and a run's own variables are the server's alone.
    serve: str | None = None

    def __post_init__(self) -> None:
        require_ports(self.command, self.serve)

    def doing(self, command: str) -> Self:
        """One that does not name the port is no load, and runs with no server."""
        return replace(self, command=command, serve=self.serve if PORT in command else None)

    def train(
        self, wheel: Path, variables: Mapping[str, str], under_load: UnderLoad = nullcontext
    ) -> None:
        """With a fixed seed for hashes, so that the same work gives the same profile."""
        seed = {"PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0")}
        seeded = replace(self, variables={**self.variables, **seed})
        with self.environment.holding([wheel]):
            seeded._run(variables, None, under_load)

    def time(
        self,
        wheels: Wheels,
        variables: Mapping[str, str] | None = None,
        under_load: UnderLoad = nullcontext,
    ) -> Run:
        """No other command may be running."""
        runner = self.environment.runner
        runner.start_log()
        with tempfile.TemporaryFile() as stdout, self.environment.holding(wheels):
            descendants, before, started = Descendants(), _childrens_seconds(), monotonic()
            try:
                seconds, servers_seconds = self._run(variables or {}, stdout, under_load)
            except CommandFailed as failure:
                failure.tail = f"{tail_of(stdout)}\n{failure.tail}".strip()
                raise
            finally:
                descendants.end()  # What one run leaves behind would slow the next.
            cpu_seconds = servers_seconds if self.serve else _childrens_seconds() - before
            tail = f"{tail_of(stdout)}\n{runner.tail()}".strip()
            stdout.seek(0)
            whole = monotonic() - started if self.serve else seconds
            return Run(seconds, stdout.read(), tail, cpu_seconds, bool(self.serve), whole)

    def _run(
        self, variables: Mapping[str, str], stdout: IO[bytes] | None, under_load: UnderLoad
    ) -> tuple[float, float]:
        """Returns the command's seconds, and the CPU seconds that a server spent on it."""
        sign_of_use = self.environment.sign_of_use()
        if not self.serve:
            seconds = self._run_command(self.command, variables, stdout)
            self._require_use(sign_of_use, self.name, self.command)
            return seconds, 0
        port = free_port()
        serve, load = (each.replace(PORT, str(port)) for each in (self.serve, self.command))
        env, runner = self._variables(variables), self.environment.runner
        with serving(serve, env, self.folder, runner) as server:
            server.await_port(port, self.timeout)
            server.await_rest()
            self._require_use(sign_of_use, "the server", serve)
            self._load(server, load, None)  # The warm-up.
            before = server.await_rest()
            with under_load():
                seconds = self._load(server, load, stdout)
                spent = server.await_rest() - before
            server.require_no_crash()
        return seconds, spent

    def _load(self, server: Server, load: str, stdout: IO[bytes] | None) -> float:
        # The load may use the instrumented wheel too.
        with tempfile.TemporaryDirectory(prefix="tierwheel-load-") as aside:
            try:
                return self._run_command(load, counts_sent_to(aside), stdout, server.require_alive)
            except CommandFailed:
                server.require_no_fault()
                raise

    def _run_command(
        self,
        command: str,
        variables: Mapping[str, str],
        stdout: IO[bytes] | None,
        watch: Callable[[], None] = lambda: None,
    ) -> float:
        env, runner = self._variables(variables), self.environment.runner
        try:
            return runner.run(
                self.name, command, env, self.folder, True, self.timeout, stdout, watch
            )
        except TimedOut as error:
            way_out = f"Make it end sooner, or raise {self.timeout_flag}"
            raise TimedOut(f"{error}. {way_out}", error.tail) from error

    def _variables(self, more: Mapping[str, str]) -> dict[str, str]:
        # `uv run` would otherwise sync the project's own environment, and run in that.
        uv = {"UV_PROJECT_ENVIRONMENT": str(self.environment.folder), "UV_NO_SYNC": "1"}
        return self.environment.variables({**uv, **self.variables, **more})

    def _require_use(self, sign_of_use: Path, name: str, command: str) -> None:
        if not sign_of_use.exists() and not self.environment.has_program_for(command):
            raise WheelsUnused(
                f"{name} never started the Python that has the wheel. Begin it with "
                "`python` or a package's script, and do not activate an environment in it",
                "" if self.serve else self.environment.runner.tail(),
            )


def require_ports(command: str, serve: str | None) -> None:
    for name, text in {"server": serve, "load": command}.items():
        if serve and PORT not in str(text):
            raise UsageError(
                f"the {name}'s command has no {PORT}: {text}. Each run takes a free port, "
                f"so write {PORT} in place of the port's number"
            )


def _childrens_seconds() -> float:
    if sys.platform == "win32":
        return 0
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
