"""Starting, replacing, stopping and enabling the router, which is a supervisor's service."""

import fcntl
import importlib
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from modelctl import paths
from modelctl.client import Endpoint
from modelctl.errors import BadInput, Busy, ModelctlError
from modelctl.files import private_dir, require_space, write_atomically
from modelctl.router import discovery, tls
from modelctl.router import settings as settings_file
from modelctl.router.discovery import RouterProcess
from modelctl.router.settings import Settings
from modelctl.servers.launch import environment
from modelctl.servers.live import sockets
from modelctl.servers.locks import Progress
from modelctl.supervisors import available_supervisor, supervisor_named
from modelctl.supervisors.base import Foreground, Service, Supervisor
from modelctl.supervisors.engine import is_client_variable
from modelctl.supervisors.proc import Process, parent_of
from modelctl.supervisors.processes import ProcessGroup
from modelctl.supervisors.systemd import Systemd, systemd_for_boot
from modelctl.wording import duration

RELEASE_SECONDS = 10.0
"""How long a router gets to let go of its port."""

_START_SECONDS = 60.0
_POLL_SECONDS = 0.02
_DEFAULT_ENDPOINT = Settings().endpoint


class RouterService(Service):
    """The router at an address. Only installing it reads that, so a stop needs no settings."""

    template = "modelctl-router"

    def __init__(self, endpoint: Endpoint = _DEFAULT_ENDPOINT) -> None:
        self.command, self.log_file = ["router", "run"], discovery.log_file()
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self.socket = f"{host}:{endpoint.port}"
        self.found = discovery.running()
        self._process = self.found.process if self.found else None

    def group(self) -> ProcessGroup | None:
        return ProcessGroup(self._process) if self._process else None

    def remember(self, pid: int) -> None:
        self._process = Process.of(pid)  # the router writes its own file, once it listens

    def end(self, timeout: float) -> None:
        if group := self.group():
            group.stop(timeout)
        for router in discovery.all_running():
            ProcessGroup(router.process).stop(timeout)


def start(settings: Settings, progress: Progress, *, afresh: bool) -> tuple[RouterProcess, bool]:
    """Return the running router, and whether anything was done.

    One with other settings or other code is replaced. It drains while the new one serves.
    """
    settings.require_key()
    tls.require_usable(settings)  # while the old router still serves
    with _one_command_at_a_time():
        service, supervisor = RouterService(settings.endpoint), available_supervisor()
        old = service.found
        same = old and old.settings == asdict(settings) and not afresh
        # One in the foreground is its owner's to replace, after an upgrade too.
        current = old and (old.code == discovery.code_id() or old.supervisor == Foreground.name)
        if old and same and current and old.report() is not None:
            return old, False
        if old and old.supervisor == Foreground.name:
            message = "The router runs in the foreground of a `modelctl router run`."
            raise BadInput(message, "End it first: modelctl router stop", code="foreground")
        keeps_socket = supervisor.listens_for(service)
        if not keeps_socket and not (old and old.endpoint.port == settings.port):
            require_free_port(settings.endpoint)
        sockets.require_own_address(settings.endpoint)
        progress("Starting the router")
        if old:
            _require_loadable()
        _save(settings, supervisor)
        if not keeps_socket:
            _release_address(service, supervisor)
        supervisor.prepare(service)
        supervisor.start(service)
        new = _await_listening(service, supervisor)
        if old:
            _await_release(old)  # until then it may answer, with its own settings
        return new, True


def stop(timeout: float, progress: Progress, *, force: bool) -> bool:
    """Stop the router, and tell whether it was running. Its servers are left as they are."""
    service, supervisor = RouterService(), available_supervisor()
    if not force:
        _drain(service, timeout, progress)
    supervisor.stop(service, 0)
    _forget_if_unused(service, supervisor)
    return service.found is not None


def enable(settings: Settings) -> list[str]:
    """Have the router started at boot, and return warnings."""
    settings.require_key()
    tls.require_usable(settings)
    with _one_command_at_a_time():
        service = RouterService(settings.endpoint)
        systemd, old = systemd_for_boot(service), service.found
        if old and not old.endpoint.shares_socket(settings.endpoint):
            hint = "Give the new one to: modelctl router start"
            raise BadInput(f"The router is running at another address, {old.endpoint.url}.", hint)
        _save(settings, systemd)
        return systemd.enable(service)


def disable() -> None:
    service = RouterService()
    systemd = systemd_for_boot(service)
    systemd.disable(service)
    _forget_if_unused(service, systemd)


