"""Finding a server's processes: from a note in its state folder, or else from their own marks."""

import json
import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process

STATE_VARIABLE = "MODELCTL_STATE_DIR"
"""In a server's environment: its state folder, which tells its name and whose server it is."""

CLIENT_VARIABLE = "MODELCTL_ENGINE_CLIENT"
"""In the environment of a container engine's client, and not in the container's.

The helpers that inherit it are the engine's. Other containers share some, such as its DNS server.
"""

_RECORDER_VARIABLE = "MODELCTL_RECORD_DIR"  # the same, in servers that earlier releases launched
_MARK = "MODELCTL_INVOCATION"
_SUPERVISED = "MODELCTL_SUPERVISED"
_SCAN_KEEPS_SECONDS = 0.1
_SCAN_KEEPS_TIMES = 4
_KILL_SECONDS = 30

_scanning = threading.Lock()
_scans: dict[Path, tuple[float, list[tuple[Path, "ProcessGroup"]]]] = {}


class ProcessGroup(NamedTuple):
    """The processes of one invocation: a leader, and whatever carries its mark."""

    leader: Process
    """The process that `modelctl run` became."""

    @classmethod
    def marked_in(cls, environ: bytes) -> "ProcessGroup | None":
        try:
            pid, ticks, boot_id = (proc.variable(environ, _MARK) or "").split("-", 2)
            return cls(Process(int(pid), int(ticks), boot_id))
        except ValueError:
            return None

    def mark(self, *, supervised: bool) -> dict[str, str]:
        """Make the environment by which members are known, even once they are orphans.

        A supervised leader's unmarked children count too. One in the foreground may have been a
        shell, whose earlier children are none of the server's.
        """
        # Without SPT_NOENV, renaming a process overwrites its environment in /proc.
        mark = {_MARK: "-".join(map(str, self.leader)), "SPT_NOENV": "1"}
        return mark | {_SUPERVISED: "1" if supervised else ""}

    def alive(self) -> bool:
        return self.leader.alive

    def pids(self) -> set[int]:
        """List the living members, as the host numbers them. Workers can outlive the leader."""
        return {member.pid for member in self.members()}

    def stop(self, timeout: float) -> None:
        """Ask the leader to stop, and kill whatever is left after `timeout` seconds."""
        members = self.members()  # the unmarked can be traced only while their parents live
        self.leader.send(signal.SIGTERM)
        self.leader.wait(timeout)
        members |= self.members()
        for member in members:
            member.send(signal.SIGKILL)
        all(member.wait(_KILL_SECONDS) for member in members)

    def members(self) -> set[Process]:
        return self._among(_started_since(self.leader.start_ticks))

    def _among(self, processes: list[tuple[Process, bytes, int | None]]) -> set[Process]:
        members, parents = set(), set()
        for process, environ, parent in processes:
            if self._is_helper(process.pid, environ):
                continue
            marked = ProcessGroup.marked_in(environ) == self
            descends = parent in parents
            if marked or descends or process == self.leader:
                members.add(process)
            if descends or (marked and proc.variable(environ, _SUPERVISED)):
                parents.add(process.pid)
        return members

    def _is_helper(self, pid: int, environ: bytes) -> bool:
        return pid != self.leader.pid and bool(proc.variable(environ, CLIENT_VARIABLE))


Members = dict[ProcessGroup, set[int]]


def group_of(server: str) -> ProcessGroup | None:
    """Find the processes of the server's last invocation, alive or not. A stop forgets them."""
    leader = remembered(server)
    if not (leader and leader.alive):
        for folder, group in _marked_groups():
            if folder.name == server and (group.alive() or (not leader and group.pids())):
                adopt(server, folder)
                return group
    return ProcessGroup(leader) if leader else None


def members_of(servers: Iterable[str]) -> Members:
    """List the living processes of each of several servers, with one reading of /proc."""
    groups = list(filter(None, map(group_of, servers)))
    young = _started_since(min(group.leader.start_ticks for group in groups)) if groups else []
    return {group: {member.pid for member in group._among(young)} for group in groups}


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


def stopping_mark(server: str) -> Path:
    """Locate the file that is there from the beginning of a stop to its end."""
    return paths.state_dir(server) / "stopping"


def _started_since(ticks: int) -> list[tuple[Process, bytes, int | None]]:
    """List processes, oldest first, each with its environment and its parent."""
    everyone = filter(None, map(Process.of, proc.all_pids()))
    young = [process for process in everyone if process.start_ticks >= ticks]
    young.sort(key=lambda process: process.start_ticks)
    return [(each, proc.read(each.pid, "environ"), proc.parent_of(each.pid)) for each in young]


def _marked_groups() -> list[tuple[Path, ProcessGroup]]:
    """Find each state folder of this state home that a process names, with that process's group."""
    root = paths.host_state_dir().parent
    with _scanning:  # this is asked several times for each server, and from many threads
        began = time.monotonic()
        until, found = _scans.get(root, (0.0, []))
        if began >= until:
            found = _scan(root)
            # Counted from its end and by its cost, or a busy machine would do nothing but scan.
            ended = time.monotonic()
            keeps = max(_SCAN_KEEPS_SECONDS, _SCAN_KEEPS_TIMES * (ended - began))
            _scans[root] = ended + keeps, found
        return found


def _scan(root: Path) -> list[tuple[Path, ProcessGroup]]:
    found = set()
    for pid in proc.all_pids():
        environ = proc.read(pid, "environ")
        group = ProcessGroup.marked_in(environ)
        if group and not group._is_helper(pid, environ) and proc.is_own(pid):
            named = (proc.variable(environ, name) for name in (STATE_VARIABLE, _RECORDER_VARIABLE))
            folder = Path(next(filter(None, named), ""))
            if folder.parent.parent.parent.resolve() == root.resolve():
                found.add((folder, group))
    return sorted(found)


def _file(server: str) -> Path:
    return paths.state_dir(server) / "process.json"
