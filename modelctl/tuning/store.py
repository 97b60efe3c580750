"""Keep generations on disk, each under a digest of everything that shaped it."""

import fcntl
import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from modelctl import paths, retention
from modelctl.errors import Busy, ModelctlError
from modelctl.files import private_dir
from modelctl.servers.locks import try_lock

_TRIMMED_SHARE = 0.75
"""Trimming rewrites the file, so it leaves room for the next few runs."""

_OLDEST_FIRST = """
SELECT substr(key, 1, 64), sum(length(key) + length(value)) FROM work GROUP BY 1 ORDER BY max(rowid)
"""


def digest(*parts: Any) -> str:
    # Unsorted: a template or a grammar follows the order of a tool's or a schema's keys.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def path_of(name: str) -> Path:
    return paths.state_dir(name) / "tuning-v1.sqlite"


class WorkStore:
    """A key is a request's digest, followed by the numbers of any sample and budget."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._used: set[str] = set()
        # No wait for the disk at each write. A power cut then loses the last few, and no more.
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        database.execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, value TEXT)")

    def get(self, key: str) -> Any:
        self._used.add(key.partition("/")[0])
        found = self._database.execute("SELECT value FROM work WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    def put(self, key: str, value: Any) -> None:
        self._used.add(key.partition("/")[0])
        text = json.dumps(value, separators=(",", ":"))
        self._database.execute("INSERT OR REPLACE INTO work VALUES (?, ?)", [key, text])

    def trim(self, most_bytes: int) -> None:
        """Drop the oldest work that this run has not used, if the file is over its bound.

        A request's work goes whole, since old answers would not fit a trace that is made anew.
        """
        execute = self._database.execute
        sizes = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        [on_disk] = execute(sizes).fetchone()
        if on_disk <= most_bytes:
            return
        held = dict(execute(_OLDEST_FIRST))
        surplus = sum(held.values()) * (1 - _TRIMMED_SHARE * most_bytes / on_disk)
        for request in held:
            if surplus > 0 and request not in self._used:
                execute("DELETE FROM work WHERE key GLOB ?", [f"{request}*"])
                surplus -= held[request]
        if held.keys() - self._used:
            execute("VACUUM")


@contextmanager
def opened(name: str, *, fresh: bool) -> Iterator[WorkStore]:
    """Open a server's store. Runs share a lock, and only one that is alone deletes anything."""
    path = path_of(name)
    with (private_dir(path.parent) / "tuning.lock").open("a+") as lock:
        if fresh:
            if not try_lock(lock.fileno()):
                message = f"Another run is tuning {name}, and --fresh would delete its work."
                raise Busy(message, "Wait for it, or leave out --fresh.", code="locked")
            for file in path.parent.glob(f"{path.name}*"):
                file.unlink()
        fcntl.flock(lock, fcntl.LOCK_SH)
        with _connected(path) as store:
            try:
                yield store
            finally:
                with suppress(sqlite3.Error):  # a full disk must not cost the run its result
                    if try_lock(lock.fileno()):
                        store.trim(retention.TUNING_BYTES)


@contextmanager
def _connected(path: Path) -> Iterator[WorkStore]:
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            yield WorkStore(database)
    except sqlite3.Error as error:
        message = f"The work kept in {path} cannot be used: {error}."
        raise ModelctlError(message, "If it is damaged, add --fresh.", code="bad-store") from None
