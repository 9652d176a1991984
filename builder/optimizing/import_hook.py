"""Runs as a profiled Python starts, which may be as old as 3.7. It keeps start-up, shutdown and the
import of libraries out of the samples, and notes the CPU time that they took. See sampler.c.
"""

# ruff: noqa: PTH123
import os
import sys
import time
from typing import Any


def leave_out_imports(notes: str) -> None:
    import atexit
    import signal
    import threading

    def note(seconds: float) -> None:
        with open(notes, "a") as file:
            print(seconds, file=file)

    def load_unsampled(spec: Any) -> Any:
        # The application's own modules may do its work as they are imported.
        origin = str(spec.origin)
        is_library = "-packages/" in origin or origin.startswith(standard_library)
        if not is_library or signal.SIGURG in signal.pthread_sigmask(signal.SIG_BLOCK, sampling):
            return load(spec)
        started = time.thread_time()
        try:
            return load(spec)
        finally:
            signal.sigtimedwait(sampling, 0)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, sampling)
            note(time.thread_time() - started)

    machinery: Any = sys.modules["_frozen_importlib"]
    load, sampling = machinery._load_unlocked, [signal.SIGURG]
    standard_library = os.__file__[: -len("os.py")]
    if load.__name__ != load_unsampled.__name__:  # A .pth file can run twice.
        machinery._load_unlocked = load_unsampled
        signal.pthread_kill(threading.get_ident(), signal.SIGURG)
        note(time.process_time())
        atexit.register(signal.pthread_kill, threading.get_ident(), signal.SIGURG)


if "TIERWHEEL_SAMPLES" in os.environ:
    leave_out_imports(os.environ["TIERWHEEL_SAMPLES"] + ".imports")
