"""The processes of one invocation of a server."""

import signal
from typing import NamedTuple, Protocol

from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process

_MARK = "MODELCTL_INVOCATION"
_SUPERVISED = "MODELCTL_SUPERVISED"
_KILL_SECONDS = 30


class ProcessGroup(Protocol):
    @property
    def leader(self) -> Process:
        """The process that `modelctl run` became."""

    def alive(self) -> bool: ...

    def pids(self) -> set[int]:
        """The living members, as the host numbers them. Workers can outlive the leader."""

    def stop(self, timeout: float) -> None:
        """Ask the leader to stop, and kill whatever is left after `timeout` seconds."""


class NativeGroup(NamedTuple):
    """A leader, and whatever carries its mark in its environment."""

    leader: Process

    @classmethod
    def marked_in(cls, environ: bytes) -> "NativeGroup | None":
        try:
            pid, ticks, boot_id = (proc.variable(environ, _MARK) or "").split("-", 2)
            return cls(Process(int(pid), int(ticks), boot_id))
        except ValueError:
            return None

    def mark(self, *, supervised: bool) -> dict[str, str]:
        """An environment by which members are known, even once they are orphans.

        A supervised leader's unmarked children count too. One in the foreground may have been a
        shell, whose earlier children are none of the server's.
        """
        # Without SPT_NOENV, renaming a process overwrites its environment in /proc.
        mark = {_MARK: "-".join(map(str, self.leader)), "SPT_NOENV": "1"}
        return mark | {_SUPERVISED: "1" if supervised else ""}

    def alive(self) -> bool:
        return self.leader.alive

    def pids(self) -> set[int]:
        return {member.pid for member in self._members()}

    def stop(self, timeout: float) -> None:
        members = self._members()  # the unmarked can be traced only while their parents live
        self.leader.send(signal.SIGTERM)
        self.leader.wait(timeout)
        members |= self._members()
        for member in members:
            member.send(signal.SIGKILL)
        all(member.wait(_KILL_SECONDS) for member in members)

    def _members(self) -> set[Process]:
        everyone = filter(None, map(Process.of, proc.all_pids()))
        young = sorted(
            (process for process in everyone if process.start_ticks >= self.leader.start_ticks),
            key=lambda process: process.start_ticks,
        )
        members, parents = set(), set()
        for process in young:
            environ = proc.read(process.pid, "environ")
            marked = NativeGroup.marked_in(environ) == self
            descends = proc.parent_of(process.pid) in parents
            if marked or descends or process == self.leader:
                members.add(process)
            if descends or (marked and proc.variable(environ, _SUPERVISED)):
                parents.add(process.pid)
        return members
