"""This host's store of what its starts showed about memory."""

import json
from pathlib import Path

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.files import read_settings, write_atomically
from modelctl.memory.settings.conditions import Measurement

FORMAT = 1
MOST_KEPT = 200
LARGEST_FIGURE = 2**44


def path() -> Path:
    return paths.host_state_dir() / "measurements.json"


def load() -> tuple[tuple[Measurement, ...], list[str]]:
    """The oldest first, and a warning if the store is damaged."""
    if not path().exists():
        return (), []
    try:
        stored = json.loads(read_settings(path()))
        if stored["format"] != FORMAT:
            raise ValueError(stored["format"])
        return tuple(_checked(Measurement(**entry)) for entry in stored["starts"]), []
    except (BadInput, ValueError, TypeError, KeyError, RecursionError):
        return (), [f"{path()} is damaged, so earlier starts are ignored. The next replaces it."]


def add(new: Measurement) -> None:
    """Keep it in place of any earlier start of the same launch."""
    others = [old for old in load()[0] if old.launch != new.launch]
    starts = [measurement._asdict() for measurement in [*others, new][-MOST_KEPT:]]
    write_atomically(path(), json.dumps({"format": FORMAT, "starts": starts}, indent=1))


def _checked(entry: Measurement) -> Measurement:
    for name, kind in Measurement.__annotations__.items():
        value = getattr(entry, name)
        if type(value) is not kind or not (kind is str or 0 <= value < LARGEST_FIGURE):
            raise ValueError(name)
    return entry
