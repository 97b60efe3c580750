"""Who used how much: a ledger of requests and tokens by key and server, which holds no text.

A ledger is an SQLite file of sums. Each request is added to its second, its minute, its quarter of
an hour and a total, and the finer sums are deleted sooner. So a short period is exact, and the file
grows with the number of keys, not of requests.
"""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias

FOLDER_NAME = "usage"
FILE_NAME = "usage-v1.sqlite"

DIRECT = "(direct)"
"""The key of requests that did not come through the router. No personal key's name."""

COUNTED_HEADER = "X-Modelctl-Counted"
"""In a reply to the router: the server counts this request, so the router must not."""

FIGURES = ("prompt_tokens", "cached_tokens", "thinking_tokens", "output_tokens", "cut_answers")
COLUMNS = ("requests", *FIGURES, *(f"without_{figure}" for figure in FIGURES))

Usage: TypeAlias = Counter[str]
"""Sums by column. `without_X` counts the requests whose X is unknown, and so is not in that sum."""

KEPT_DAYS = 400
_KEPT_SECONDS = {1: 3 * 3600, 60: 2 * 86_400, 900: KEPT_DAYS * 86_400}
"""By the length of a sum's span. Every time zone's midnight begins a quarter of an hour."""
_TOTAL = 0

_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS usage (
        span, start, key, server, {", ".join(COLUMNS)}, PRIMARY KEY (span, start, key, server)
    ) WITHOUT ROWID
"""
_ADD = f"""
    INSERT INTO usage VALUES (?, ?, ?, ?{", ?" * len(COLUMNS)})
    ON CONFLICT (span, start, key, server)
    DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in COLUMNS)}
"""
GROUPS = {"day": "date(start, 'unixepoch', 'localtime')", "key": "key", "server": "server"}

WRITER = "modelctl-usage"
MOST_UNWRITTEN = 5000
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0

_Sums: TypeAlias = defaultdict[tuple[int, str, str], Usage]


class UnreadableLedger(Exception):
    """A ledger is damaged, or stayed locked."""


def of_request(figures: Mapping[str, int | None], requests: int = 1) -> Usage:
    """Make one request's usage. A figure that is absent or None is unknown."""
    usage = Counter(requests=requests)
    for name in FIGURES:
        if (figure := figures.get(name)) is None:
            usage[f"without_{name}"] = requests
        else:
            usage[name] = figure
    return usage


def known(usage: Usage, name: str) -> int | None:
    """Give the sum of a figure, or None if no request had it."""
    is_unknown = not usage[name] and usage[f"without_{name}"] >= max(usage["requests"], 1)
    return None if is_unknown else usage[name]


def start_of(since: float) -> int:
    """Round a time back to the nearest from which a ledger can still count."""
    age = time.time() - since
    span = min((s for s, kept in _KEPT_SECONDS.items() if age < kept), default=max(_KEPT_SECONDS))
    return int(since // span * span)


def read(path: Path, since: int, by: Sequence[str]) -> Iterator[tuple[tuple[str, ...], Usage]]:
    """Sum a ledger by some of `GROUPS`, from a time that `start_of` gave."""
    import sqlite3

    span = max(each for each in _KEPT_SECONDS if since % each == 0)
    groups = ", ".join(GROUPS[each] for each in by)
    query = f"""
        SELECT {groups}, {", ".join(f"sum({name})" for name in COLUMNS)} FROM usage
        WHERE span = ? AND start >= ? GROUP BY {groups}
    """
    try:
        # Open for writing, so that SQLite can undo what a killed writer left half done.
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as ledger:
            if not ledger.execute("SELECT name FROM sqlite_master").fetchall():
                return  # its first write has not ended
            rows = ledger.execute(query, (span if since or "day" in by else _TOTAL, since))
            found = rows.fetchall()
    except sqlite3.Error as error:
        raise UnreadableLedger(f"{path} cannot be read: {error}.") from None
    for row in found:
        yield row[: len(by)], Counter(dict(zip(COLUMNS, row[len(by) :], strict=True)))


class Ledger:
    """Adds to a ledger from a thread, so that no disk can delay a request.

    What cannot be written waits in memory. Several processes may share the file.
    """

    def __init__(self, folder: Path, log: logging.Logger) -> None:
        self.path, self._log = folder / FOLDER_NAME / FILE_NAME, log
        self._unwritten: _Sums = defaultdict(Counter)
        self._lock = threading.Lock()
        self._writer: threading.Thread | None = None

    def add(self, key: str, server: str, usage: Usage) -> None:
        with self._lock:
            self._keep(int(time.time()), key, server, usage)
            if self._writer is None:
                # No daemon, so that a process which exits writes its last requests first.
                self._writer = threading.Thread(None, self._keep_writing, WRITER, daemon=False)
                self._writer.start()

    def _keep(self, second: int, key: str, server: str, usage: Usage) -> None:
        if len(self._unwritten) >= MOST_UNWRITTEN:
            second -= second % max(_KEPT_SECONDS)  # a long outage costs precision, not memory
        self._unwritten[second, key, server].update(usage)

    def _keep_writing(self) -> None:
        began, failing = time.monotonic(), False
        while sums := self._take():
            try:
                self._write(sums)
                failing = False
            except Exception as error:
                if not failing:
                    self._log.warning("modelctl: Usage is not being saved: %s", error)
                if not threading.main_thread().is_alive():
                    return
                failing = True
                with self._lock:
                    for place, usage in sums.items():
                        self._keep(*place, usage)
            # A few requests show at once, and steady traffic costs one write a second.
            pause = _SHORTEST_PAUSE_SECONDS + (time.monotonic() - began) / 20
            time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))

    def _take(self) -> _Sums:
        with self._lock:
            sums, self._unwritten = self._unwritten, defaultdict(Counter)
            if not sums:
                self._writer = None
        return sums

    def _write(self, sums: _Sums) -> None:
        import sqlite3

        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        rows = (
            (span, span and second - second % span, key, server, *(usage[c] for c in COLUMNS))
            for (second, key, server), usage in sums.items()
            for span in (_TOTAL, *_KEPT_SECONDS)
        )
        expired = [(span, time.time() - kept - 2 * span) for span, kept in _KEPT_SECONDS.items()]
        try:
            with closing(sqlite3.connect(self.path)) as ledger, ledger:
                ledger.execute("BEGIN IMMEDIATE")
                ledger.execute(_SCHEMA)
                ledger.executemany("DELETE FROM usage WHERE span = ? AND start < ?", expired)
                ledger.executemany(_ADD, rows)
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:  # damage. A full disk is a subclass.
                with suppress(OSError):
                    self.path.rename(self.path.with_suffix(".damaged"))
            raise
