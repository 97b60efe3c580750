"""Becoming the runtime: the last step of every start, under any supervisor."""

import json
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError
from modelctl.files import open_in_memory, write_atomically
from modelctl.plugin.gate_files import RERUN_VARIABLE
from modelctl.runtimes.base import SECRET_FLAGS_FILE, ServeCommand
from modelctl.servers import gate
from modelctl.servers.definition import keys, personal_keys
from modelctl.servers.definition.launch import Launch
from modelctl.servers.launch import environment
from modelctl.servers.launch.downloads import held_to, hub_failure
from modelctl.servers.live import (
    failure,
    host_ram,
    incidents,
    log_filter,
    logfile,
    neighbours,
    record,
)
from modelctl.servers.live.instance import Instance
from modelctl.servers.operations import watchdog
from modelctl.supervisors import processes, supervisor_named
from modelctl.supervisors.base import SUPERVISOR_VARIABLE, Detached, Foreground
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup
from modelctl.supervisors.restarts import SERVER_LIMIT, Starts


def repeat(name: str, supervisor: str) -> NoReturn:
    """Run the recorded launch, whatever the server's file says by now."""
    supervisor_named(supervisor).resume(name)
    recorded = record.read(name)
    if recorded is None:
        raise BadInput(f"{name} was never started on this machine.", f"modelctl start {name}")
    require_stopped(name)
    launch = replace(recorded, supervisor=supervisor)
    launch = replace(launch, api_key=_key_of(launch))
    if launch != recorded:
        launch.save()
    if supervisor == "systemd":
        # At boot systemd starts every unit at once, with no `start` to space them out.
        with neighbours.turn_to_load(launch, lambda _step: None):
            claim(launch)
    else:
        claim(launch)
    exec_runtime(launch, echo=supervisor != Detached.name)


def require_stopped(name: str) -> None:
    """Refuse to run a server that already has another process."""
    instance = Instance.of(name)
    if instance and instance.pid != os.getpid():
        message = f"{name} is already running, as pid {instance.pid}."
        raise ModelctlError(message, f"modelctl stop {name}", code="already-running")


def claim(launch: Launch) -> None:
    """Make this process known as the server's."""
    with suppress(OSError):  # on a full disk it is found by its marks
        processes.remember(launch.name, os.getpid())
    incidents.note_stall(launch.name, None)
    failure.clear(launch.name)


def exec_runtime(launch: Launch, *, echo: bool) -> NoReturn:
    """Become the runtime. With `echo`, its log also goes to the journal or the terminal."""
    if echo:
        logfile.rotate(launch.name)
    launch = _with_owner_key(launch)
    process, starts = Process.of(os.getpid()), Starts(SERVER_LIMIT)
    assert process
    watchdog.begin(launch, process, starts)
    way_back = _way_back(launch, starts)
    of_drop_ins = environment.inherited(_environ(launch))
    secrets = logfile.secrets_of(replace(launch, env=launch.env | of_drop_ins))
    _filter_output(secrets, logfile.path_of(launch.name), echo=echo)
    state_dir = paths.state_dir(launch.name)
    command = _command_of(launch)
    if str(state_dir / SECRET_FLAGS_FILE) not in command.secret_files:
        (state_dir / SECRET_FLAGS_FILE).unlink(missing_ok=True)  # an earlier launch's
    for path, text in command.secret_files.items():
        if not (Path(path).exists() and Path(path).read_text() == text):  # the disk may be full
            write_atomically(Path(path), text)
    if launch.gate:
        gate.create(Path(launch.gate))
        personal_keys.give_to(Path(launch.gate), personal_keys.key_for_servers() or "")
    if launch.endpoint and launch.endpoint.socket_path:
        from modelctl.servers.live.sockets import remove_stale_socket_file

        remove_stale_socket_file(launch.endpoint)
    record.hold_copy(launch)
    host_ram.KillCount(launch.name).note()
    env = _environ(launch) | {processes.STATE_VARIABLE: str(state_dir)} | way_back
    env |= ProcessGroup(process).mark(supervised=launch.supervisor != Foreground.name)
    words, variables = _holding_to_commit(launch)
    argv, env = [*command.argv, *words], env | variables
    if launch.server.image:
        argv = _client_command(launch, argv, env)
        env[processes.CLIENT_VARIABLE] = "1"
    os.chdir(launch.directory)
    os.execve(argv[0], argv, env)


def _with_owner_key(launch: Launch) -> Launch:
    """Close a keyless server's port if personal keys are in force, however old its launch is."""
    key = personal_keys.key_for_servers() if launch.endpoint and not launch.api_key else None
    if key != launch.owner_key:
        (launch := replace(launch, owner_key=key)).save()
    return launch


