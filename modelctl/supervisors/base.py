"""What a supervisor is given and what it does, and the two that need no systemd."""

import os
import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from modelctl import paths
from modelctl.supervisors import proc, processes
from modelctl.supervisors.processes import ProcessGroup
from modelctl.supervisors.restarts import RestartMark

SUPERVISOR_VARIABLE = "MODELCTL_SUPERVISOR"
"""Tells a service's command which supervisor has called it."""

GAVE_UP = "It ended so often that it reached its start limit, and is restarted no more."
OUT_OF_RAM = "The host's RAM ran out or reached its limit, and the kernel's OOM killer ended it."


class Service(ABC):
    """A modelctl command that a supervisor keeps running: a server, or the router."""

    command: list[str]
    log_file: Path
    template: str
    """The stem of its files in `units/`."""

    server: str | None = None
    """The name of the server, if it is one."""

    socket: str | None = None
    """An address that systemd listens at for it, so that connections wait while it restarts."""

    @property
    def restart_mark(self) -> RestartMark:
        return RestartMark(self.log_file.parent)

    @abstractmethod
    def group(self) -> ProcessGroup | None:
        """Find the processes of its last invocation, alive or not."""

    @abstractmethod
    def remember(self, pid: int) -> None:
        """Take note of a process that has been started for it."""

    @abstractmethod
    def end(self, timeout: float) -> None:
        """Stop and forget its processes. They are killed after `timeout` seconds."""


class ServerService(Service):
    template = "modelctl@"
    server: str

    def __init__(self, name: str) -> None:
        self.server, self.command, self.log_file = name, ["run", name], paths.log_file(name)

    def group(self) -> ProcessGroup | None:
        return processes.group_of(self.server)

    def remember(self, pid: int) -> None:
        processes.remember(self.server, pid)

    def end(self, timeout: float) -> None:
        processes.end(self.server, timeout)


class SupervisorState(NamedTuple):
    """What a supervisor knows of a service that has not been seen to run."""

    state: Literal["stopped", "spawning", "restarting", "failed"]
    detail: str | None = None
    pid: int | None = None
    """Its process, unless a start or a stop is still under way."""

    @property
    def down(self) -> bool:
        return self.state in ("stopped", "failed")


class Supervisor(ABC):
    """The one interface behind which services are started and stopped."""

    name: str

    @abstractmethod
    def caveats(self) -> list[str]:
        """Say what could end a service without anyone meaning to."""

    @abstractmethod
    def start(self, service: Service) -> None:
        """Have its command called. Where `listens_for` holds, a running one is replaced."""

    @abstractmethod
    def ask_to_stop(self, service: Service) -> None:
        """Begin a stop, and leave the service to drain."""

    @abstractmethod
    def stop(self, service: Service, timeout: float) -> None:
        """Return once no process is left. They are killed after `timeout` seconds."""

    @abstractmethod
    def state_of(self, service: Service) -> SupervisorState: ...

    def prepare(self, service: Service) -> None:  # noqa: B027
        """Do whatever of a start can be done, or can fail, while the old process still serves."""

    def resume(self, server: str) -> None:  # noqa: B027
        """Get ready for `modelctl run` to read the record, after a crash or a boot too."""

    def listens_for(self, service: Service) -> bool:
        """Tell whether the supervisor itself listens at the service's address."""
        return False

    def forget(self, service: Service) -> None:  # noqa: B027
        """Remove what was installed for the service."""


class Detached(Supervisor):
    """A process with no systemd above it, as in containers, batch jobs and most rented GPUs.

    After a crash a server is started again by its watchdog, and the router by its keeper.
    """

    name = "detached"

    def caveats(self) -> list[str]:
        return [
            "No systemd user manager answers here, so it comes back after a crash but not a boot. "
            f"Logging out ends it too, where logind has KillUserProcesses=yes. {bus_hint()}".strip()
        ]

    def start(self, service: Service) -> None:
        service.log_file.touch(0o600)
        with service.log_file.open("ab") as log:
            env = os.environ | {SUPERVISOR_VARIABLE: self.name}
            service.remember(detach(["modelctl", *service.command], env=env, output=log))

    def ask_to_stop(self, service: Service) -> None:
        service.restart_mark.clear()
        if group := service.group():
            group.leader.send(signal.SIGTERM)

    def stop(self, service: Service, timeout: float) -> None:
        service.restart_mark.clear()
        service.end(timeout)

    def state_of(self, service: Service) -> SupervisorState:
        group = service.group()
        if group and group.alive():
            return SupervisorState("spawning", pid=group.leader.pid)
        if service.restart_mark.is_set() and service.restart_mark.is_attended():
            return SupervisorState("restarting")
        # A stop forgets the process, so one that is remembered from this boot died by itself.
        died = group is not None and group.leader.boot_id == proc.boot_id()
        return SupervisorState("failed" if died else "stopped")


class Foreground(Detached):
    """A command that someone typed, or that a container or a batch job runs."""

    name = "foreground"

    def state_of(self, service: Service) -> SupervisorState:
        return SupervisorState("stopped")


def detach(
    words: list[str],
    *,
    env: Mapping[str, str] | None = None,
    stdin: BinaryIO | None = None,
    output: BinaryIO | None = None,
) -> int:
    """Run `python -m WORDS` in a session of its own, to outlive this command. Returns its pid."""
    from subprocess import DEVNULL, STDOUT, Popen

    process = Popen(
        [sys.executable, "-P", "-m", *words],
        env=env,
        stdin=stdin or DEVNULL,
        stdout=output or DEVNULL,
        stderr=STDOUT,
        start_new_session=True,
    )
    process.returncode = 0  # or Popen would warn that nobody waits for it
    return process.pid


def bus_hint() -> str:
    """Say what to install if a user manager runs but has no bus, as it may on Debian."""
    folder = paths.xdg_runtime_dir()
    if os.access(folder / "systemd/private", os.F_OK) and not os.access(folder / "bus", os.F_OK):
        return "One runs without its bus: install dbus-user-session, and log in again."
    return ""
