"""A server's last crash or hang, which outlasts its restart, and a stall that may become one."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from modelctl import paths, schema
from modelctl.files import write_atomically
from modelctl.supervisors.proc import Process


class Incident(NamedTuple):
    kind: Literal["crash", "hang"]
    time: float
    code: str
    cause: str
    process: Process
    """The invocation that it ended."""

    report: str | None = None
    """The file that holds what a bug report needs."""

    final: bool = False
    """The start limit was reached, with no systemd to say so."""

    hangs: int = 0
    crashes: int = 0
    """How many of each the server has had, this one included. `save` counts them."""


def last(name: str) -> Incident | None:
    with suppress(OSError, ValueError):
        return schema.restore(Incident, json.loads(_file(name).read_bytes()))
    return None


def save(name: str, incident: Incident) -> None:
    earlier = last(name) or incident
    hangs = earlier.hangs + (incident.kind == "hang")
    incident = incident._replace(hangs=hangs, crashes=earlier.crashes + (incident.kind == "crash"))
    with suppress(OSError):  # a full disk must not keep a server from coming back
        write_atomically(_file(name), json.dumps(incident._asdict()))


def stalled_seconds(name: str) -> float | None:
    """How long its engine has had work and made no progress, once the watchdog suspects a hang."""
    with suppress(OSError):
        return max(0.0, time.time() - _stall_file(name).stat().st_mtime)
    return None


def note_stall(name: str, seconds: float | None) -> None:
    """Say for how long it has stalled, or that it has not. An empty file fits on a full disk."""
    with suppress(OSError):
        if seconds is None:
            _stall_file(name).unlink()
        else:
            _stall_file(name).touch()
            os.utime(_stall_file(name), (time.time() - seconds,) * 2)


def _file(name: str) -> Path:
    return paths.state_dir(name) / "incident.json"


def _stall_file(name: str) -> Path:
    return paths.state_dir(name) / "stalled"
