"""The owner's half of the gate. plugin/gate.py explains the two locks."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from modelctl.errors import Busy
from modelctl.files import private_dir, write_atomically
from modelctl.plugin import gate_files
from modelctl.servers.locks import try_lock

_CLOSING_SECONDS = 5


def create(folder: Path) -> None:
    private_dir(folder)
    for name in (gate_files.ADMISSION, gate_files.IN_FLIGHT):
        write_atomically(folder / name, "")
    write_atomically(folder / gate_files.TOKEN, secrets.token_hex())


def exists(folder: Path) -> bool:
    """Whether the gate's files exist. Logging out can remove them."""
    return (folder / gate_files.TOKEN).exists()


def owner_header(folder: Path) -> dict[str, str]:
    return {gate_files.TOKEN_HEADER: (folder / gate_files.TOKEN).read_text()}


class ClosedGate:
    """New requests are held, not refused, until `turn_away` is called."""

    def __init__(self, admission: BinaryIO, in_flight: BinaryIO) -> None:
        self._admission = admission
        self._in_flight = in_flight

    def turn_away(self) -> None:
        os.ftruncate(self._admission.fileno(), 1)

    def drained(self) -> bool:
        drained = try_lock(self._in_flight.fileno())
        fcntl.flock(self._in_flight, fcntl.LOCK_UN)
        return drained


@contextmanager
def closed(folder: Path) -> Iterator[ClosedGate]:
    # Opening for writing also empties a mark that a killed command left in `admission`.
    with (
        (folder / gate_files.ADMISSION).open("wb") as admission,
        (folder / gate_files.IN_FLIGHT).open("wb") as in_flight,
    ):
        deadline = time.monotonic() + _CLOSING_SECONDS
        while not try_lock(admission.fileno()):
            if time.monotonic() > deadline:
                raise Busy("The server froze while admitting a request.", code="hung")
            time.sleep(0.001)
        yield ClosedGate(admission, in_flight)
