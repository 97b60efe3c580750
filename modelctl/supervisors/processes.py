"""Finding a server's processes: from a note in its state folder, or else from their own marks."""

import json
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.supervisors import proc
from modelctl.supervisors.groups import NativeGroup, ProcessGroup
from modelctl.supervisors.proc import Process

STATE_VARIABLE = "MODELCTL_STATE_DIR"
"""In a server's environment: its state folder, which tells its name and whose server it is."""

_RECORDER_VARIABLE = "MODELCTL_RECORD_DIR"  # the same, in servers that earlier releases launched
_SCANS_A_SECOND = 10


def group_of(server: str) -> ProcessGroup | None:
    """The processes of the server's last invocation, alive or not. A stop forgets them."""
    leader = remembered(server)
    if not (leader and leader.alive):
        for folder, group in _marked_groups():
            if folder.name == server and (group.alive() or (not leader and group.pids())):
                adopt(server, folder)
                return group
    return NativeGroup(leader) if leader else None


def running_names() -> set[str]:
    return {folder.name for folder, _ in _marked_groups()}


def remembered(server: str) -> Process | None:
    try:
        stored = json.loads(_file(server).read_bytes())
        return Process(int(stored["pid"]), int(stored["start_ticks"]), stored["boot_id"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def remember(server: str, pid: int) -> None:
    if process := Process.of(pid):
        write_atomically(_file(server), json.dumps(process._asdict()))


def adopt(server: str, folder: Path) -> None:
    """Link to the state that a running server began under an earlier name of this host."""
    own = paths.state_dir(server)
    if folder != own and folder.is_dir():
        with suppress(OSError):
            own.parent.mkdir(parents=True, exist_ok=True)
            own.symlink_to(folder)


def end(server: str, timeout: float) -> None:
    """Stop the server's processes, and forget them once all have gone."""
    group = group_of(server)
    if group:
        group.stop(timeout)
    if not (group and group.pids()):
        with suppress(OSError):
            _file(server).unlink()


def _marked_groups() -> list[tuple[Path, NativeGroup]]:
    """Each state folder under this state home that a process names, with that process's group."""
    return _scan(paths.host_state_dir().parent, int(time.monotonic() * _SCANS_A_SECOND))


@lru_cache(1)  # `status` asks several times for each server
def _scan(root: Path, _moment: int) -> list[tuple[Path, NativeGroup]]:
    found = set()
    for pid in proc.all_pids():
        environ = proc.read(pid, "environ")
        if (group := NativeGroup.marked_in(environ)) and proc.is_own(pid):
            named = (proc.variable(environ, name) for name in (STATE_VARIABLE, _RECORDER_VARIABLE))
            folder = Path(next(filter(None, named), ""))
            if folder.parent.parent.parent.resolve() == root.resolve():
                found.add((folder, group))
    return sorted(found)


def _file(server: str) -> Path:
    return paths.state_dir(server) / "process.json"
