"""Runs a job's commands into its log, and makes sure that none outlives the build."""

import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import psutil

from tierwheel.console import printable
from tierwheel.errors import TierwheelError

TAIL_LINES = 25
_TAIL_BYTES = 16 * 1024
_GRACE_SECONDS = 3
_PR_SET_CHILD_SUBREAPER = 36
_ILLEGAL_INSTRUCTION = re.compile(r"(?i)illegal instruction|SIGILL|ISA level is lower")
_ILLEGAL_INSTRUCTION_CODES = (-4, 128 + 4, 0xC000001D)


class CommandFailed(TierwheelError):
    def __init__(self, message: str, tail: str, exit_code: int = 0) -> None:
        super().__init__(message)
        self.tail = tail
        self.exit_code = exit_code

    @property
    def is_illegal_instruction(self) -> bool:
        is_said = self.exit_code and _ILLEGAL_INSTRUCTION.search(self.tail)
        return self.exit_code in _ILLEGAL_INSTRUCTION_CODES or bool(is_said)


class TimedOut(CommandFailed):
    pass


class Stopped(Exception):
    """The build was interrupted, so this job ends without a word."""


class Runner:
    """Runs the commands of one job."""

    def __init__(
        self, log: Path, stopping: threading.Event, announce: Callable[[str], None]
    ) -> None:
        self.log = log
        self._stopping = stopping
        self.announce = announce
        self._output_start = 0

    def start_log(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_bytes(b"")

    def run(
        self,
        activity: str,
        command: str | Sequence[str],
        env: Mapping[str, str],
        cwd: Path | None = None,
        is_brief: bool = False,
        limit: timedelta | None = None,
    ) -> None:
        """A string goes to the shell. `activity` reads like "compiling"."""
        if self._stopping.is_set():
            raise Stopped
        if not is_brief:
            self.announce(activity)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab", buffering=0) as log:
            shown = command if isinstance(command, str) else shlex.join(command)
            log.write(f"$ {printable(shown)}\n".encode(errors="replace"))
            self._output_start = log.tell()
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                umask=0o022 if os.name == "posix" else -1,
            )
        try:
            exit_code = process.wait(limit.total_seconds() if limit else None)
        except subprocess.TimeoutExpired as expired:
            root = psutil.Process(process.pid)
            for each in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    each.kill()
            process.wait()
            message = f"{activity} did not end within {expired.timeout:.0f} seconds"
            raise TimedOut(message, self.tail()) from None
        # Ctrl-C can reach the child before it reaches us.
        if self._stopping.wait(0.2 if exit_code else 0):
            raise Stopped
        if exit_code:
            message = f"{activity} failed (exit code {exit_code})"
            raise CommandFailed(message, self.tail(), exit_code)

    def tail(self, lines: int = TAIL_LINES) -> str:
        """The end of what the latest command printed."""
        with self.log.open("rb") as log:
            log.seek(max(self._output_start, self.log.stat().st_size - _TAIL_BYTES))
            text = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", log.read().decode(errors="replace"))
        return "\n".join(text.strip().splitlines()[-lines:])


class Descendants:
    """Every process that is started from now on, even one that turns itself into a daemon."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children(recursive=True))
        if sys.platform == "linux":
            import ctypes

            # Orphans such as Bazel's server then become our children, and not those of init.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def bury_daemons(self) -> None:
        """Does init's job, or `bazel shutdown` would wait for a server that is already dead."""
        for process in self._list() if sys.platform == "linux" else ():
            with suppress(OSError, psutil.Error):
                if process.status() == psutil.STATUS_ZOMBIE and os.getsid(process.pid) != os.getsid(
                    0
                ):
                    os.waitpid(process.pid, os.WNOHANG)

    def end(self) -> None:
        # Again and again, since a process can start another as it goes.
        for ending in (psutil.Process.terminate, *[psutil.Process.kill] * 3):
            for process in (processes := self._list()):
                with suppress(psutil.Error):
                    ending(process)
            psutil.wait_procs(processes, timeout=_GRACE_SECONDS)

    def _list(self) -> list[psutil.Process]:
        return [p for p in psutil.Process().children(recursive=True) if p not in self._earlier]


@contextmanager
def ending_like_ctrl_c() -> Iterator[None]:
    """A CI system cancels with SIGTERM, and a closed terminal with SIGHUP."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays ignored.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
