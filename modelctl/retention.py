"""Deleting what has gone unused, from the folders that gain an entry with each release or run."""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl.wording import counted

_DAY = 86_400


class Retention(NamedTuple):
    """How many entries of a folder are kept, the most recently used first, and for how long."""

    most: int
    days: int

    def __str__(self) -> str:
        return f"up to {self.most}, for {counted(self.days, 'day')}"

    def prune(self, folder: Path, needed: Collection[str] = ()) -> None:
        """Delete the rest. The `needed` count as used now, and are kept besides."""
        used: dict[Path, float] = {}
        for entry in folder.glob("*"):
            with suppress(OSError):  # another command is pruning too
                if entry.name in needed:
                    os.utime(entry)
                else:
                    used[entry] = entry.lstat().st_mtime
        # A hidden entry is a draft, which another command may still be writing.
        finished = (entry for entry in used if not entry.name.startswith("."))
        surplus = sorted(finished, key=used.__getitem__, reverse=True)[self.most :]
        for entry, when in used.items():
            if entry in surplus or time.time() - when > self.days * _DAY:
                with suppress(OSError):
                    _delete(entry)


SPARE_BUNDLES = Retention(most=5, days=1)
"""A launch that is being replaced has no record, and may yet be brought back."""

FLAG_TABLES = Retention(most=20, days=90)
IMAGE_COPIES = Retention(most=5, days=90)
RUN_LOGS = Retention(most=1000, days=7)
"""A run deletes its own log as it ends, unless it is killed."""

TUNING_BYTES = 2**30
"""What a server's tuning store may hold, unless the latest run alone needs more."""


def _delete(entry: Path) -> None:
    if entry.is_symlink() or not entry.is_dir():
        entry.unlink()
    else:  # out of sight first, so that half a folder is never taken for a whole one
        shutil.rmtree(entry.rename(entry.with_name(f".old-{os.getpid()}-{entry.name[-16:]}")))
