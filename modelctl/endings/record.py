"""A server's record of its latest requests: counts and endings, never text.

The file is a header and a ring of fixed-width rows. The header counts the rows ever written, and
moves only after they are, so a write that fails half-way leaves the record as it was.
"""

import fcntl
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

FILE_NAME = "endings-v1.bin"
CAPACITY = 100_000

REJECTED = "rejected"
ABANDONED = "connection-lost"
# A row stores its position here, so changing the order makes a new version of the format.
OUTCOMES = (
    *("eos", "stop-string", "stop-token", "tool-call", "max-tokens", "context-limit", "length"),
    *("repetition", "aborted", "error", ABANDONED, REJECTED),
)

_HEADER = struct.Struct("<Q")
_ROW = struct.Struct("<IIdII")  # settings, outcome, time, prompt tokens, output tokens


class Row(NamedTuple):
    time: float
    outcome: str
    prompt_tokens: int = 0
    output_tokens: int = 0


def append(path: Path, settings_id: str, rows: Iterable[Row]) -> None:
    """Safe to call from several processes at once."""
    settings = _digest(settings_id)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        written = _rows_written(file.read(_HEADER.size))
        for time, outcome, prompt_tokens, output_tokens in rows:
            file.seek(_HEADER.size + written % CAPACITY * _ROW.size)
            code = OUTCOMES.index(outcome)
            file.write(_ROW.pack(settings, code, time, prompt_tokens, output_tokens))
            written += 1
        file.flush()
        file.seek(0)
        file.write(_HEADER.pack(written))


def read(path: Path, settings_id: str | None = None, since: float = 0.0) -> list[Row]:
    """Oldest first. With no `settings_id`, the rows of every launch."""
    wanted = None if settings_id is None else _digest(settings_id)
    return sorted(
        Row(time, OUTCOMES[code], prompt_tokens, output_tokens)
        for settings, code, time, prompt_tokens, output_tokens in _ROW.iter_unpack(_ring(path))
        if wanted in (None, settings) and time >= since and code < len(OUTCOMES)
    )


def count(path: Path, settings_id: str) -> dict[str, int]:
    """Rows by outcome. `status` waits for this, so it scans two columns and unpacks no row."""
    ring, wanted = _ring(path), _digest(settings_id).to_bytes(4, "little")
    outcomes = ring[4 :: _ROW.size]
    # Each row is one byte of a large integer, which is 0xFF where the row has other settings.
    others = 0
    for offset, byte in enumerate(wanted):
        differs = bytes(0 if value == byte else 0xFF for value in range(256))
        others |= int.from_bytes(ring[offset :: _ROW.size].translate(differs))
    ours = (int.from_bytes(outcomes) | others).to_bytes(len(outcomes))
    return {outcome: ours.count(code) for code, outcome in enumerate(OUTCOMES)}


def oldest_kept(path: Path) -> float:
    """The time before which rows have been overwritten, or 0 while there is still room."""
    ring = _ring(path)
    if len(ring) < CAPACITY * _ROW.size:
        return 0.0
    return float(min(time for _, _, time, _, _ in _ROW.iter_unpack(ring)))


def _ring(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            rows = min(_rows_written(file.read(_HEADER.size)), CAPACITY)
            ring = file.read(rows * _ROW.size)
    except FileNotFoundError:
        return b""
    return ring[: len(ring) - len(ring) % _ROW.size]


def _rows_written(header: bytes) -> int:
    return int.from_bytes(header, "little")


def _digest(settings_id: str) -> int:
    return crc32(settings_id.encode())
