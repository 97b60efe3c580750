"""Restarting without systemd: the limits that the units state, and the mark that allows it."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STARTS_VARIABLE = "MODELCTL_EARLIER_STARTS"
"""Passes from each invocation to the next. So it needs no disk, and a deliberate start has none."""


class StartLimit(NamedTuple):
    """A unit's StartLimitBurst, StartLimitIntervalSec and RestartSec."""

    burst: int
    interval: float
    pause: float


SERVER_LIMIT = StartLimit(5, 2 * 3600, 5)
ROUTER_LIMIT = StartLimit(10, 30, 0.2)


class Starts:
    """When a service was started since its last deliberate start, this invocation included."""

    def __init__(self, limit: StartLimit) -> None:
        earlier = os.environ.pop(_STARTS_VARIABLE, "").split()  # no child is to inherit it
        self.limit, self.is_restart = limit, bool(earlier)
        self._times = [*map(float, earlier), time.monotonic()][-limit.burst :]

    def allow_another(self) -> bool:
        recent = [each for each in self._times if time.monotonic() - each < self.limit.interval]
        return len(recent) < self.limit.burst

    def as_environment(self) -> dict[str, str]:
        return {_STARTS_VARIABLE: " ".join(map(str, self._times))}


class RestartMark(NamedTuple):
    """An empty file which says that a service is to come back. A deliberate stop removes it."""

    folder: Path

    @property
    def path(self) -> Path:
        return self.folder / "wanted"

    def set(self) -> None:
        with suppress(OSError):
            self.path.touch()

    def clear(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def is_set(self) -> bool:
        return self.path.exists()

    def attend(self) -> None:
        """Show, until this process ends, that it is here to act on the mark."""
        fcntl.flock(os.open(self.folder, os.O_RDONLY), fcntl.LOCK_SH)

    def is_attended(self) -> bool:
        with suppress(OSError):
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
        return False
