"""A running server: one launch, and the processes that carry it out."""

import re
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty
from typing import Literal

from modelctl.client import Client, ProbeError, in_background
from modelctl.errors import Busy
from modelctl.plugin.gate_files import ASLEEP, PING_PATH, PONG, WAITING_PATH
from modelctl.runtimes.logs import phase_reached
from modelctl.runtimes.metrics import Load, Metrics
from modelctl.servers.definition.launch import Launch, record_path
from modelctl.servers.live import logfile, record
from modelctl.supervisors import ServerService, proc, processes, supervisor_named
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup

STOP_SECONDS = 30
"""How long a runtime gets to exit, beyond its own --shutdown-timeout, before it is killed."""

EngineState = Literal["working", "asleep", "hung"]

_SCRAPE_SECONDS = 0.25
_ASLEEP = re.compile(r'"is_sleeping": ?true')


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
    """A launch that runs, and all that is asked of it or done to it."""

    launch: Launch
    group: ProcessGroup

    @classmethod
    def of(cls, name: str) -> "Instance | None":
        """Find the server of this name, if it is loading or serving."""
        instance = cls.last(name)
        return instance if instance and instance.alive() else None

    @classmethod
    def last(cls, name: str) -> "Instance | None":
        """Find the server's last invocation, even if it has died, until a stop clears it away."""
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
        return self.main_process().pid

    @property
    def uptime(self) -> float:
        return self.main_process().uptime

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
            return self.holds_port(leader) or self.holds_port(self.pids())
        rank = launch.runtime.rank(launch.flags)
        if rank is None or not sockets.connected_to(self.pids(), rank.head_port):
            return False
        return rank.loaded_line in log if (log := logfile.head(self.name)) else None

    @property
    def inner_port(self) -> int | None:
        """Where it listens in a container with a network of its own, behind its endpoint."""
        published = (word for word in self.launch.argv if word.startswith("--publish="))
        return next((int(word.rpartition(":")[2]) for word in published), None)

    def holds_port(self, pids: set[int]) -> bool | None:
        """Whether one of these listens at its endpoint, or at the port that is published there."""
        from modelctl.servers.live import sockets

        if port := self.inner_port:
            return any(sockets.listens_inside(pid, port) for pid in pids)
        return sockets.listens(pids, self.launch.endpoint) if self.launch.endpoint else False

    def phase(self) -> str:
        """Read from its log how far its load has come."""
        return phase_reached(logfile.head(self.name), self.launch.runtime.phases) or "import"

    def metrics(self, client: Client) -> Metrics:
        try:
            return Metrics(client.get("/metrics"))
        except (ValueError, LookupError):
            raise ProbeError("/metrics did not answer in Prometheus's format") from None

    def require_load(self, timeout: float | None = None) -> Load:
        """Count running and waiting requests, or raise a `ProbeError` that says why not."""
        client = self.launch.client.within(timeout) if timeout else self.launch.client
        if load := self.launch.runtime.load(self.metrics(client)):
            return load
        raise ProbeError("/metrics has no request gauges")

    def load(self, timeout: float | None = None) -> Load | None:
        """Count running and waiting requests. None means unknown, never idle."""
        with suppress(ProbeError):
            return self.require_load(timeout)
        return None

    def waiting_at_gate(self) -> int | None:
        """Count the requests that wait for the engine, and not for their own client.

        The gauges miss those that reached an engine after it froze. None means no gate can say.
        """
        with suppress(ProbeError, ValueError):
            return int(self.launch.client.get(WAITING_PATH)) if self.launch.gate else None
        return None

    def is_hung(self, timeout: float) -> bool:
        """Whether its engine neither answers nor makes progress within `timeout` seconds."""
        return self.engine_state(timeout) == "hung"

    def engine_state(self, timeout: float) -> EngineState:
        """Ask the engine itself, since a server's health route only reads a flag.

        A busy engine may answer late, so its gauges are watched meanwhile.
        """
        deadline = time.monotonic() + timeout
        answer = in_background(lambda: self.ping(timeout))
        progress: set[tuple[float | None, ...]] = set()
        while len(progress) < 2:
            with suppress(Empty):
                pause = min(_SCRAPE_SECONDS, max(0.0, deadline - time.monotonic()))
                if state := answer(pause):
                    return state
            if (left := deadline - time.monotonic()) <= 0:
                return "hung"
            if load := self.load(left):
                progress.add((load.prompt_tokens, load.generated_tokens, load.kv_usage))
        return "working"

    @property
    def stop_timeout(self) -> float:
        return STOP_SECONDS + float(self.launch.flags.get("shutdown-timeout", 0))

    def stop(self, timeout: float) -> None:
        """End it through its supervisor, whatever it is doing. Operations ask the guard first."""
        if runtime := self._wrapped():  # a shell would not pass the signal on
            runtime.send(signal.SIGTERM)
            timeout = timeout if runtime.wait(timeout) else 0
        supervisor_named(self.launch.supervisor).stop(ServerService(self.name), timeout)

    def ping(self, timeout: float) -> EngineState | None:
        """Put a question to the engine. None means that it gave no answer."""
        launch = self.launch
        client = launch.client.within(timeout)
        try:
            # The gate's way first, since the runtime's can cost an idle engine a forward pass.
            answer = client.send("GET", PING_PATH).text if launch.gate else None
            asleep = answer == ASLEEP
            if answer not in (PONG, ASLEEP):
                reply = client.send("GET", launch.runtime.engine_ping_path)
                asleep = reply.status == 503 and "sleeping" in reply.text
                if reply.status == 503 and not asleep:
                    return None
            if path := launch.runtime.sleep_path(launch.env):
                asleep |= bool(_ASLEEP.search(client.send("GET", path).text))
        except ProbeError as error:
            if error.code == "timeout":  # any other failure is the front end's
                return None
        return "asleep" if asleep else "working"

    def main_process(self) -> Process:
        return self.group.leader if self.group.alive() else self._wrapped() or self.group.leader

    def _wrapped(self) -> Process | None:
        """The runtime's own process, if it listens and is not the leader."""
        members = filter(None, map(Process.of, self.pids()))
        for member in sorted(members, key=lambda process: (process.start_ticks, process.pid)):
            # A forked worker holds the socket too, under a title of its own.
            serves = b"\0serve\0" in proc.read(member.pid, "cmdline")
            if serves and self.holds_port({member.pid}):
                return None if member == self.group.leader else member
        return None


def pids_of(name: str) -> set[int]:
    """The living processes of a server, workers that have outlived it included."""
    group = processes.group_of(name)
    return group.pids() if group else set()
