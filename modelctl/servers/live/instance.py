"""A running server: one launch, and the processes that carry it out."""

import signal
from dataclasses import dataclass

from modelctl.errors import Busy
from modelctl.runtimes.logs import phase_reached
from modelctl.servers.definition.launch import Launch, record_path
from modelctl.servers.live import logfile, record
from modelctl.servers.live.client import PROBE_SECONDS, Client, ProbeError
from modelctl.supervisors import proc, processes, supervisor_named
from modelctl.supervisors.groups import ProcessGroup
from modelctl.supervisors.proc import Process

STOP_SECONDS = 30
"""How long a runtime gets to exit, beyond its own --shutdown-timeout, before it is killed."""


class Unrecorded(Busy):
    """A server that runs, and of which nothing else is known."""

    code = "load-unknown"

    def __init__(self, name: str, pid: int) -> None:
        super().__init__(
            f"{name} runs as pid {pid}, but its load is unknown: "
            f"{record_path(name)} is missing, damaged or from a newer modelctl.",
            f"When no request would be lost: modelctl stop {name} --force; modelctl start {name}",
        )
        self.pid = pid


@dataclass(frozen=True)
class Instance:
    launch: Launch
    group: ProcessGroup

    @classmethod
    def of(cls, name: str) -> "Instance | None":
        """The server of this name, if it is loading or serving."""
        instance = cls.last(name)
        return instance if instance and instance.alive() else None

    @classmethod
    def last(cls, name: str) -> "Instance | None":
        """The server's last invocation, even if it has died, until a stop clears it away."""
        group = processes.group_of(name)
        if group is None:
            return None
        if launch := record.read_if_sound(name):
            return cls(launch, group)
        if group.alive():
            raise Unrecorded(name, group.leader.pid)
        return None

    @property
    def name(self) -> str:
        return self.launch.name

    @property
    def pid(self) -> int:
        return self._main().pid

    @property
    def uptime(self) -> float:
        return self._main().uptime

    def alive(self) -> bool:
        """Whether it loads or serves. A runtime can serve on after its wrapper script has died."""
        return self.group.alive() or self._wrapped() is not None

    def pids(self) -> set[int]:
        return self.group.pids()

    def listening(self) -> bool | None:
        """Whether requests can reach it. None is unknown, and unknown is never idle.

        A runtime listens, and a headless rank has joined its head, only once it has loaded.
        """
        from modelctl.servers.live import sockets

        launch = self.launch
        if launch.endpoint:
            leader = {self.group.leader.pid} if self.group.alive() else set()
            return sockets.listens(leader, launch.endpoint) or sockets.listens(
                self.pids(), launch.endpoint
            )
        rank = launch.runtime.rank(launch.flags)
        if rank is None or not sockets.connected_to(self.pids(), rank.head_port):
            return False
        return rank.loaded_line in log if (log := logfile.head(self.name)) else None

    def phase(self) -> str:
        """How far its load has come, as its log tells."""
        return phase_reached(logfile.head(self.name), self.launch.runtime.phases) or "import"

    def probe(self, seconds: float = PROBE_SECONDS) -> ProbeError | None:
        """Why it does not serve its model, or None if it does."""
        # Read afresh: a unit's drop-in can give it a key after the launch was recorded.
        client = Client(record.read_if_sound(self.name) or self.launch, seconds)
        try:
            client.get(self.launch.runtime.health_path)
            client.served_model()
        except ProbeError as error:
            return error
        return None

    @property
    def stop_timeout(self) -> float:
        return STOP_SECONDS + float(self.launch.flags.get("shutdown-timeout", 0))

    def stop(self, timeout: float) -> None:
        """End it through its supervisor, whatever it is doing. Operations ask the guard first."""
        if runtime := self._wrapped():  # a shell would not pass the signal on
            runtime.send(signal.SIGTERM)
            timeout = timeout if runtime.wait(timeout) else 0
        supervisor_named(self.launch.supervisor).stop(self.name, timeout)

    def _main(self) -> Process:
        return self.group.leader if self.group.alive() else self._wrapped() or self.group.leader

    def _wrapped(self) -> Process | None:
        """The runtime's own process, if it listens and is not the leader."""
        from modelctl.servers.live import sockets

        members = filter(None, map(Process.of, self.pids()))
        for member in sorted(members, key=lambda process: (process.start_ticks, process.pid)):
            # A forked worker holds the socket too, under a title of its own.
            serves = b"\0serve\0" in proc.read(member.pid, "cmdline")
            if (
                serves
                and self.launch.endpoint
                and sockets.listens({member.pid}, self.launch.endpoint)
            ):
                return None if member == self.group.leader else member
        return None


def pids_of(name: str) -> set[int]:
    """The living processes of a server, workers that have outlived it included."""
    group = processes.group_of(name)
    return group.pids() if group else set()
