"""Runs an installer or a user's command as if the shell had."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress


@contextmanager
def running(
    command: Sequence[str], variables: Mapping[str, str], stdout: int | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Outlives the child whatever the signal, so that the files lent to it are removed."""
    # Descriptors stay open for `make`'s job server and for the shell's <(...).
    child = subprocess.Popen(command, env=os.environ | variables, stdout=stdout, close_fds=False)

    def pass_on(number: int, _: object) -> None:
        # A terminal sends Ctrl-C to the child too, and a second one would cut its clean-up short.
        if number != signal.SIGINT or not _is_in_foreground():
            child.send_signal(number)

    with handling_signals(pass_on), child:
        yield child


@contextmanager
def handling_signals(handle: Callable[[int, object], None]) -> Iterator[None]:
    """Those that ask a program to end."""
    numbers = [getattr(signal, name, None) for name in ("SIGINT", "SIGTERM", "SIGHUP")]
    before = {number: signal.signal(number, handle) for number in numbers if number}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def exit_code(child: "subprocess.Popen[bytes]") -> int:
    """Death by a signal is reported as a shell reports it."""
    code = child.wait()
    return code if code >= 0 else 128 - code


def _is_in_foreground() -> bool:
    if sys.platform == "win32":
        return True
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
