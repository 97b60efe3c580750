"""`router start`, `stop`, `enable` and `disable`, under systemd or detached."""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

from modelctl.client import Endpoint
from modelctl.errors import BadInput, Busy, ModelctlError
from modelctl.files import private_dir
from modelctl.router import presence
from modelctl.router import settings as settings_file
from modelctl.router.presence import Presence
from modelctl.router.settings import Settings
from modelctl.router.units import Units
from modelctl.servers.live import sockets
from modelctl.servers.locks import Progress
from modelctl.servers.operations.guard import DRAIN_SECONDS
from modelctl.supervisors import available_supervisor
from modelctl.supervisors.base import SUPERVISOR_VARIABLE
from modelctl.supervisors.detached import detach
from modelctl.supervisors.proc import Process
from modelctl.wording import duration

_POLL_SECONDS = 0.02


def start(settings: Settings, progress: Progress) -> tuple[Presence, bool]:
    """The running router, and whether anything was done. Other settings restart it."""
    settings.require_key()
    with _one_command_at_a_time():
        old, units = presence.running(), _units()
        if old and old.settings == asdict(settings) and old.report() is not None:
            return old, False
        if old and old.supervisor == "foreground":
            message = "The router runs in the foreground of a `modelctl router run`."
            raise BadInput(message, "End it first: modelctl router stop", code="foreground")
        keeps_socket = units is not None and units.listens_at(settings.endpoint)
        if not keeps_socket and not (old and old.endpoint.port == settings.port):
            require_free_port(settings.endpoint)
        sockets.require_own_address(settings.endpoint)
        settings_file.save(settings)
        if not keeps_socket:
            _stop(old, units, DRAIN_SECONDS, progress)
        progress("Starting the router")
        if units is None:
            process = _spawn()
            return _await(lambda new: new != old, lambda: not (process and process.alive)), True
        units.install(settings.endpoint)
        units.start()
        return _await(lambda new: new.process.pid == units.pid(), units.down), True


def stop(timeout: float, progress: Progress, *, force: bool) -> bool:
    """Whether it was running. Its servers are left as they are."""
    old, units = presence.running(), _units()
    _stop(old, units, timeout, progress, force=force)
    if units:
        units.remove_if_unused()
    return old is not None


def enable(settings: Settings) -> None:
    settings.require_key()
    units = _require_units()
    with _one_command_at_a_time():
        old = presence.running()
        if old and old.endpoint != settings.endpoint:
            hint = "Give the new one to: modelctl router start"
            raise BadInput(f"The router is running at another address, {old.endpoint.url}.", hint)
        settings_file.save(settings)
        units.install(settings.endpoint)
        units.enable()


def disable() -> None:
    units = _require_units()
    units.disable()
    units.remove_if_unused()


def require_free_port(endpoint: Endpoint) -> None:
    if not sockets.is_free(endpoint):
        holders = ", ".join(map(sockets.describe, sockets.listeners(endpoint)))
        message = f"Port {endpoint.port} is taken by {holders or 'another process'}."
        raise BadInput(message, "Choose another with --port.", code="port-taken")


def _stop(
    old: Presence | None,
    units: Units | None,
    timeout: float,
    progress: Progress,
    *,
    force: bool = False,
) -> None:
    if units:
        units.stop()
    if old and (force or not units or old.supervisor != "systemd"):
        old.process.send(signal.SIGKILL if force else signal.SIGTERM)
    began = time.monotonic()
    while (old and old.process.alive) or (units and not units.down()):
        waited = time.monotonic() - began
        if waited > timeout and not force:
            message = f"The router is still draining after {duration(timeout)}, and will then stop."
            raise Busy(message, "To end its requests now: modelctl router stop --force")
        progress(f"Draining the router ({duration(waited)})")
        time.sleep(_POLL_SECONDS)


def _spawn() -> Process | None:
    with presence.log_file().open("ab") as log:
        env = os.environ | {SUPERVISOR_VARIABLE: "detached"}
        return Process.of(detach(["modelctl", "router", "run"], env=env, output=log))


def _await(is_new: Callable[[Presence], bool], has_died: Callable[[], bool]) -> Presence:
    while not ((found := presence.running()) and is_new(found)):
        if has_died():
            raise ModelctlError("The router failed to start.", "modelctl router logs")
        time.sleep(_POLL_SECONDS)
    return found


def _units() -> Units | None:
    return Units() if available_supervisor().name == "systemd" else None


def _require_units() -> Units:
    if units := _units():
        return units
    raise ModelctlError(
        "Starting at boot needs a systemd user manager, and there is none here.",
        "Have this machine's own start-up call `modelctl router run`.",
        code="no-systemd",
    )


@contextmanager
def _one_command_at_a_time() -> Iterator[None]:
    with (private_dir(presence.folder()) / "changing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
