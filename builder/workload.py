"""A user's command, as `train`, `bench` and `optimize` run it: with some wheels put in."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

from builder.environment import Environment
from builder.toolchain.processes import CommandFailed, Descendants, TimedOut, tail_of
from builder.toolchain.profilers import counts_sent_to
from builder.toolchain.servers import HOOK, Server, free_port, serving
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
    # Looks for the files that it wrote, which takes long in a large folder.
    written: Callable[[], Sequence[Path]] = list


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

    def doing(self, command: str, serve: str | None = None) -> Self:
        """One that does not name the port is no load, and runs with no server."""
        serve = (serve or self.serve) if PORT in command else None
        return replace(self, command=command, serve=serve)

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
            descendants, before = Descendants(), _childrens_seconds()
            date = time.time()
            time.sleep(0.01)  # A file's date comes from a clock that can be a tick behind.
            started = time.monotonic()
            try:
                seconds, servers_seconds = self._run(variables or {}, stdout, under_load)
            except CommandFailed as failure:
                failure.tail = f"{tail_of(stdout)}\n{failure.tail}".strip()
                raise
            finally:
                descendants.end()  # What one run leaves behind would slow the next.
            stdout.seek(0)
            return Run(
                seconds,
                stdout.read(),
                tail=f"{tail_of(stdout)}\n{runner.tail()}".strip(),
                cpu_seconds=servers_seconds if self.serve else _childrens_seconds() - before,
                is_served=bool(self.serve),
                whole_seconds=time.monotonic() - started if self.serve else seconds,
                written=lambda: sorted(set(self._written_since(date))),
            )

    def _run(
        self, variables: Mapping[str, str], stdout: IO[bytes] | None, under_load: UnderLoad
    ) -> tuple[float, float]:
        """Returns the command's seconds, and the CPU seconds that a server spent on it."""
        environment = self.environment
        if not self.serve:
            sign_of_use = environment.sign_of_use()
            seconds = self._run_command(self.command, variables, stdout)
            if not sign_of_use.exists() and not environment.has_program_for(self.command):
                raise _unused(f"{self.name} never started", environment.runner.tail())
            return seconds, 0
        port = free_port()
        serve, load = (each.replace(PORT, str(port)) for each in (self.serve, self.command))
        environment.at_start_up("server", HOOK.read_text())
        with serving(serve, self._variables(variables), self.folder, environment.runner) as server:
            server.await_port(port, self.timeout)
            server.await_rest()
            if not server.runs_from(environment.folder):
                raise _unused("the server does not run in")
            before = self._load(server, load, None)[1]  # The warm-up.
            with under_load():
                seconds, after = self._load(server, load, stdout)
        return seconds, after - before

    def _load(self, server: Server, load: str, stdout: IO[bytes] | None) -> tuple[float, float]:
        """Returns its seconds, and the server's CPU seconds so far."""
        # The load may use the instrumented wheel too.
        with tempfile.TemporaryDirectory(prefix="tierwheel-load-") as aside:
            try:
                took = self._run_command(load, counts_sent_to(aside), stdout, server.require_alive)
            except CommandFailed as failure:
                if not isinstance(failure, TimedOut):
                    server.await_rest()  # It raises if the fault is the server's.
                raise
        return took, server.await_rest()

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

    def _written_since(self, date: float) -> Iterator[Path]:
        """Among the files that the command names, and those below its folder."""
        words = re.split(r"""[\s"'=>;]+""", self.command)
        paths = [self.folder / os.path.expanduser(word) for word in words]  # noqa: PTH111
        for parent, folders, names in os.walk(self.folder):
            if "pyvenv.cfg" in names or Path(parent) == self.environment.runner.log.parent:
                folders[:] = names = []
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            paths += (Path(parent, name) for name in names)
        for path in paths:
            with suppress(OSError):
                is_new = date <= path.stat().st_mtime <= time.time()
                if is_new and path.is_file() and os.access(path, os.R_OK):
                    yield path


def require_ports(command: str, serve: str | None) -> None:
    for name, text in {"server": serve, "load": command}.items():
        if serve and PORT not in str(text):
            raise UsageError(
                f"the {name}'s command has no {PORT}: {text}. Each run takes a free port, "
                f"so write {PORT} in place of the port's number"
            )


def _unused(what: str, tail: str = "") -> WheelsUnused:
    return WheelsUnused(
        f"{what} the Python that has the wheel. Begin it with `python` or a package's script, "
        "and have no script activate or name another environment",
        tail,
    )


def _childrens_seconds() -> float:
    if sys.platform == "win32":
        return 0
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
