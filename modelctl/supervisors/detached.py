"""Servers with no supervisor above them: containers, batch jobs and most rented GPUs."""

import os
import sys

from modelctl import paths
from modelctl.supervisors import processes
from modelctl.supervisors.base import SUPERVISOR_VARIABLE, Absence, Supervisor


class Detached(Supervisor):
    name = "detached"

    def caveats(self) -> list[str]:
        return ["There is no systemd user manager here, so nothing will restart it after a crash."]

    def start(self, server: str) -> None:
        log = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", "modelctl", "run", server],
            os.environ | {SUPERVISOR_VARIABLE: self.name},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_OPEN, 1, paths.log_file(server), log, 0o600),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
        )
        processes.remember(server, pid)

    def stop(self, server: str, timeout: float) -> None:
        processes.end(server, timeout)

    def absence(self, server: str) -> Absence:
        # A stop forgets the process, so one that is remembered from this boot died by itself.
        group = processes.group_of(server)
        died = group is not None and group.leader.boot_id == processes.boot_id()
        return Absence("failed" if died else "stopped")


class Foreground(Detached):
    """A `modelctl run` that someone typed, or that a container or a batch job runs."""

    name = "foreground"

    def absence(self, server: str) -> Absence:
        return Absence("stopped")
