"""Which processes are a server's. A pid alone never says, because the kernel reuses them."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from modelctl import paths
from modelctl.files import write_atomically

_MARK = "MODELCTL_INVOCATION"
_POLL_SECONDS = 0.02
_KILL_SECONDS = 30


class Process(NamedTuple):
    pid: int
    start_ticks: int
    boot_id: str

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        # A zombie that still has threads is still closing its sockets and devices.
        gone = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
        return None if gone else cls(pid, int(fields[19]), boot_id())

    @property
    def alive(self) -> bool:
        return Process.of(self.pid) == self

    @property
    def uptime(self) -> float:
        started = self.start_ticks / os.sysconf("SC_CLK_TCK")
        return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)

    @property
    def mark(self) -> dict[str, str]:
        """An environment by which descendants are known, even once they are orphans."""
        # Without SPT_NOENV, renaming a process overwrites its environment in /proc.
        return {_MARK: "-".join(map(str, self)), "SPT_NOENV": "1"}

    def send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, number)

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.alive and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return not self.alive


class ProcessGroup(Protocol):
    """All the processes of one invocation of a server."""

    @property
    def leader(self) -> Process:
        """The process that `modelctl run` became."""

    def alive(self) -> bool: ...

    def pids(self) -> set[int]:
        """The living members, as the host numbers them. Workers can outlive the leader."""

    def stop(self, timeout: float) -> None:
        """Ask the leader to stop, and kill whatever is left after `timeout` seconds."""


class NativeGroup(NamedTuple):
    """A leader, and whatever carries its mark."""

    leader: Process

    def alive(self) -> bool:
        return self.leader.alive

    def pids(self) -> set[int]:
        return {member.pid for member in self._members()}

    def stop(self, timeout: float) -> None:
        self.leader.send(signal.SIGTERM)
        self.leader.wait(timeout)
        survivors = self._members()
        for survivor in survivors:
            survivor.send(signal.SIGKILL)
        all(survivor.wait(_KILL_SECONDS) for survivor in survivors)

    def _members(self) -> set[Process]:
        entry = f"{_MARK}={self.leader.mark[_MARK]}\0".encode()
        found = {self.leader} if self.leader.alive else set()
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                process = Process.of(int(folder.name))
                young = process and process.start_ticks >= self.leader.start_ticks
                if process and young and entry in (folder / "environ").read_bytes():
                    found.add(process)
        return found


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def group_of(server: str) -> ProcessGroup | None:
    """The processes of the server's last invocation, alive or not. A stop forgets them."""
    try:
        return NativeGroup(Process(**json.loads(_file(server).read_bytes())))
    except FileNotFoundError:
        return None


def live_process(server: str) -> Process | None:
    group = group_of(server)
    return group.leader if group and group.alive() else None


def family_pids(server: str) -> set[int]:
    group = group_of(server)
    return group.pids() if group else set()


def remember(server: str, pid: int) -> Process | None:
    if process := Process.of(pid):
        write_atomically(_file(server), json.dumps(process._asdict()))
    return process


def end(server: str, timeout: float) -> None:
    """Stop the server's processes, and forget them once all have gone."""
    if group := group_of(server):
        group.stop(timeout)
        if not group.pids():
            _file(server).unlink(missing_ok=True)


def _file(server: str) -> Path:
    return paths.state_dir(server) / "process.json"
