"""Carrying out a prepared launch: drain, save, start, and go back if it fails."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError
from modelctl.files import private_dir
from modelctl.servers.definition.launch import Launch, record_path
from modelctl.servers.definition.server import Server
from modelctl.servers.definition.store import Saved
from modelctl.servers.launch.prepare import Prepared
from modelctl.servers.live.status import observe
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard
from modelctl.servers.operations.lifecycle import Unconfirmed
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.rollback import Rollback
from modelctl.supervisors import ServerService, supervisor_named

_SPARE_BYTES = 64 * 2**10
"""For the small files of a start, and the beginning of its log."""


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
    supervisor_named(new.supervisor).prepare(ServerService(new.name))
    if replacing is None:
        if save:
            save(new.server)
        instance = lifecycle.spawn(new, progress)
        return Outcome(new, changed=True, pid=instance.pid if instance else None)
    old, rollback = observe(replacing.name), None
    with ExitStack() as stack:
        with _room_for(new), replacing.emptied(stopping=True):
            saved = save(new.server) if save else None
            if old.launch and old.state == "ready":
                rollback = Rollback(old.launch, new, saved)
                stack.enter_context(rollback.standing_by(reporter.warn))
            lifecycle.halt(old.name, progress)
        try:
            once_stopped()
            return replace(lifecycle.bring_up(new, progress), previous_pid=old.pid)
        except Unconfirmed:
            raise
        except ModelctlError as error:
            if rollback is None or old.launch == new:
                raise
            raise rollback.after(error, progress) from None


@contextmanager
def _room_for(launch: Launch) -> Iterator[None]:
    """Hold the disk space that a launch will need, until the server before it has stopped."""
    size = 2 * len(launch.as_text()) + _SPARE_BYTES
    folder = paths.state_dir(launch.name)
    placeholder = folder / ".reserved"
    try:
        try:
            private_dir(folder)
            with placeholder.open("wb") as file:
                file.write(os.urandom(size))  # zeros would take no room on a disk that compresses
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            message = f"Cannot write {record_path(launch.name)}: {error.strerror}."
            raise BadInput(message, "Nothing was stopped. Make room there.", code="disk") from None
        yield
    finally:
        if placeholder.exists():
            placeholder.unlink()
