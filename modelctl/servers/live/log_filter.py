"""Writes a server's log, in parts of a bounded size and without the secrets of its launch.

vLLM logs its arguments, and an error may quote a URL's login. This file runs beside the server as
`python log_filter.py FILE`, and so imports nothing of modelctl's. It is also `tee`.
"""

import fcntl
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

SECRETS_VARIABLE = "MODELCTL_LOG_SECRETS"

PART_BYTES = 8 * 2**20
MOST_PARTS = 4
"""The first, which tells how the server loaded, and the latest."""

_MASK = b"********"
_SHORTEST_ANYWHERE = 8
"""A shorter secret may be a word or a number of the log, so it is masked only as a quoted value."""

_SHORTEST = 3
_CHUNK_BYTES = 2**16
_LONGEST_LINE = 2**20


def masker(secrets: Iterable[str]) -> Callable[[bytes], bytes]:
    """Make a function that masks secrets in whole lines, also as Python and JSON escape them."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    patterns = [
        _pattern(spelling, anywhere=len(line) >= _SHORTEST_ANYWHERE)
        for line in sorted(lines, key=len, reverse=True)
        if len(line) >= _SHORTEST
        for spelling in {line, repr(line)[1:-1], json.dumps(line)[1:-1]}
    ]
    pattern = re.compile("|".join(patterns).encode(errors="replace"))
    return lambda text: pattern.sub(_MASK, text) if patterns else text


def _pattern(secret: str, *, anywhere: bool) -> str:
    """Match a secret under any layers of quoting, each of which adds backslashes."""
    pieces = re.split(r"""\\+|(?=["'])""", secret)
    found = r"\\*".join(map(re.escape, filter(None, pieces))) or re.escape(secret)
    return found if anywhere else rf"""(?<=["':=/ ]){found}(?=["'@&\\])"""


def full_parts(path: Path) -> dict[int, Path]:
    """Find the earlier parts of a log by their numbers, the oldest first."""
    found = path.parent.glob(f"{path.name}.*")
    return dict(sorted((int(p.suffix[1:]), p) for p in found if p.suffix[1:].isdecimal()))


class RotatingLog:
    """A file that becomes FILE.1, FILE.2 and so on each time that it is full.

    The open part is locked, which tells readers that more may come.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def write(self, text: bytes) -> None:
        if self._descriptor is not None:
            held = os.fstat(self._descriptor)
            if not held.st_nlink or held.st_size + len(text) > PART_BYTES:  # deleted, or full
                descriptor, self._descriptor = self._descriptor, None
                os.close(descriptor)
        if self._descriptor is None:
            with suppress(FileNotFoundError):
                if self._path.stat().st_size + len(text) > PART_BYTES:
                    self._set_aside()
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with suppress(OSError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _write_whole(self._descriptor, text)

    def _set_aside(self) -> None:
        parts = full_parts(self._path)
        self._path.rename(f"{self._path}.{max(parts, default=0) + 1}")
        later = list(parts.values())[1:]
        while len(later) > MOST_PARTS - 3:  # beside the first, that one and the next
            later.pop(0).unlink()


def _copy(log: RotatingLog, mask: Callable[[bytes], bytes]) -> None:
    def write(text: bytes) -> None:
        with suppress(OSError):  # a full disk or a closed terminal must not end the server
            log.write(text)
        with suppress(OSError):
            _write_whole(1, text)

    held = b""
    while chunk := os.read(0, _CHUNK_BYTES):
        held += chunk
        end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1  # a read can end inside a secret
        if len(held) - end > _LONGEST_LINE:
            held = mask(held)
            end = len(held) - _CHUNK_BYTES
        if end:
            write(mask(held[:end]))
            held = held[end:]
    write(mask(held))


def _write_whole(descriptor: int, text: bytes) -> None:
    while text:
        text = text[os.write(descriptor, text) :]


if __name__ == "__main__":
    _mask = masker(json.loads(os.environ[SECRETS_VARIABLE]))
    _log = RotatingLog(Path(sys.argv[1]))
    with suppress(OSError):
        _log.write(b"")  # to take the lock
    os.dup2(1, 2)  # whoever started it reads standard error to its end, to know that it is ready
    _copy(_log, _mask)
