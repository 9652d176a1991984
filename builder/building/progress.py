"""Tells the user what each job is doing, and now and then what a long one last said."""

import shutil
import sys
import threading
import time
from dataclasses import dataclass

from builder.building.planning.jobs import Job
from builder.toolchain.processes import Runner
from tierwheel.console import printable, progress

HEARTBEAT_SECONDS = 60
_CLEAR_LINE = "\r\x1b[K"


@dataclass
class _Activity:
    name: str
    runner: Runner
    started: float
    reported: float


class JobProgress:
    """Plain lines for a log. On a terminal, one more line below them that keeps changing."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._running: dict[Job, _Activity] = {}
        self._is_terminal = sys.stderr.isatty()

    def announce(self, job: Job, runner: Runner, activity: str) -> None:
        with self._lock:
            if job not in self._running or self._running[job].name != activity:
                self._running[job] = _Activity(activity, runner, *[time.monotonic()] * 2)
                self.say(f"{job}: {activity}")

    def end(self, job: Job) -> None:
        with self._lock:
            self._running.pop(job, None)
            self._show("")

    def say(self, message: str) -> None:
        with self._lock:
            self._show("")
            progress(message)

    def tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            for job, activity in self._running.items():
                minutes, seconds = divmod(int(now - activity.started), 60)
                said = activity.runner.tail(1) if activity.runner.log.exists() else ""
                line = f"{job}: {activity.name}, {minutes}:{seconds:02}  {said[:200]}"
                if self._is_terminal:
                    self._show(line)
                elif now - activity.reported >= HEARTBEAT_SECONDS:
                    activity.reported = now
                    self.say(line)

    def _show(self, line: str) -> None:
        if self._is_terminal:
            text = printable(line.expandtabs(1))[: shutil.get_terminal_size().columns - 1]
            print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)
