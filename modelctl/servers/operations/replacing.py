"""`restart` and `start --replace`: a new launch takes a running one's place, or gives it back."""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from modelctl.errors import BadInput, ModelctlError, NotReady
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.edits import Edits, edited
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.preflight import Occasion, Prepared
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import Status, observe
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard, Terms
from modelctl.servers.operations.outcome import Observer, Outcome
from modelctl.servers.operations.starting import Wanted, approve, install, save
from modelctl.servers.operations.stopping import require_restartable
from modelctl.supervisors import available_supervisor


class WentBack(ModelctlError):
    """The new launch failed, and the one that it was to replace was launched again."""


def restart(name: str, edits: Edits, terms: Terms, observer: Observer) -> Outcome:
    with locks.server(name, terms.lock_patience, observer.progress):
        old, saved = observe(name), store.load(name)
        before = old.launch.server if old.launch and old.active else saved
        earlier_env = old.launch.shell_env if old.launch else {}
        occasion = replace(_occasion(old, terms), earlier_env=earlier_env)
        prepared = approve(before, edited(saved, edits), occasion, observer)
        files = store.snapshot(name)
        try:
            return _exchange(old, prepared, store.save, terms, observer)
        except WentBack as error:
            store.restore(files)
            error.hint = f"{error.hint}\nThe failed launch's log: modelctl logs {name} --previous"
            raise


def swap(wanted: Wanted, old_name: str, terms: Terms, observer: Observer) -> Outcome:
    if wanted.name == old_name:
        hint = f"Give the new server a --name of its own, or: modelctl restart {old_name}"
        raise BadInput(f"{old_name} cannot replace itself.", hint)
    with ExitStack() as held:
        for name in sorted([wanted.name, old_name]):  # one order, so that two swaps cannot deadlock
            held.enter_context(locks.server(name, terms.lock_patience, observer.progress))
        old = observe(old_name)
        if old.launch is None or not old.active:
            raise NotReady(f"{old_name} is not running.", "Leave out --replace.")
        if observe(wanted.name).active:
            raise BadInput(f"{wanted.name} is already running.", f"modelctl stop {old_name}")
        saved, server = wanted.definition()
        server = replace(server, port=server.port or old.launch.server.port)
        prepared = approve(saved, server, _occasion(old, terms), observer)
        return _exchange(
            old, prepared, lambda new: save(saved, new, wanted, observer), terms, observer
        )


def _occasion(old: Status, terms: Terms) -> Occasion:
    leaving = old.launch if old.active else None
    if leaving:
        require_restartable(leaving)
    return Occasion(available_supervisor().name, leaving, terms.force, terms.dry_run)


def _exchange(
    old: Status,
    prepared: Prepared,
    keep: Callable[[Server], None],
    terms: Terms,
    observer: Observer,
) -> Outcome:
    new = prepared.launch
    guard = Guard(old.launch, terms, observer) if old.launch and old.active else None
    if guard:
        guard.check_load()
    if terms.dry_run:
        return Outcome(new, changed=False, pid=old.pid)
    install(prepared, observer)
    with locks.reservation(old.name):
        with guard.emptied(stopping=True) if guard else nullcontext():
            keep(new.server)
            lifecycle.halt(old.name, observer.progress)
        try:
            return replace(lifecycle.bring_up(new, observer.progress), previous_pid=old.pid)
        except ModelctlError as error:
            if old.launch and old.state == "ready" and old.launch != new:
                raise _after_restoring(old.launch, error, observer) from None
            raise


def _after_restoring(old: Launch, error: ModelctlError, observer: Observer) -> WentBack:
    try:
        lifecycle.bring_up(old, lambda step: observer.progress(f"Going back. {step}"))
    except ModelctlError as second:
        message = f"{error.message}\nGoing back failed too: {second.message}"
        return WentBack(message, second.hint, code=error.code)
    message = f"{error.message}\n{old.name} is serving again, as it was before."
    return WentBack(message, error.hint, code=error.code)
