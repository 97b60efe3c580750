"""`restart` and `start --replace`: a new launch takes a running one's place, or gives it back."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from modelctl.errors import BadInput, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, edited
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.preflight import LaunchOptions, Prepared
from modelctl.servers.live.status import Status, process_status
from modelctl.servers.operations.guard import DrainOptions, Guard
from modelctl.servers.operations.outcome import Observer, Outcome
from modelctl.servers.operations.relaunch import RolledBack, relaunch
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
        files = store.snapshot(name)
        try:
            return _exchange(old, prepared, store.save, drain, observer)
        except RolledBack as error:
            store.restore(files)
            error.hint = f"{error.hint}\nThe failed launch's log: modelctl logs {name} --previous"
            raise


def swap(request: StartRequest, old_name: str, drain: DrainOptions, observer: Observer) -> Outcome:
    if request.name == old_name:
        hint = f"Give the new server a --name of its own, or: modelctl restart {old_name}"
        raise BadInput(f"{old_name} cannot replace itself.", hint)
    with ExitStack() as held:
        # In one order, so that two swaps cannot deadlock.
        for name in sorted([request.name, old_name]):
            held.enter_context(locks.server(name, drain.lock_timeout, observer.progress))
        old = process_status(old_name)
        if old.launch is None or not old.active:
            raise NotReady(f"{old_name} is not running.", "Leave out --replace.")
        if process_status(request.name).active:
            raise BadInput(f"{request.name} is already running.", f"modelctl stop {old_name}")
        saved, server = request.definition()
        server = replace(server, port=server.port or old.launch.server.port)
        prepared = approve(saved, server, _launch_options(old, drain), observer)
        return _exchange(
            old, prepared, lambda new: save(saved, new, request, observer), drain, observer
        )


def _launch_options(old: Status, drain: DrainOptions) -> LaunchOptions:
    leaving = old.launch if old.active else None
    if leaving:
        require_restartable(leaving)
    return LaunchOptions(available_supervisor().name, leaving, drain.force, drain.dry_run)


def _exchange(
    old: Status,
    prepared: Prepared,
    keep: Callable[[Server], None],
    drain: DrainOptions,
    observer: Observer,
) -> Outcome:
    new = prepared.launch
    guard = Guard(old.launch, drain, observer) if old.launch and old.active else None
    if guard:
        guard.check_load()
    if drain.dry_run:
        return Outcome(new, changed=False, pid=old.pid)
    install(prepared, observer)
    return relaunch(old, new, guard, observer, once_drained=lambda: keep(new.server))
