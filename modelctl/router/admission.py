"""Passing a server's gate before sending to it, so that no drain can overtake a request.

The server's own half of the gate sees a request only once it has read it. One that was still in a
socket's queue when the server stopped would be reset, and nobody could say whether it had run.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from modelctl.plugin import gate_files
from modelctl.servers import locks
from modelctl.servers.live.record import Launch


class NotAdmitted(Exception):
    """The server provably did not run the request, which may therefore be sent again."""


@contextmanager
def admitted(launch: Launch) -> Iterator[None]:
    """Inside, a guarded command counts this request as in flight."""
    with ExitStack() as held:
        try:
            if launch.gate is None:
                raise FileNotFoundError
            with _shared(f"{launch.gate}/{gate_files.ADMISSION}"):
                held.enter_context(_shared(f"{launch.gate}/{gate_files.IN_FLIGHT}"))
        except BlockingIOError:
            raise NotAdmitted from None
        except FileNotFoundError:
            # With no gate, a drain ends only if requests stop coming for the whole command.
            if locks.is_changing(launch.name):
                raise NotAdmitted from None
        yield


def is_open(launch: Launch) -> bool:
    try:
        with admitted(launch):
            return True
    except NotAdmitted:
        return False


@contextmanager
def _shared(path: str) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
