"""The owner's half of the gate. plugin/gate.py explains the two locks."""

import fcntl
import os
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from modelctl.errors import Busy
from modelctl.files import private_dir, write_atomically
from modelctl.plugin import gate_files
from modelctl.servers.locks import try_lock
from modelctl.supervisors import proc

_CLOSING_SECONDS = 5
_LOCKS = (gate_files.ADMISSION, gate_files.IN_FLIGHT)


def create(folder: Path) -> None:
    """Make the gate's files anew. On a full disk, those of the last invocation serve again.

    The token stays, since a router takes a server that starts anew in one process for the same.
    """
    has_token = (private_dir(folder) / gate_files.TOKEN).exists()
    (folder / gate_files.TURN).unlink(missing_ok=True)
    token = {} if has_token else {gate_files.TOKEN: secrets.token_hex()}
    for name, text in (dict.fromkeys(_LOCKS, "") | token).items():
        try:
            write_atomically(folder / name, text)
        except OSError:
            if not (folder / name).exists():
                raise
            if not text:
                os.truncate(folder / name, 0)


def exists(folder: Path, pids: Collection[int] = ()) -> bool:
    """Tell whether the gate's locks can be reached, in their folder or through these processes."""
    return all(_file(folder, name, pids).exists() for name in _LOCKS)


def ranks_callers(folder: Path) -> bool:
    """Tell whether the server's plugin has shown that it gives every request a fair priority."""
    return (folder / gate_files.TURN).exists()


def declare_hung(folder: Path, *, rerun: bool = False) -> None:
    """Have the gate fail its requests and admit no more. A file's size needs no room on disk."""
    with suppress(OSError):
        os.truncate(folder / gate_files.IN_FLIGHT, gate_files.RERUN if rerun else gate_files.HUNG)


def is_empty(folder: Path) -> bool:
    """Tell whether no admitted request still waits for its reply, or for the error of a hang."""
    with suppress(OSError), (folder / gate_files.IN_FLIGHT).open("rb") as in_flight:
        return try_lock(in_flight.fileno())
    return True


def owner_header(folder: Path, pids: Collection[int] = ()) -> dict[str, str] | None:
    token = _file(folder, gate_files.TOKEN, pids)
    return {gate_files.TOKEN_HEADER: token.read_text()} if token.exists() else None


def _file(folder: Path, name: str, pids: Collection[int]) -> Path:
    path = folder.resolve() / name
    return path if path.exists() else proc.open_file(pids, f"{path} (deleted)") or path


class ClosedGate:
    """A gate that admits nothing. New requests are held until `turn_away` refuses them."""

    def __init__(self, admission: BinaryIO, in_flight: BinaryIO) -> None:
        self._admission = admission
        self._in_flight = in_flight

    def turn_away(self) -> None:
        with suppress(OSError):  # on a disk that refuses, they are held before their 503
            os.ftruncate(self._admission.fileno(), 1)

    def drained(self) -> bool:
        drained = try_lock(self._in_flight.fileno())
        fcntl.flock(self._in_flight, fcntl.LOCK_UN)
        return drained


@contextmanager
def closed(folder: Path, pids: Collection[int] = ()) -> Iterator[ClosedGate]:
    # Opening for writing also empties a mark that a killed command left in `admission`.
    with (
        _file(folder, gate_files.ADMISSION, pids).open("wb") as admission,
        _file(folder, gate_files.IN_FLIGHT, pids).open("ab") as in_flight,
    ):
        deadline = time.monotonic() + _CLOSING_SECONDS
        while not try_lock(admission.fileno()):
            if time.monotonic() > deadline:
                raise Busy("The server froze while admitting a request.", code="hung")
            time.sleep(0.001)
        yield ClosedGate(admission, in_flight)
