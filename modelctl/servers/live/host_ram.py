"""The host's RAM that a server uses, and whether the kernel has killed it for the lack of any."""

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.servers.definition.launch import Launch
from modelctl.supervisors import proc
from modelctl.supervisors.base import OUT_OF_RAM
from modelctl.supervisors.proc import CGROUPS

OUTLIVED_SECONDS = 360
"""An engine waits five minutes for a worker that has been killed."""

KILL_IN_CGROUP = (
    "The host's RAM ran out or reached its limit, and the kernel's OOM killer ended a process in "
    "its cgroup. That was one of its own, unless others share the cgroup."
)

_EVENTS_SECONDS = 5


def used_by(pids: Iterable[int]) -> int:
    """Add up the bytes that these processes hold. Mapped files can be dropped, so do not count."""
    reports = [proc.read(pid, "status") for pid in pids]
    private = sum(_figure(report, b"RssAnon:") for report in reports)
    shared = max((_figure(report, b"RssShmem:") for report in reports), default=0)
    return (private + shared) * 2**10


class KillCount:
    """Notes how many kills in this process's cgroup a server has outlived."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._read()

    def note(self) -> None:
        with suppress(OSError):
            path = _note(self._name)
            if not path.exists() or path.read_text() != self._text:
                path.unlink(missing_ok=True)  # on a full disk, no count is better than an old one
                write_atomically(path, self._text)
            os.utime(path, (self._time, self._time))

    def note_if_outlived(self) -> None:
        """Call this often while it serves, so that a neighbour's kill is not blamed for long."""
        if time.time() - self._time > OUTLIVED_SECONDS:
            self.note()
            self._read()

    def _read(self) -> None:
        self._time, self._text = time.time(), "{}"
        with suppress(OSError):
            if counter := _counter_of(os.getpid()):
                self._text = json.dumps({str(counter): _kills(counter)})


def close_count(name: str) -> None:
    """Call this as a server ends, so that no later kill in its cgroup is taken for the cause."""
    with suppress(OSError, ValueError):
        if not _has_new_kill(name):
            path = _note(name)
            since = path.stat().st_mtime
            os.truncate(path, 0)  # this needs no room on disk
            os.utime(path, (since, since))


def shortage(launch: Launch) -> str | None:
    """Say what its container or its cgroup has recorded of a kill that it has not outlived."""
    with suppress(OSError, ValueError):
        if launch.server.image and _container_ran_out(launch, _note(launch.name).stat().st_mtime):
            return OUT_OF_RAM
        if _has_new_kill(launch.name):
            return KILL_IN_CGROUP
    return None


def _has_new_kill(name: str) -> bool:
    counts = json.loads(_note(name).read_text() or "{}")
    return any(_kills(Path(file)) > seen for file, seen in counts.items())


def _container_ran_out(launch: Launch, since: float) -> bool:
    """Ask Docker's events, since the container and its cgroup have been removed."""
    from modelctl.supervisors.containers import container_in
    from modelctl.supervisors.engine import Engine, EngineError

    period = f"--since={since:.3f}", f"--until={time.time():.3f}"
    filters = "--filter=event=oom", f"--filter=container={container_in(launch.argv)}"
    with suppress(EngineError):
        engine = Engine(launch.argv[0], launch.env)
        return " oom " in engine.run("events", *period, *filters, timeout=_EVENTS_SECONDS).stdout
    return False


def _counter_of(pid: int) -> Path | None:
    """Find the file that counts kills in the nearest cgroup that accounts for memory."""
    entries = (line.split(":", 2) for line in os.fsdecode(proc.read(pid, "cgroup")).splitlines())
    groups = {controllers: Path(path.lstrip("/")) for _, controllers, path in entries}
    if "memory" in groups:  # version 1
        root, group, file = CGROUPS / "memory", groups["memory"], "memory.oom_control"
    else:
        root, group, file = CGROUPS, groups.get("", Path()), "memory.events"
    return next(filter(Path.exists, (root / each / file for each in (group, *group.parents))), None)


def _kills(counter: Path) -> int:
    return _figure(counter.read_bytes(), b"oom_kill")


def _figure(report: bytes, label: bytes) -> int:
    found = re.search(rb"^%b\s+(\d+)" % label, report, re.MULTILINE)
    return int(found[1]) if found else 0


def _note(name: str) -> Path:
    return paths.state_dir(name) / "oom-kills.json"
