"""The parent of a server and of each process that it orphans, so that none escapes the count of CPU
time or outlives Tierwheel. It ends with the last of them, or ends them all if the command fails.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def keep(command: str) -> int:
    """Returns the exit code of the command if that failed, or else of the last process."""
    os.setpgid(0, 0)
    told_to_stop = []
    signal.signal(signal.SIGTERM, lambda *_: told_to_stop.append(True))
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_PDEATHSIG, signal.SIGUSR1, 0, 0, 0)
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server, code = subprocess.Popen(command, shell=True), 0
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
            if pid == server.pid and code and not told_to_stop:
                break
    return code if code >= 0 else 128 - code


def kill_all() -> None:
    """The children of each one that dies become ours."""
    while children := Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
        os.kill(int(children[0]), signal.SIGKILL)
        os.waitpid(int(children[0]), 0)


if __name__ == "__main__":
    try:
        sys.exit(keep(sys.argv[1]))
    finally:
        kill_all()
