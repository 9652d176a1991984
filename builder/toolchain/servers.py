"""Runs a user's server for the length of a load, and counts the CPU time of all its processes."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from builder.toolchain.processes import CommandFailed, Runner, Stopped, TimedOut, cause_of
from tierwheel.errors import UsageError

# For the server's Python to run as it starts.
HOOK = Path(__file__).with_name("server_hook.py")
_KEEPER = Path(__file__).with_name("server_keeper.py")
_POLL_SECONDS = 0.05
# For a server that neither listens nor computes, for one to fall idle, and for one to end.
_SILENT_SECONDS, _BUSY_SECONDS, _STOP_SECONDS = 60, 60, 10
# How long it must be idle. uvicorn takes 0.2 s to end a worker that has served its number of
# requests, and up to 5.5 s to start the next, which is part of that load's cost.
_REST_SECONDS, _REPLACING_SECONDS = 0.25, 6
# Of one core. Timers and heartbeats take less.
_IDLE_SHARE = 0.1
_WORKING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass
class Server:
    _keeper: "subprocess.Popen[bytes]"
    _runner: Runner
    # Where server_hook.py writes.
    _notes: Path
    # The processes that it had when it last came to rest.
    _resting: set[int] = field(default_factory=set)

    def runs_from(self, environment: Path) -> bool:
        """Whether a process of it is that environment's Python, or one of its compiled programs."""
        programs = (Path(f"/proc/{pid}/exe").resolve() for pid in self._resting)
        is_ours = (program.is_relative_to(environment.resolve()) for program in programs)
        return self._has_note(self._resting) or any(is_ours)

    def require_alive(self, when: str = "under load") -> None:
        if self._runner.stopping.is_set():
            raise Stopped
        if (code := self._keeper.poll()) is not None:
            raise CommandFailed(f"the server ended {when} ({cause_of(code)})", returncode=code)

    def await_port(self, port: int, timeout: float) -> None:
        started, silent = time.monotonic(), 0.0
        while not _accepts(port):
            self.require_alive("before it listened")
            silent += _POLL_SECONDS if self._is_idle() else 0
            if (waited := time.monotonic() - started) > timeout or silent > _SILENT_SECONDS:
                raise TimedOut(
                    f"the server did not listen on port {port} within {waited:.0f} seconds. "
                    "Have it listen on 127.0.0.1 or ::1, at {port}"
                )

    def await_rest(self) -> float:
        """Returns its CPU seconds so far. A worker may still be starting, or finishing a task."""
        deadline, quiet, living = time.monotonic() + _BUSY_SECONDS, 0.0, self._living()
        while quiet < (_REPLACING_SECONDS if len(living) < len(self._resting) else _REST_SECONDS):
            self.require_alive()
            is_idle, earlier, living = self._is_idle(), living, self._living()
            quiet = quiet + _POLL_SECONDS if is_idle and len(living) <= len(earlier) else 0
            if not quiet and time.monotonic() > deadline:
                raise TimedOut(
                    f"the server was still busy after {_BUSY_SECONDS} seconds with no load, so its "
                    "CPU time would not be the load's. Turn off its background work"
                )
        self.require_alive()
        # A master replaces a worker that died, and a load may pass over the lost request.
        if crash := (self._notes / "crashes").read_text(errors="replace"):
            raise CommandFailed("a process of the server crashed under load", crash[:1000])
        if self._has_note(self._resting - living):
            raise CommandFailed(
                "a process of the server was killed under load, so a part of the work was lost. "
                "See if it ran out of memory, or into the server's own timeout"
            )
        self._resting = living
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
                "Have it end on that signal"
            ) from None

    def _processes(self) -> list[psutil.Process]:
        """Parents first."""
        with suppress(psutil.NoSuchProcess):
            keeper = psutil.Process(self._keeper.pid)
            return [keeper, *keeper.children(recursive=True)]
        return []

    def _living(self) -> set[int]:
        living = set()
        for process in self._processes():
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    living.add(process.pid)
        return living

    def _has_note(self, pids: set[int]) -> bool:
        return any((self._notes / str(pid)).exists() for pid in pids)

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
    """No process of it is left after the block. A failure there gets the end of its output."""
    if sys.platform != "linux":
        raise UsageError("a service is measured on Linux alone. Leave out `serve` on this platform")
    with tempfile.TemporaryDirectory(prefix="tierwheel-server-") as notes:
        Path(notes, "crashes").touch()
        runner = replace(beside, log=Path(notes, "log"))
        keeper = [sys.executable, "-IS", str(_KEEPER), command]
        with runner.running(keeper, {**env, "TIERWHEEL_NOTES": notes}, folder, None) as started:
            try:
                yield (server := Server(started[0], runner, Path(notes)))
                server.stop()
            except CommandFailed as error:
                if said := runner.tail():
                    error.tail = f"{error.tail}\nThe server printed:\n{said}".strip()
                raise


def is_working(process: psutil.Process) -> bool:
    """Also where a busy machine keeps it waiting for a core."""
    with suppress(psutil.Error):
        return any(psutil.Process(thread.id).status() in _WORKING for thread in process.threads())
    return False


def _accepts(port: int) -> bool:
    for host in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return True
    return False
