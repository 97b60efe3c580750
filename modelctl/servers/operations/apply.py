"""Carrying out a prepared launch: drain, save, start, and go back if it fails."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from modelctl.errors import ModelctlError
from modelctl.files import space_held_for
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import record_path
from modelctl.servers.definition.server import Server
from modelctl.servers.definition.store import Saved
from modelctl.servers.launch import bundle
from modelctl.servers.launch.prepare import Prepared
from modelctl.servers.live import served
from modelctl.servers.live.status import observe
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard
from modelctl.servers.operations.lifecycle import Unconfirmed
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.rollback import Rollback
from modelctl.supervisors import ServerService, supervisor_named


def apply(
    prepared: Prepared,
    reporter: Reporter,
    *,
    save: Callable[[Server], Saved] | None = None,
    replacing: Guard | None = None,
    once_stopped: Callable[[], None] = lambda: None,
) -> Outcome:
    """Launch what was prepared, in the place of the server that `replacing` guards, if any.

    The caller holds the servers' locks, and is inside `prepare`. A replacement is awaited, since
    its failure brings the old launch back. Any other launch is left loading.
    """
    new, progress = prepared.launch, reporter.progress
    if prepared.bundle:
        prepared.bundle.install()
    bundle.prune(besides=new.bundle)
    supervisor_named(new.supervisor).prepare(ServerService(new.name))
    if replacing is None:
        if save:
            save(new.server)
        instance = lifecycle.spawn(new, progress)
        return Outcome(new, changed=True, pid=instance.pid if instance else None)
    old, rollback = observe(replacing.name), None
    with ExitStack() as stack:
        space = space_held_for(record_path(new.name), 2 * len(new.as_text()))
        with space, replacing.emptied(stopping=True):
            saved = save(new.server) if save else None
            if old.launch and old.state == "ready":
                served.remember(old.launch)  # no command may have watched it come up
                rollback = Rollback(old.launch, new, saved)
                stack.enter_context(rollback.standing_by(reporter.warn))
            lifecycle.halt(old.name, progress)
        try:
            once_stopped()
            outcome = lifecycle.bring_up(new, progress)
        except Unconfirmed:
            raise
        except ModelctlError as error:
            if rollback is None or old.launch == new:
                raise
            raise rollback.after(error, progress) from None
    if old.name != new.name:
        _retire(old.name, reporter)
    return replace(outcome, previous_pid=old.pid)


def _retire(name: str, reporter: Reporter) -> None:
    """Keep the router from waking a replaced server, which could evict its replacement."""
    with suppress(ModelctlError):  # with no sound file, nothing can wake it
        if (saved := store.load(name)).on_demand:
            store.save(replace(saved, on_demand=False))
            reporter.warn(
                f"{name} is no longer on demand, so that no request undoes the swap. "
                f"To have it woken again: modelctl add {name} --on-demand"
            )
