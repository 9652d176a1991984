"""Runs as a server's Python starts, which may be as old as 3.7. Each process keeps a file named for
its id until it ends of its own accord, and writes any crash to `crashes`. See servers.py.
"""

# ruff: noqa: PTH108, PTH110, PTH123
import atexit
import faulthandler
import os


def keep_notes(folder: str) -> None:
    def arrive() -> None:
        open(f"{folder}/{os.getpid()}", "w").close()

    def leave() -> None:
        note = f"{folder}/{os.getpid()}"
        if os.path.exists(note):
            os.unlink(note)

    # The workers of multiprocessing end in this way, which passes atexit by.
    def exit_at_once(status: int) -> None:
        if not status:
            leave()
        real_exit(status)

    arrive()
    os.register_at_fork(after_in_child=arrive)
    atexit.register(leave)
    real_exit, os._exit = os._exit, exit_at_once  # type: ignore[assignment]
    faulthandler.enable(os.open(f"{folder}/crashes", os.O_WRONLY | os.O_APPEND))


if "TIERWHEEL_NOTES" in os.environ:
    keep_notes(os.environ["TIERWHEEL_NOTES"])
