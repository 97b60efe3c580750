"""File locks between modelctl commands. The kernel releases those of a command that is killed."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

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


def server(name: str, timeout: float, progress: Progress) -> AbstractContextManager[None]:
    """Lock a server, for a command that changes it."""
    return _held(f"server-{name}", f"working on {name}", timeout, progress)


@contextmanager
def servers(names: Iterable[str], timeout: float, progress: Progress) -> Iterator[None]:
    """Lock several servers, in one order so that two swaps cannot deadlock."""
    with ExitStack() as held:
        for name in sorted(set(names)):
            held.enter_context(server(name, timeout, progress))
        yield


def placement(progress: Progress) -> AbstractContextManager[None]:
    """Lock the choice of ports and GPUs, until the one that is made is reserved."""
    return _held("placement", "starting a server", LONG_WAIT_SECONDS, progress)


def loading() -> AbstractContextManager[None]:
    """Lock the turn to load, from deciding whose it is until that server's process is known."""
    return _held("loading", "starting a server", LONG_WAIT_SECONDS, lambda _step: None)


def reservation(name: str, text: str) -> AbstractContextManager[None]:
    """Show `text` to other commands for as long as this is held."""
    return _held(f"claims-{name}", f"launching {name}", LONG_WAIT_SECONDS, lambda _: None, text)


def reservations() -> list[str]:
    """Read the text of each reservation that is held."""
    return [path.read_text() for path in _folder().glob("claims-*") if is_held(path)]


def is_changing(name: str) -> bool:
    """Tell whether a command is at work on this server."""
    return is_held(_folder() / f"server-{name}")


def is_held(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _folder() -> Path:
    return paths.host_state_dir() / "locks"


@contextmanager
def _held(
    name: str, activity: str, timeout: float, progress: Progress, text: str = ""
) -> Iterator[None]:
    path = private_dir(_folder()) / name
    deadline = time.monotonic() + timeout
    with path.open("a+") as file:
        while not try_lock(file.fileno()):
            pid = held if (held := path.read_text()).isdigit() else "?"
            holder = f"Another modelctl command (pid {pid}) is {activity}"
            if time.monotonic() > deadline:
                raise Busy(f"{holder}.", "Wait for it, or interrupt it.", code="locked")
            progress(holder)
            time.sleep(0.05)
        with suppress(OSError):  # a full disk must not keep anyone from stopping a server
            os.ftruncate(file.fileno(), 0)
            os.write(file.fileno(), (text or str(os.getpid())).encode())
        yield
