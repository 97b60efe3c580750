"""Carrying out a prepared launch: drain, save, start, and go back if it fails."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError
from modelctl.files import private_dir
from modelctl.servers import locks
from modelctl.servers.definition.launch import Launch, record_path
from modelctl.servers.live.status import Status
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard
from modelctl.servers.operations.lifecycle import Unconfirmed
from modelctl.servers.operations.reporter import Outcome, Reporter
from modelctl.servers.operations.rollback import Rollback
from modelctl.servers.operations.saving import Saved

_SPARE_BYTES = 64 * 2**10
"""For the small files of a start, and the beginning of its log."""


def relaunch(
    old: Status,
    new: Launch,
    guard: Guard,
    reporter: Reporter,
    *,
    save: Callable[[], Saved | None] = lambda: None,
    once_stopped: Callable[[], None] = lambda: None,
) -> Outcome:
    """Drain and stop `old`, start `new`, and bring `old` back if that fails."""
    rollback = None
    with locks.reservation(old.name), ExitStack() as stack:
        with _room_for(new), guard.emptied(stopping=True):
            saved = save()
            if old.launch and old.state == "ready":
                rollback = Rollback(old.launch, new, saved)
                stack.enter_context(_told_if_interrupted(rollback, reporter))
                stack.enter_context(rollback.standing_by())
            lifecycle.halt(old.name, reporter.progress)
        try:
            once_stopped()
            return replace(lifecycle.bring_up(new, reporter.progress), previous_pid=old.pid)
        except Unconfirmed:
            raise
        except ModelctlError as error:
            if rollback is None or old.launch == new:
                raise
            raise rollback.after(error, reporter.progress) from None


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


@contextmanager
def _told_if_interrupted(rollback: Rollback, reporter: Reporter) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        old, new = rollback.old.name, rollback.new.name
        reporter.warn(f"{old} is down. It comes back as it was, unless {new}'s new launch serves.")
        raise
