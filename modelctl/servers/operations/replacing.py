"""`restart` and `start --replace`: the launch that is to take a server's place."""

from collections.abc import Callable
from dataclasses import replace

from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import keys, store
from modelctl.servers.definition.edits import Edits, edited
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.keying import taking_over
from modelctl.servers.launch.preflight import LaunchOptions, Prepared
from modelctl.servers.live.status import Status, process_status
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.outcome import Observer, Outcome
from modelctl.servers.operations.relaunch import relaunch
from modelctl.servers.operations.saving import Saved
from modelctl.servers.operations.starting import StartRequest, approve, install, save
from modelctl.servers.operations.stopping import require_restartable
from modelctl.supervisors import available_supervisor


def restart(name: str, edits: Edits, drain: DrainOptions, observer: Observer) -> Outcome:
    with locks.server(name, drain.lock_timeout, observer.progress):
        old, saved = process_status(name), store.load(name)
        before = old.launch.server if old.launch and old.active else saved
        earlier_env = old.launch.shell_env if old.launch else {}
        options = replace(_launch_options(old, drain), earlier_env=earlier_env)
        prepared = approve(before, edited(saved, edits), options, observer)
        return _replace(
            old, prepared, lambda new: save(saved, new, None, observer), drain, observer
        )


def swap(request: StartRequest, old_name: str, drain: DrainOptions, observer: Observer) -> Outcome:
    if request.name == old_name:
        hint = f"Give the new server a --name of its own, or: modelctl restart {old_name}"
        raise BadInput(f"{old_name} cannot replace itself.", hint)
    with locks.servers([request.name, old_name], drain.lock_timeout, observer.progress):
        old = process_status(old_name)
        options = _launch_options(old, drain)
        if options.leaving is None:
            raise NotReady(f"{old_name} is not running.", "Leave out --replace.")
        if process_status(request.name).active:
            raise BadInput(f"{request.name} is already running.", f"modelctl stop {old_name}")
        saved, server = request.definition()
        server = replace(server, port=server.port or options.leaving.server.port)
        if not any(keys.is_named(setting, server) for setting in request.edits.unset):
            server = taking_over(server, options.leaving, observer.warn)
        prepared = approve(saved, server, options, observer)
        return _replace(
            old, prepared, lambda new: save(saved, new, request, observer), drain, observer
        )


def _launch_options(old: Status, drain: DrainOptions) -> LaunchOptions:
    leaving = require_restartable(old) if old.active else None
    return LaunchOptions(available_supervisor().name, leaving, drain.force, drain.dry_run)


def _replace(
    old: Status,
    prepared: Prepared,
    keep: Callable[[Server], Saved],
    drain: DrainOptions,
    observer: Observer,
) -> Outcome:
    new, guard = prepared.launch, Guard(old.name, drain, observer)
    guard.check_load()
    if drain.dry_run:
        return Outcome(new, changed=False, pid=old.pid)
    install(prepared, observer)
    return relaunch(old, new, guard, observer, save=lambda: keep(new.server))
