"""Keep generations on disk, each under a digest of everything that shaped it."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.files import private_dir


def digest(*parts: Any) -> str:
    # Unsorted: a template or a grammar follows the order of a tool's or a schema's keys.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def path_of(name: str) -> Path:
    return paths.state_dir(name) / "tuning-v1.sqlite"


class WorkStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # No wait for the disk at each write. A power cut then loses the last few, and no more.
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        database.execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, value TEXT)")

    def get(self, key: str) -> Any:
        found = self._database.execute("SELECT value FROM work WHERE key = ?", [key]).fetchone()
        return found and json.loads(found[0])

    def put(self, key: str, value: Any) -> None:
        text = json.dumps(value, separators=(",", ":"))
        self._database.execute("INSERT OR REPLACE INTO work VALUES (?, ?)", [key, text])


@contextmanager
def opened(name: str, *, fresh: bool) -> Iterator[WorkStore]:
    path = path_of(name)
    private_dir(path.parent)
    if fresh:
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink()
    try:
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            yield WorkStore(database)
    except sqlite3.Error as error:
        message = f"The work kept in {path} cannot be used: {error}."
        raise ModelctlError(message, "If it is damaged, add --fresh.", code="bad-store") from None
