"""The parent of a server and of each process that it orphans, so that none escapes the count of CPU
time or outlives Tierwheel. It ends with the last of them. Usage: COMMAND FILE_FOR_ITS_EXIT_CODE
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def keep(command: str, failure: Path) -> None:
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGUSR1, lambda *_: os.killpg(0, signal.SIGKILL))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_PDEATHSIG, signal.SIGUSR1, 0, 0, 0)
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    server = subprocess.Popen(command, shell=True)
    with suppress(ChildProcessError):
        while True:
            pid, status = os.wait()
            if pid == server.pid and status:
                failure.with_suffix(".new").write_text(str(os.waitstatus_to_exitcode(status)))
                failure.with_suffix(".new").rename(failure)


if __name__ == "__main__":
    keep(sys.argv[1], Path(sys.argv[2]))
