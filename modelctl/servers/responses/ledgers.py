"""This machine's ledgers, read as one: each server's, the router's and removed servers'."""

import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths
from modelctl.records import usage
from modelctl.records.usage import FILE_NAME, FOLDER_NAME, UnreadableLedger, Usage

_REMOVED = "removed-usage"


class Summed(NamedTuple):
    groups: dict[tuple[str, ...], Usage]
    problems: list[str]
    """Why a ledger is left out."""


def files() -> list[Path]:
    places = (f"servers/*/{FOLDER_NAME}", f"router/{FOLDER_NAME}", f"{_REMOVED}.*")
    return [file for each in places for file in paths.host_state_dir().glob(f"{each}/{FILE_NAME}")]


def summed(since: int, by: Sequence[str]) -> Summed:
    """Sum every ledger, as `usage.read` does one."""
    groups, problems = defaultdict[tuple[str, ...], Usage](Counter), []
    for file in files():
        try:
            for group, used in usage.read(file, since, by):
                groups[group].update(used)
        except UnreadableLedger as error:
            problems.append(str(error))
    return Summed(dict(sorted(groups.items())), problems)


def keep(name: str) -> None:
    """Move a server's ledger out of a folder that is to be deleted. That needs no disk space."""
    ledger, state = paths.state_dir(name) / FOLDER_NAME, paths.host_state_dir()
    if ledger.is_dir():
        shutil.move(ledger, state / f"{_REMOVED}.{name}.{time.time_ns()}")
    for old in state.glob(f"{_REMOVED}.*/{FILE_NAME}"):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > usage.KEPT_DAYS * 86_400:
                shutil.rmtree(old.parent)
