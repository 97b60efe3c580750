"""File locks between modelctl commands. The kernel releases those of a command that is killed."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from modelctl import paths
from modelctl.errors import Busy
from modelctl.files import private_dir

Progress = Callable[[str], None]

LONG_WAIT_SECONDS = 3600.0


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def server(name: str, patience: float, progress: Progress) -> AbstractContextManager[None]:
    """Held by whichever command is changing this server."""
    return _held(f"server-{name}", f"working on {name}", patience, progress)


def placement(progress: Progress) -> AbstractContextManager[None]:
    """Held from choosing a port and GPUs until the process that claims them exists."""
    return _held("placement", "starting a server", LONG_WAIT_SECONDS, progress)


def loading() -> AbstractContextManager[None]:
    """Held by a unit while it decides that it is its turn to load."""
    return _held("loading", "starting a server", LONG_WAIT_SECONDS, lambda _step: None)


@contextmanager
def _held(name: str, activity: str, patience: float, progress: Progress) -> Iterator[None]:
    path = private_dir(paths.host_state_dir() / "locks") / name
    deadline = time.monotonic() + patience
    with path.open("a+") as file:
        while not try_lock(file.fileno()):
            holder = f"Another modelctl command (pid {path.read_text() or '?'}) is {activity}"
            if time.monotonic() > deadline:
                raise Busy(f"{holder}.", "Wait for it, or interrupt it.", code="locked")
            progress(holder)
            time.sleep(0.05)
        file.truncate(0)
        file.write(str(os.getpid()))
        file.flush()
        yield