def require_free_port(endpoint: Endpoint) -> None:
    if not sockets.is_free(endpoint):
        holders = ", ".join(map(sockets.describe, sockets.listeners(endpoint)))
        message = f"Port {endpoint.port} is taken by {holders or 'another process'}."
        raise BadInput(message, "Choose another with --port.", code="port-taken")


def restore_environment() -> None:
    """Give a unit the PATH and tokens of the shell that started it, which a wake needs."""
    with suppress(FileNotFoundError):
        os.environ.update(json.loads(_environment_file().read_bytes()))


def _require_loadable() -> None:
    """Find a half-finished upgrade while the old router still serves."""
    try:
        importlib.import_module("modelctl.router.proxy")
    except (ImportError, SyntaxError) as error:
        message = f"A new router could not start, so the old one goes on: {error}"
        raise ModelctlError(message, "Install modelctl again.") from None


def _save(settings: Settings, supervisor: Supervisor) -> None:
    require_space(discovery.log_file())
    settings_file.save(settings)
    settings_file.put_in_force(settings)
    if isinstance(supervisor, Systemd):
        _save_environment()


def _release_address(service: RouterService, supervisor: Supervisor) -> None:
    """Free the address for systemd's socket. A detached router takes it over by itself."""
    old = service.found
    if isinstance(supervisor, Systemd):
        supervisor.ask_to_stop(service)
    elif old and old.supervisor == Systemd.name:
        Systemd().ask_to_stop(service)
    if old and isinstance(supervisor, Systemd):
        old.process.send(signal.SIGTERM)
        _await_release(old)


def _await_release(old: RouterProcess) -> None:
    """Wait until a router that has been told to drain takes no more connections."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while sockets.listens([old.process.pid], old.endpoint):
        if time.monotonic() > deadline:
            old.process.send(signal.SIGKILL)  # it is frozen
            old.process.wait(RELEASE_SECONDS)
            return
        time.sleep(_POLL_SECONDS)


def _drain(service: RouterService, timeout: float, progress: Progress) -> None:
    if (newest := service.found) is None:
        return
    routers = discovery.all_running()
    supervisor_named(newest.supervisor).ask_to_stop(service)
    began = time.monotonic()
    while any(router.process.alive for router in routers):
        waited = time.monotonic() - began
        if waited > timeout:
            message = f"The router is still draining after {duration(timeout)}, and will then stop."
            raise Busy(message, "To end its requests now: modelctl router stop --force")
        progress(f"Draining the router ({duration(waited)})")
        time.sleep(_POLL_SECONDS)


def _await_listening(service: RouterService, supervisor: Supervisor) -> RouterProcess:
    """Wait for the router that runs under the supervisor's new main process.

    One that was still starting when its main process was ended also appears, and then drains.
    """
    deadline = time.monotonic() + _START_SECONDS
    while (state := supervisor.state_of(service)).state == "spawning":
        if state.pid is None:  # the unit is still stopping, within its own limit
            deadline = time.monotonic() + _START_SECONDS
        elif (found := discovery.running()) and _runs_under(state.pid, found.process.pid):
            return found
        elif time.monotonic() > deadline:
            break
        time.sleep(_POLL_SECONDS)
    journal = "journalctl --user -u 'modelctl-router*'"
    hint = journal if isinstance(supervisor, Systemd) else "modelctl router logs"
    raise ModelctlError("The router failed to start.", hint)


def _runs_under(main: int, pid: int | None) -> bool:
    while pid and pid != main:
        pid = parent_of(pid)
    return pid == main


def _forget_if_unused(service: RouterService, supervisor: Supervisor) -> None:
    if isinstance(supervisor, Systemd) and not supervisor.keeps(service):
        supervisor.forget(service)
        _environment_file().unlink(missing_ok=True)


def _save_environment() -> None:
    ours = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("MODELCTL_") or is_client_variable(name)
    }
    folders = {
        "XDG_CONFIG_HOME": str(paths.config_home()),
        "XDG_DATA_HOME": str(paths.xdg("XDG_DATA_HOME", ".local/share")),
        "XDG_CACHE_HOME": str(paths.xdg("XDG_CACHE_HOME", ".cache")),
    }
    saved = environment.inherited(os.environ) | ours | folders
    write_atomically(_environment_file(), json.dumps(saved))


def _environment_file() -> Path:
    return discovery.folder() / "environment.json"


@contextmanager
def _one_command_at_a_time() -> Iterator[None]:
    with (private_dir(discovery.folder()) / "changing").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
