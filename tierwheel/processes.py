"""Asks another program a question, with a deadline."""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence


def ask(
    command: Sequence[str],
    seconds: float | None,
    env: Mapping[str, str] | None = None,
    cwd: os.PathLike[str] | None = None,
    stdin: bytes = b"",
) -> subprocess.CompletedProcess[bytes]:
    """Raises TimeoutExpired, once the program is killed.

    `subprocess.run` would poll for the program's end. On Windows it would also outwait its
    deadline, for as long as a child of that program holds a pipe open.
    """
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, env=env, cwd=cwd, stdin=pipe, stdout=pipe, stderr=pipe)
    output: list[bytes] = []
    reading = threading.Thread(target=lambda: output.extend(child.communicate(stdin)), daemon=True)
    reading.start()
    reading.join(seconds)
    if reading.is_alive():
        child.kill()
        raise subprocess.TimeoutExpired(command, seconds or 0)
    return subprocess.CompletedProcess(command, child.returncode, *output)
