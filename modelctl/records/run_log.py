"""The requests of one `modelctl exec`, as a server reports them: counts and endings, never text.

A run's requests carry its id in a prefix of their path. `exec` makes the run's file, and a server
only appends to it: one line as a request arrives, and one with its rows when it is over. So a
request whose rows never came still shows, and no client can make a server create files.
"""

import json
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from modelctl.records.record import REJECTED, Row

FOLDER_NAME = "runs"
_PREFIX = re.compile(r"/modelctl/runs/([0-9a-f]{16})(?=/)")


def new_id() -> str:
    return secrets.token_hex(8)


def prefix(run: str) -> str:
    return f"/modelctl/runs/{run}"


def split(path: str) -> tuple[str | None, str]:
    """Split a request's path into the run that it names, if any, and the route that follows."""
    match = _PREFIX.match(path)
    return (match[1], path[match.end() :]) if match else (None, path)


def path_of(state_dir: Path, run: str) -> Path:
    return state_dir / FOLDER_NAME / f"{run}.jsonl"


def begin(path: Path) -> None:
    _append(path, ())


def end(path: Path, rows: Iterable[Row], refusal: str = "503") -> None:
    """Report a request's rows. If it was rejected, `refusal` is `context` or the HTTP status."""
    _append(path, (refusal, *rows))


def _append(path: Path, entry: tuple[object, ...]) -> None:
    """Add a line, and never raise.

    If the write fails, the file is deleted. That needs no space, and `exec` notices it.
    """
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(json.dumps(entry).encode() + b"\n")
    except OSError:
        with suppress(OSError):
            path.unlink()


class RunLogReader:
    """Follows a run's file as it grows."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.unfinished = 0
        """Requests that have arrived, and whose rows have not."""
        self.refusals: Counter[str] = Counter()
        self.dropped = False

    def new_rows(self) -> list[Row]:
        rows = []
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offset += len(line)
                    entry = json.loads(line)
                    self.unfinished += -1 if entry else 1
                    for row in (Row(*fields) for fields in entry[1:]):
                        rows.append(row)
                        if row.outcome == REJECTED:
                            self.refusals[entry[0]] += 1
        except (OSError, ValueError, TypeError):
            self.dropped = True
        return rows
