"""A running server: one launch, and the processes that carry it out."""

from dataclasses import dataclass

from modelctl.runtimes.logs import phase_reached
from modelctl.servers.live import logfile, record
from modelctl.servers.live.client import PROBE_SECONDS, Client, ProbeError
from modelctl.servers.live.record import Launch
from modelctl.supervisors import processes, supervisor_named
from modelctl.supervisors.processes import ProcessGroup

STOP_SECONDS = 30
"""How long a runtime gets to exit, beyond its own --shutdown-timeout, before it is killed."""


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
        launch = record.read(name) if group else None
        return cls(launch, group) if launch and group else None

    @property
    def name(self) -> str:
        return self.launch.name

    @property
    def pid(self) -> int:
        return self.group.leader.pid

    @property
    def uptime(self) -> float:
        return self.group.leader.uptime

    def alive(self) -> bool:
        return self.group.alive()

    def pids(self) -> set[int]:
        return self.group.pids()

    def listening(self) -> bool | None:
        """Whether requests can reach it. None is unknown, and unknown is never idle.

        A runtime listens, and a headless rank has joined its head, only once it has loaded.
        """
        from modelctl.servers.live import sockets

        launch = self.launch
        if launch.endpoint:
            return self.alive() and sockets.listens(self.pid, launch.endpoint)
        rank = launch.runtime.rank(launch.flags)
        if rank is None or rank.loaded_line not in logfile.head(self.name):
            return False
        return sockets.connected_to(self.pids(), rank.head_port)

    def phase(self) -> str:
        """How far its load has come, as its log tells."""
        return phase_reached(logfile.head(self.name), self.launch.runtime.phases) or "import"

    def probe(self, seconds: float = PROBE_SECONDS) -> ProbeError | None:
        """Why it does not serve its model, or None if it does."""
        client = Client(self.launch, seconds)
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
        supervisor_named(self.launch.supervisor).stop(self.name, timeout)


def pids_of(name: str) -> set[int]:
    """The living processes of a server, workers that have outlived it included."""
    group = processes.group_of(name)
    return group.pids() if group else set()
