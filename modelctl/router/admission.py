"""Passing a server's gate before sending to it, so that no drain can overtake a request.

The server's own half of the gate sees a request only once it has read it. One that was still in a
socket's queue when the server stopped would be reset, and nobody could say whether it had run.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from modelctl.plugin import gate_files
from modelctl.servers import locks
from modelctl.servers.definition.launch import Launch


class NotAdmitted(Exception):
    """The server provably did not run the request, which may therefore be sent again."""


@contextmanager
def admitted(launch: Launch) -> Iterator[None]:
    """Inside, a guarded command counts this request as in flight."""
    in_flight = _enter(launch.gate) if launch.gate else None
    # With no gate, a drain ends only if requests stop coming for the whole command.
    if in_flight is None and locks.is_changing(launch.name):
        raise NotAdmitted
    try:
        yield
    finally:
        if in_flight is not None:
            os.close(in_flight)


def is_open(launch: Launch) -> bool:
    try:
        with admitted(launch):
            return True
    except NotAdmitted:
        return False


def _enter(folder: str) -> int | None:
    """The descriptor that holds `in-flight`, or None if the gate's files have been deleted."""
    try:
        admission = _shared(f"{folder}/{gate_files.ADMISSION}")
        try:
            return _shared(f"{folder}/{gate_files.IN_FLIGHT}")
        finally:
            os.close(admission)
    except FileNotFoundError:
        return None


def _shared(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise NotAdmitted from None
    return descriptor
