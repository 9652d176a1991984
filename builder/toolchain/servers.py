"""Runs a user's server for the length of a load, and counts the CPU time of all its processes."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from builder.toolchain.processes import CommandFailed, Runner, Stopped, TimedOut, cause_of
from tierwheel.errors import UsageError

_KEEPER = Path(__file__).with_name("server_keeper.py")
_POLL_SECONDS = 0.05
# For a server that neither listens nor computes, for one to fall idle, and for one to end.
_SILENT_SECONDS, _BUSY_SECONDS, _STOP_SECONDS = 30, 60, 10
# How long it must be idle. uvicorn takes 0.2 s to end a worker that has served its number of
# requests, and up to 5.5 s to start the next, which is part of that load's cost.
_REST_SECONDS, _REPLACING_SECONDS = 0.25, 6
# Of one core. Timers and heartbeats take less.
_IDLE_SHARE = 0.1
_WORKING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
# What Python's fault handler prints.
_CRASH = b"Fatal Python error: "


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass
class Server:
    _keeper: "subprocess.Popen[bytes]"
    _runner: Runner
    _failure: Path
    # How many processes it had when it last came to rest.
    _headcount: int = 0

    def require_alive(self, when: str = "under load") -> None:
        if self._runner.stopping.is_set():
            raise Stopped
        if self._keeper.poll() is not None or self._failure.exists():
            code = int(self._failure.read_text()) if self._failure.exists() else 0
            message = f"the server ended {when} ({cause_of(code)})"
            raise CommandFailed(message, self._runner.tail(), code)

    def require_no_crash(self) -> None:
        """A master replaces a worker that crashed, and a load may pass over the lost request."""
        _, crash, rest = self._runner.log.read_bytes().partition(_CRASH)
        if crash:
            last_words = (crash + rest[:1000]).decode(errors="replace")
            raise CommandFailed("a process of the server crashed under load", last_words)

    def require_no_fault(self) -> None:
        """After a load has failed, which it can do a moment before its server is seen to end."""
        time.sleep(10 * _POLL_SECONDS)
        self.require_alive()
        self.require_no_crash()

    def await_port(self, port: int, timeout: float) -> None:
        started = worked = time.monotonic()
        while not _accepts(port):
            self.require_alive("before it listened")
            if not self._is_idle():
                worked = time.monotonic()
            if (now := time.monotonic()) > min(started + timeout, worked + _SILENT_SECONDS):
                raise TimedOut(
                    f"the server did not listen on 127.0.0.1:{port} within {now - started:.0f} "
                    "seconds. Have it listen on 127.0.0.1, at {port}",
                    self._runner.tail(),
                )

    def await_rest(self) -> float:
        """Returns its CPU seconds so far. A worker may still be starting, or finishing a task."""
        started = worked = time.monotonic()
        while time.monotonic() - worked < self._patience():
            self.require_alive()
            if self._is_idle():
                continue
            if (worked := time.monotonic()) - started > _BUSY_SECONDS:
                raise TimedOut(
                    f"the server was still busy after {_BUSY_SECONDS} seconds with no load, so its "
                    "CPU time would not be the load's. Turn off its background work",
                    self._runner.tail(),
                )
        self.require_alive()
        self._headcount = self._count_living()
        return self._cpu_seconds()

    def stop(self) -> None:
        for process in self._processes():
            with suppress(psutil.Error):
                process.terminate()
        try:
            self._keeper.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            raise CommandFailed(
                f"the server still ran {_STOP_SECONDS} seconds after SIGTERM, and was killed. "
                "Have it end on that signal",
                self._runner.tail(),
            ) from None

    def _processes(self) -> list[psutil.Process]:
        """Parents first."""
        with suppress(psutil.NoSuchProcess):
            keeper = psutil.Process(self._keeper.pid)
            return [keeper, *keeper.children(recursive=True)]
        return []

    def _patience(self) -> float:
        is_short_handed = self._count_living() < self._headcount
        return _REPLACING_SECONDS if is_short_handed else _REST_SECONDS

    def _count_living(self) -> int:
        living = 0
        for process in self._processes():
            with suppress(psutil.Error):
                living += process.status() != psutil.STATUS_ZOMBIE
        return living

    def _cpu_seconds(self) -> float:
        """A worker that has ended is in its parent's count."""
        seconds = 0.0
        for process in self._processes():
            with suppress(psutil.Error, OSError):
                times = process.cpu_times()
                # The id that clock_getcpuclockid gives. psutil's own figure is in steps of 10 ms.
                own = time.clock_gettime(~process.pid << 3 | 2)
                seconds += own + times.children_user + times.children_system
        return seconds

    def _is_idle(self) -> bool:
        before = self._cpu_seconds()
        time.sleep(_POLL_SECONDS)
        is_quiet = abs(self._cpu_seconds() - before) < _IDLE_SHARE * _POLL_SECONDS
        return is_quiet and not any(map(is_working, self._processes()))


@contextmanager
def serving(command: str, env: Mapping[str, str], folder: Path, beside: Runner) -> Iterator[Server]:
    """No process of it is left after the block."""
    if sys.platform != "linux":
        raise UsageError("a service is measured on Linux alone. Leave out `serve` on this platform")
    with tempfile.TemporaryDirectory(prefix="tierwheel-server-") as scratch:
        runner, failure = replace(beside, log=Path(scratch, "log")), Path(scratch, "failure")
        keeper = [sys.executable, "-IS", str(_KEEPER), command, str(failure)]
        with runner.running(keeper, {**env, "PYTHONFAULTHANDLER": "1"}, folder, None) as started:
            server = Server(started[0], runner, failure)
            try:
                yield server
            except CommandFailed as error:
                if not error.tail.endswith(said := runner.tail()):
                    error.tail = f"{error.tail}\nThe server printed:\n{said}".strip()
                raise
            server.stop()


def is_working(process: psutil.Process) -> bool:
    """Also where a busy machine keeps it waiting for a core."""
    with suppress(psutil.Error):
        return any(psutil.Process(thread.id).status() in _WORKING for thread in process.threads())
    return False


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0
