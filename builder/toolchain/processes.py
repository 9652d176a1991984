"""Runs commands into a log, and makes sure that none outlives Tierwheel."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

from tierwheel.console import printable, progress
from tierwheel.errors import TierwheelError

TAIL_LINES = 25
_TAIL_BYTES = 16 * 1024
_MAX_OUTPUT_BYTES = 256 * 1024**2
_NO_ROOM_BYTES = 1024**2
_WATCH_SECONDS, _GRACE_SECONDS = 0.25, 3
_PR_SET_CHILD_SUBREAPER = 36
_RESOURCE_TRACKER = "from multiprocessing.resource_tracker import"
_ILLEGAL_INSTRUCTION = re.compile(r"(?i)illegal instruction|SIGILL|ISA level is lower")
_ILLEGAL_INSTRUCTION_CODES = (-4, 128 + 4, 0xC000001D)
# A shell reports its child's signal as 128 and the signal's number.
_SIGNALS = {code: each.name for each in signal.Signals for code in (-each, 128 + each)}

# A string goes to the shell.
Command = str | Sequence[str]


class CommandFailed(TierwheelError):
    def __init__(self, message: str, tail: str = "", returncode: int = 0) -> None:
        super().__init__(message)
        self.tail = tail
        self.returncode = returncode

    def show_output(self) -> None:
        for line in self.tail.splitlines():
            progress(f"  | {line}")

    @property
    def is_illegal_instruction(self) -> bool:
        is_said = self.returncode and _ILLEGAL_INSTRUCTION.search(self.tail)
        return self.returncode in _ILLEGAL_INSTRUCTION_CODES or bool(is_said)


class TimedOut(CommandFailed):
    pass


class OutOfSpace(CommandFailed):
    """No fault of the command's."""


class Stopped(Exception):
    """The build was interrupted, so this job ends without a word."""


@dataclass
class Runner:
    """Runs commands, one at a time."""

    log: Path
    stopping: threading.Event = field(default_factory=threading.Event)
    announce: Callable[[str], None] = lambda _: None
    # So that a wheel's modes do not depend on who built it. -1 leaves the user's own.
    umask: int = 0o022 if os.name == "posix" else -1
    _output_start: int = 0

    def start_log(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        self.log.write_bytes(b"")

    def run(
        self,
        activity: str,
        command: Command,
        env: Mapping[str, str],
        cwd: Path | None = None,
        is_brief: bool = False,
        timeout: float | None = None,
        stdout: IO[bytes] | None = None,
        watch: Callable[[], None] = lambda: None,
    ) -> float:
        """Returns the seconds that it took. `activity` reads like "compiling".

        `watch` is called now and then, and ends the command by raising.
        """
        if self.stopping.is_set():
            raise Stopped
        if not is_brief:
            self.announce(activity)
        # A wait with a timeout polls, which would round the time up. So a thread waits with none.
        with ThreadPoolExecutor(1) as waiter, self.running(command, env, cwd, stdout) as started:
            process, start = started
            ending = waiter.submit(lambda: (process.wait(), time.perf_counter()))
            while not wait([ending], _WATCH_SECONDS).done:
                watch()
                if timeout and time.perf_counter() - start > timeout:
                    message = f"{activity} did not end within {timeout:g} seconds"
                    raise TimedOut(message, self.tail())
                if stdout and stdout.tell() + self.log.stat().st_size > _MAX_OUTPUT_BYTES:
                    message = f"{activity} printed more than {_MAX_OUTPUT_BYTES >> 20} MiB"
                    raise CommandFailed(message, self.tail())
        exit_code, end = ending.result()
        # Ctrl-C can reach the child before it reaches us.
        if self.stopping.wait(0.2 if exit_code else 0):
            raise Stopped
        if exit_code or stdout:  # Output that was cut short must not pass for an answer.
            self._require_room(activity, has_failed=bool(exit_code))
        if exit_code:
            raise CommandFailed(
                f"{activity} failed ({cause_of(exit_code)})", self.tail(), exit_code
            )
        return end - start

    @contextmanager
    def running(
        self, command: Command, env: Mapping[str, str], cwd: Path | None, stdout: IO[bytes] | None
    ) -> Iterator[tuple["subprocess.Popen[bytes]", float]]:
        """The process and when it began. It is stopped at the block's end, if it still runs."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab", buffering=0) as log:
            shown = command if isinstance(command, str) else shlex.join(command)
            log.write(f"$ {printable(shown)}\n".encode(errors="replace"))
            self._output_start, start = log.tell(), time.perf_counter()
            process = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout or log,
                stderr=log,
                umask=self.umask,
            )
        try:
            yield process, start
        finally:
            if process.returncode is None:
                with suppress(psutil.NoSuchProcess):
                    stop([psutil.Process(process.pid)])

    def tail(self, lines: int = TAIL_LINES) -> str:
        """The end of what the latest command printed."""
        with self.log.open("rb") as log:
            return tail_of(log, self._output_start, lines)

    def _require_room(self, activity: str, *, has_failed: bool) -> None:
        folders = (self.log.parent, Path(tempfile.gettempdir()))
        full = [folder for folder in folders if shutil.disk_usage(folder).free < _NO_ROOM_BYTES]
        # A program that cleans up after itself leaves room, and only its last words tell.
        if full or (has_failed and os.strerror(errno.ENOSPC) in self.tail()):
            disk = f"the disk of {full[0]}" if full else "a disk"
            raise OutOfSpace(
                f"{disk} is full, which stopped {activity}. Free some space", self.tail()
            )


def cause_of(exit_code: int) -> str:
    name = _SIGNALS.get(exit_code)
    return f"killed by {name}" if name else f"exit code {exit_code}"


def tail_of(file: IO[bytes], start: int = 0, lines: int = TAIL_LINES) -> str:
    file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
    text = re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", file.read().decode(errors="replace"))
    return "\n".join(text.strip().splitlines()[-lines:])


def stop(processes: list[psutil.Process]) -> None:
    """The one rule: they and all that they started get SIGTERM, and SIGKILL if they stay."""
    for ending in (psutil.Process.terminate, psutil.Process.kill):
        family = set(processes)
        for process in processes:
            with suppress(psutil.Error):
                family.update(process.children(recursive=True))
        for process in family:
            with suppress(psutil.Error):
                ending(process)
        _, processes = psutil.wait_procs(family, timeout=_GRACE_SECONDS)


class Descendants:
    """Every process that is started from now on, even one that turns itself into a daemon."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children())
        if sys.platform == "linux":
            import ctypes

            # Orphans such as Bazel's server then become our children, and not those of init.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def bury_daemons(self) -> None:
        """Does init's job, or `bazel shutdown` would wait for a server that is already dead."""
        for process in self._list() if sys.platform == "linux" else ():
            with suppress(OSError, psutil.Error):
                is_daemon = os.getsid(process.pid) != os.getsid(0)
                if is_daemon and process.status() == psutil.STATUS_ZOMBIE:
                    os.waitpid(process.pid, os.WNOHANG)

    def end(self) -> None:
        # More than once, since a process can start another as it goes.
        for _ in range(3):
            if not (processes := self._list()):
                break
            stop(processes)

    def _list(self) -> list[psutil.Process]:
        started = (each for each in psutil.Process().children() if each not in self._earlier)
        return [each for each in started if not _is_resource_tracker(each)]


def _is_resource_tracker(process: psutil.Process) -> bool:
    """The audit's pool of processes starts one, which ends with us and warns if it is killed."""
    with suppress(psutil.Error):
        return any(word.startswith(_RESOURCE_TRACKER) for word in process.cmdline())
    return False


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
