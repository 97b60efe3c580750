"""A server's record of its latest requests: counts and endings, never text.

The file is a header and a ring of fixed-width rows. The header counts the rows ever written, and
moves only after they are, so a write that fails half-way leaves the record as it was.

The first format's rows stop before the thinking. Its file is read with the current one and never
converted, because a server that an earlier modelctl launched may still be writing to it.
"""

import fcntl
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from modelctl.records.rejections import CODES, REASONS

FILE_NAME = "endings-v2.bin"
V1_FILE_NAME = "endings-v1.bin"
CAPACITY = 100_000

REJECTED = "rejected"
ABANDONED = "connection-lost"
SCORED = "scored"
"""The request asked for a prompt's likelihood and at most one token, so nothing was cut."""
# A row stores its position here, so changing the order makes a new version of the format.
OUTCOMES = (
    *("eos", "stop-string", "stop-token", "tool-call", "max-tokens", "context-limit", "length"),
    *("repetition", "aborted", "error", ABANDONED, REJECTED, SCORED),
)

_HEADER = struct.Struct("<Q")
_V1_ROW = struct.Struct("<IIdII")  # settings, outcome, time, prompt tokens, output tokens
_ROW = struct.Struct("<IIdIIibbbB")  # then the rest of Row, in its order
_OUTCOME_AT, _WHILE_THINKING_AT = 4, 30
_UNKNOWN = -1


class Row(NamedTuple):
    """One choice of a response, or a request that got none. None is unknown."""

    time: float
    outcome: str
    prompt_tokens: int = 0
    output_tokens: int = 0
    thinking_tokens: int | None = None
    """Those that a budget is charged for, which leaves out the markers and the forced text."""
    ended_by_budget: bool | None = None
    answered: bool | None = None
    """A tool call, or anything but white space, came after any thinking."""
    ended_while_thinking: bool | None = None
    """Its thinking was still open, or a stop string or id came before any answer to it."""
    reason: str | None = None
    """Why it was rejected. Its byte is 0 for none, as in the rows of an earlier modelctl."""


def append(path: Path, settings_id: str, rows: Iterable[Row]) -> None:
    """Add rows to the file. Safe to call from several processes at once."""
    settings, size = _digest(settings_id), _ROW.size
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        written = int.from_bytes(file.read(_HEADER.size), "little")
        for time, outcome, *rest, reason in rows:
            file.seek(_HEADER.size + written % CAPACITY * size)
            fields = (_UNKNOWN if each is None else each for each in rest)
            why = CODES[reason] if reason else 0
            file.write(_ROW.pack(settings, OUTCOMES.index(outcome), time, *fields, why))
            written += 1
        file.flush()
        file.seek(0)
        file.write(_HEADER.pack(written))


def read(path: Path, settings_id: str | None = None, since: float = 0.0) -> list[Row]:
    """Read the rows, oldest first. With no `settings_id`, those of every launch are read."""
    wanted = None if settings_id is None else _digest(settings_id)
    rows = (
        _row(time, code, *rest)
        for layout, ring in _rings(path)
        for settings, code, time, *rest in layout.iter_unpack(ring)
        if wanted in (None, settings) and time >= since and code < len(OUTCOMES)
    )
    return sorted(rows, key=lambda row: row[:4])


def count(path: Path, settings_id: str) -> dict[str, int]:
    """Count the rows by outcome."""
    outcomes = _column(path, settings_id, _OUTCOME_AT)
    return {outcome: outcomes.count(code) for code, outcome in enumerate(OUTCOMES)}


def count_ended_while_thinking(path: Path, settings_id: str) -> int | None:
    """Count the rows that did, or None if no row says whether it did."""
    column = _column(path, settings_id, _WHILE_THINKING_AT)
    return column.count(True) if True in column or False in column else None


def oldest_kept(path: Path) -> float:
    """Give the time before which rows have been overwritten, or 0 while there is still room."""
    starts = (
        min(row[2] for row in layout.iter_unpack(ring))
        for layout, ring in _rings(path)
        if len(ring) >= CAPACITY * layout.size
    )
    return float(max(starts, default=0))


def _row(time: float, code: int, prompt: int, output: int, *later: int) -> Row:
    if not later:
        return Row(time, OUTCOMES[code], prompt, output)
    thinking = None if later[0] == _UNKNOWN else later[0]
    by_budget, answered, while_thinking = (None if f == _UNKNOWN else bool(f) for f in later[1:4])
    facts = thinking, by_budget, answered, while_thinking, REASONS.get(later[4])
    return Row(time, OUTCOMES[code], prompt, output, *facts)


def _column(path: Path, settings_id: str, offset: int) -> bytes:
    """Take one byte from each row, since `status` has no time to unpack them.

    A row that was written under other settings gives 0xFF.
    """
    wanted, column = _digest(settings_id).to_bytes(4, "little"), b""
    for layout, ring in _rings(path):
        if offset < layout.size:
            # Each row is one byte of a large integer, so that `|` acts on all of them at once.
            masked = int.from_bytes(ring[offset :: layout.size], "big")
            for place, byte in enumerate(wanted):
                differs = bytes(0 if value == byte else 0xFF for value in range(256))
                masked |= int.from_bytes(ring[place :: layout.size].translate(differs), "big")
            column += masked.to_bytes(len(ring) // layout.size, "big")
    return column


def _rings(path: Path) -> Iterator[tuple[struct.Struct, bytes]]:
    for each, layout in ((path.with_name(V1_FILE_NAME), _V1_ROW), (path, _ROW)):
        try:
            with each.open("rb") as file:
                rows = min(int.from_bytes(file.read(_HEADER.size), "little"), CAPACITY)
                ring = file.read(rows * layout.size)
        except FileNotFoundError:
            continue
        yield layout, ring[: len(ring) - len(ring) % layout.size]


def _digest(settings_id: str) -> int:
    return crc32(settings_id.encode())
