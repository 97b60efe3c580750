"""How far a run has come, and the time that it has left."""

import time
from collections.abc import Callable

from modelctl.wording import duration


class Pace:
    def __init__(self, label: str, total: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._label, self._total, self._clock = label, total, clock
        self._started = clock()
        self._done = self._timed = 0

    def advance(self, *, generating: bool) -> None:
        """Until the server generates, work comes from the store and says nothing of the pace."""
        self._done += 1
        if generating:
            self._timed += 1

    def describe(self) -> str:
        done = f"{self._label}: {self._done:,} of {self._total:,}"
        if not self._timed:
            return done
        each = (self._clock() - self._started) / self._timed
        return f"{done}, about {duration(each * (self._total - self._done))} left"
