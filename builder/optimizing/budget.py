"""The time that is left, and a way to stop whatever would overrun it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from tierwheel.console import progress


class OutOfTime(BaseException):
    """Like Ctrl-C, it passes every handler of errors, and ends the processes that were started."""

    def __str__(self) -> str:
        usual = "the budget ran out. Run it again to go on from what is cached, or raise --budget"
        return super().__str__() or usual


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = monotonic() + seconds

    @property
    def left(self) -> float:
        return max(self._end - monotonic(), 0)

    def announce(self, stage: str) -> None:
        minutes, seconds = divmod(int(self.left), 60)
        progress(f"[{minutes}:{seconds:02} left] {stage}")

    @contextmanager
    def leaving(self, reserve: float) -> Iterator[None]:
        """Raises OutOfTime in the block once only `reserve` seconds are left."""

        def stop(*_: object) -> None:
            raise OutOfTime

        if (allowed := self.left - reserve) <= 0:
            raise OutOfTime
        before = signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, allowed)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
