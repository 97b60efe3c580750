"""`clear-cache`: the same launch again under a new pid, or only its prefixes dropped."""

import shutil
from functools import partial
from pathlib import Path

from modelctl import paths
from modelctl.errors import Busy, ModelctlError, NotReady
from modelctl.plugin.gate_files import RESET_PREFIXES_PATH
from modelctl.servers import gate, locks
from modelctl.servers.launch.prerequisites import require_repeatable
from modelctl.servers.live import neighbours, record
from modelctl.servers.live.client import Client
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import process_status
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.outcome import Observer, Outcome
from modelctl.servers.operations.relaunch import relaunch
from modelctl.servers.operations.stopping import require_restartable
from modelctl.supervisors import supervisor_named


def clear_all(name: str, drain: DrainOptions, observer: Observer, *, compiled: bool) -> Outcome:
    with locks.server(name, drain.lock_timeout, observer.progress):
        guard = _guard_of_own_idle_server(name, drain, observer)
        launch, old = guard.launch, process_status(name)
        require_restartable(launch)
        require_repeatable(launch)
        observer.passed("its executable and model still make a valid launch")
        if drain.dry_run:
            return Outcome(launch, changed=False, ready=True, pid=old.pid)
        supervisor_named(launch.supervisor).prepare(name)
        neighbours.wait_for_turn(launch.gpus, observer.progress, besides=[name])
        delete = partial(remove_compiled, name) if compiled else lambda: None
        return relaunch(old, launch, guard, observer, once_stopped=delete)


def clear_prefixes(name: str, drain: DrainOptions, observer: Observer) -> Outcome:
    with locks.server(name, drain.lock_timeout, observer.progress):
        guard = _guard_of_own_idle_server(name, drain, observer)
        path, headers = _prefix_route(guard.launch)
        if not drain.dry_run:
            with guard.emptied(stopping=False):
                status = Client(guard.launch).send("POST", path, headers).status
            if status in (400, 409):
                message = f"{name} kept its prefixes, because a running request is using some."
                raise Busy(message, "Add --wait to let it finish first.")
            if status != 200:
                message = f"{name} answered HTTP {status} when asked to drop its prefixes."
                raise ModelctlError(message, f"modelctl logs {name}")
        pid = process_status(name).pid
        return Outcome(guard.launch, not drain.dry_run, ready=True, pid=pid, previous_pid=pid)


def remove_compiled(name: str) -> None:
    """Only the folder that modelctl made. One named in the server's [env] may be shared."""
    folder = paths.compile_cache_dir(name)
    for child in folder.iterdir() if folder.is_dir() else ():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)


def _guard_of_own_idle_server(name: str, drain: DrainOptions, observer: Observer) -> Guard:
    launch = record.read(name)
    if launch is None:
        raise NotReady(f"{name} is not running.", f"modelctl start {name}")
    guard = Guard(launch, drain, observer)
    guard.check_ownership()
    guard.check_load()
    return guard


def _prefix_route(launch: Launch) -> tuple[str, dict[str, str]]:
    if path := launch.runtime.flush_path:
        return path, launch.runtime.flush_headers(launch.server.flags, launch.env)
    if launch.gate and gate.exists(Path(launch.gate)):
        return RESET_PREFIXES_PATH, gate.owner_header(Path(launch.gate))
    message = f"Prefixes are dropped through modelctl's gate, and {launch.name} has none."
    raise ModelctlError(message, f"Restart it instead: modelctl clear-cache {launch.name}")
