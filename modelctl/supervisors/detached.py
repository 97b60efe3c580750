"""Servers with no supervisor above them: containers, batch jobs and most rented GPUs."""

import os
import sys
from collections.abc import Mapping
from typing import BinaryIO

from modelctl import paths
from modelctl.supervisors import proc, processes
from modelctl.supervisors.base import SUPERVISOR_VARIABLE, Absence, Supervisor


class Detached(Supervisor):
    name = "detached"

    def caveats(self) -> list[str]:
        return [
            "There is no systemd user manager here, so nothing will restart it after a crash. "
            "Logging out ends it too, where logind has KillUserProcesses=yes."
        ]

    def start(self, server: str) -> None:
        path = paths.log_file(server)
        path.touch(0o600)
        with path.open("ab") as log:
            env = os.environ | {SUPERVISOR_VARIABLE: self.name}
            processes.remember(server, detach(["modelctl", "run", server], env=env, output=log))

    def stop(self, server: str, timeout: float) -> None:
        processes.end(server, timeout)

    def absence(self, server: str) -> Absence:
        # A stop forgets the process, so one that is remembered from this boot died by itself.
        group = processes.group_of(server)
        died = group is not None and group.leader.boot_id == proc.boot_id()
        return Absence("failed" if died else "stopped")


class Foreground(Detached):
    """A `modelctl run` that someone typed, or that a container or a batch job runs."""

    name = "foreground"

    def absence(self, server: str) -> Absence:
        return Absence("stopped")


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