def _command_of(launch: Launch) -> ServeCommand:
    """Give the recorded command the owner's key, if its runtime reads a key from no variable."""
    command = ServeCommand(launch.argv, {}, launch.secret_files)
    if launch.runtime.key_variable or not launch.owner_key:
        return command
    return command.with_config({keys.FLAG: launch.owner_key}, paths.state_dir(launch.name))


def _holding_to_commit(launch: Launch) -> tuple[list[str], dict[str, str]]:
    """Give the arguments and variables with which the runtime loads the files that were planned.

    By itself it would ask the Hub for `main` again, and may be told of one that is not downloaded.
    """
    server, commit = launch.server, launch.commit
    environ = launch.shell_env if server.image else _environ(launch)  # which has any drop-in's
    as_loaded = held_to(commit, server, environ)
    if commit and as_loaded == server:
        logfile.note(launch.name, f"The cache no longer has commit {commit}. Loading the newest.")
        commit = None
    words = ["--revision", commit] if commit else []
    problem = hub_failure(as_loaded, environ)
    if problem and not server.flags.get("download-dir"):  # where vLLM does not look when offline
        logfile.note(launch.name, f"{problem.message} Loading {commit or 'it'} from the cache.")
        return words, {"HF_HUB_OFFLINE": "1"}
    if commit and problem and problem.code == "unknown-model":
        logfile.note(launch.name, f"The Hub no longer has commit {commit}. Loading the newest.")
        return [], {}
    if commit:
        logfile.note(launch.name, f"Loading commit {commit} of the model.")
    return words, {}


def _way_back(launch: Launch, starts: Starts) -> dict[str, str]:
    """Leave the gate of a foreground server what it needs to become `modelctl run` again."""
    if launch.supervisor != Foreground.name or launch.server.image or not launch.gate:
        return {}
    with suppress(OSError):
        output = [os.dup(1), os.dup(2)]
        rerun = {
            "pid": os.getpid(),
            "argv": [sys.executable, "-P", "-m", "modelctl", "run", launch.name],
            "env": os.environ | starts.as_environment() | {SUPERVISOR_VARIABLE: Foreground.name},
            "output": output,
        }
        note = open_in_memory(json.dumps(rerun), "modelctl-rerun")
        for descriptor in (*output, note):
            os.set_inheritable(descriptor, True)
        return {RERUN_VARIABLE: f"/proc/{os.getpid()}/fd/{note}"}
    return {}


def _client_command(launch: Launch, argv: list[str], env: Mapping[str, str]) -> list[str]:
    """Have an engine's command also pass on the marks and a drop-in's variables in `env`."""
    from modelctl.servers.launch.container.options import portable
    from modelctl.supervisors import containers
    from modelctl.supervisors.engine import Engine

    added = {name: value for name, value in env.items() if name not in launch.env}
    names = [name for name in added if name.startswith(("MODELCTL_", "SPT_NOENV"))]
    names += portable(environment.inherited(added))
    engine, in_unit = Engine(launch.argv[0], launch.env), launch.supervisor == "systemd"
    return containers.attach(launch.name, argv, engine, names, in_unit=in_unit)


def _key_of(launch: Launch) -> str | None:
    """Find the key that the runtime will ask for: the launch's own, or its unit's drop-in's."""
    sees_drop_in = launch.supervisor == "systemd" and not launch.server.image
    unit = keys.cleared(launch.server), os.environ if sees_drop_in else {}
    found = keys.find(launch.server, launch.env).keys or keys.find(*unit).keys
    # Losing a drop-in must not open a port to other machines.
    fallback = launch.api_key if keys.is_open(launch.server, launch.endpoint) else None
    return next(iter(found), fallback)


def _environ(launch: Launch) -> dict[str, str]:
    """Lay the recorded variables, over this process's own."""
    ambient = {key: value for key, value in os.environ.items() if key != SUPERVISOR_VARIABLE}
    if launch.supervisor != "systemd":  # they are a shell's, which must not change a repeat
        ambient = {k: v for k, v in ambient.items() if not environment.is_inherited(k)}
    variable, key = launch.runtime.key_variable, launch.api_key or launch.owner_key
    return ambient | launch.env | ({variable: key} if variable and key else {})


def _filter_output(secrets: set[str], log: Path, *, echo: bool) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    reader, writer = os.pipe()
    ready, until_ready = os.pipe()
    quiet = [] if echo else [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    loader = {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}  # Python may need it
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", log_filter.__file__, str(log)],
        {log_filter.SECRETS_VARIABLE: json.dumps(sorted(secrets)), **loader},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, reader, 0),
            (os.POSIX_SPAWN_DUP2, until_ready, 2),
            *quiet,
        ],
        # It must outlast the runtime's last words. It ends when the pipe closes.
        setsigmask=[signal.SIGINT, signal.SIGTERM, signal.SIGHUP],
    )
    os.close(until_ready)
    os.read(ready, 1)  # until it has locked the log, or a quick failure's would seem empty
    for descriptor in (1, 2):
        os.dup2(writer, descriptor)
