"""Becoming the runtime: the last step of every start, under any supervisor."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from modelctl.errors import BadInput, ModelctlError
from modelctl.files import write_atomically
from modelctl.servers import gate
from modelctl.servers.launch import environment
from modelctl.servers.live import failure, logfile, neighbours, record
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.record import Launch
from modelctl.supervisors import processes
from modelctl.supervisors.base import SUPERVISOR_VARIABLE


def repeat(name: str, supervisor: str) -> NoReturn:
    """Run the recorded launch, whatever the server's file says by now."""
    launch = record.read(name)
    if launch is None:
        raise BadInput(f"{name} was never started on this machine.", f"modelctl start {name}")
    require_stopped(name)
    if launch.supervisor != supervisor:
        launch = replace(launch, supervisor=supervisor)
        record.write(launch)
    if supervisor == "systemd":
        # At boot systemd starts every unit at once, with no `start` to space them out.
        with neighbours.turn_to_load(launch, lambda _step: None):
            claim(launch)
    else:
        claim(launch)
    exec_runtime(launch, echo=supervisor == "systemd")


def require_stopped(name: str) -> None:
    instance = Instance.of(name)
    if instance and instance.pid != os.getpid():
        message = f"{name} is already running, as pid {instance.pid}."
        raise ModelctlError(message, f"modelctl stop {name}", code="already-running")


def claim(launch: Launch) -> None:
    processes.remember(launch.name, os.getpid())
    failure.clear(launch.name)


def exec_runtime(launch: Launch, *, echo: bool) -> NoReturn:
    """With `echo`, the log also goes to this process's own output: the journal, or a terminal."""
    if echo:
        logfile.rotate(launch.name)
        _tee_output_to(logfile.path_of(launch.name))
    for path, text in launch.secret_files.items():
        write_atomically(Path(path), text)
    if launch.gate:
        gate.create(Path(launch.gate))
    if launch.endpoint and launch.endpoint.socket_path:
        from modelctl.servers.live.sockets import remove_stale_socket_file

        remove_stale_socket_file(launch.endpoint)
    ambient = {k: v for k, v in os.environ.items() if not environment.is_inherited(k)}
    ambient.pop(SUPERVISOR_VARIABLE, None)
    process = processes.Process.of(os.getpid())
    env = ambient | launch.env | (process.mark if process else {})
    os.chdir(launch.directory)
    os.execve(launch.argv[0], launch.argv, env)


def _tee_output_to(path: Path) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    reader, writer = os.pipe()
    os.posix_spawnp(
        "tee",
        ["tee", "-a", str(path)],
        {"PATH": os.defpath},
        file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
        # It must outlast the runtime's last words. It ends when the pipe closes.
        setsigmask=[signal.SIGINT, signal.SIGTERM, signal.SIGHUP],
    )
    for descriptor in (1, 2):
        os.dup2(writer, descriptor)
