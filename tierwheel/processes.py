"""Asks another program a question, with a deadline."""

import os
import subprocess
from collections.abc import Mapping, Sequence


def ask(
    command: Sequence[str],
    seconds: float | None,
    env: Mapping[str, str] | None = None,
    cwd: os.PathLike[str] | None = None,
    stdin: bytes = b"",
) -> subprocess.CompletedProcess[bytes]:
    """Raises TimeoutExpired, once the program is killed."""
    return subprocess.run(
        command, input=stdin, capture_output=True, timeout=seconds, env=env, cwd=cwd
    )
