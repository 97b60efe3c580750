"""Putting one launch in the place of another: `restart`, `--replace` and `clear-cache`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from modelctl.errors import ModelctlError
from modelctl.servers import locks
from modelctl.servers.live.record import Launch
from modelctl.servers.live.status import Status
from modelctl.servers.operations import lifecycle
from modelctl.servers.operations.guard import Guard
from modelctl.servers.operations.outcome import Observer, Outcome


class RolledBack(ModelctlError):
    """The new launch failed, and the one that it was to replace was launched again."""


def relaunch(
    old: Status,
    new: Launch,
    guard: Guard | None,
    observer: Observer,
    *,
    once_drained: Callable[[], None] = lambda: None,
    once_stopped: Callable[[], None] = lambda: None,
) -> Outcome:
    """Drain and stop `old`, start `new`, and bring `old` back if that fails."""
    with locks.reservation(old.name):
        with guard.emptied(stopping=True) if guard else nullcontext():
            once_drained()
            lifecycle.halt(old.name, observer.progress)
        once_stopped()
        try:
            return replace(lifecycle.bring_up(new, observer.progress), previous_pid=old.pid)
        except ModelctlError as error:
            if old.launch and old.state == "ready" and old.launch != new:
                raise _after_restoring(old.launch, error, observer) from None
            raise


def _after_restoring(old: Launch, error: ModelctlError, observer: Observer) -> RolledBack:
    try:
        lifecycle.bring_up(old, lambda step: observer.progress(f"Going back. {step}"))
    except ModelctlError as second:
        message = f"{error.message}\nGoing back failed too: {second.message}"
        return RolledBack(message, second.hint, code=error.code)
    message = f"{error.message}\n{old.name} is serving again, as it was before."
    return RolledBack(message, error.hint, code=error.code)
