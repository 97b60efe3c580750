"""`router start`, `stop`, `enable` and `disable`: the router as a supervisor's service."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from modelctl import paths
from modelctl.client import Endpoint
from modelctl.errors import BadInput, Busy, ModelctlError
from modelctl.files import private_dir, write_atomically
from modelctl.router import discovery
from modelctl.router import settings as settings_file
from modelctl.router.discovery import RouterProcess
from modelctl.router.settings import Settings
from modelctl.servers.launch import environment
from modelctl.servers.live import sockets
from modelctl.servers.locks import Progress
from modelctl.servers.operations.guard import DRAIN_SECONDS
from modelctl.supervisors import available_supervisor, supervisor_named
from modelctl.supervisors.base import Foreground, Service, Supervisor
from modelctl.supervisors.proc import Process
from modelctl.supervisors.processes import ProcessGroup
from modelctl.supervisors.systemd import Systemd, systemd_for_boot
from modelctl.wording import duration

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


def start(settings: Settings, progress: Progress) -> tuple[RouterProcess, bool]:
    """Return the running router, and whether anything was done. Other settings restart it."""
    settings.require_key()
    with _one_command_at_a_time():
        service, supervisor = RouterService(settings.endpoint), available_supervisor()
        old = service.found
        if old and old.settings == asdict(settings) and old.report() is not None:
            return old, False
        if old and old.supervisor == Foreground.name:
            message = "The router runs in the foreground of a `modelctl router run`."
            raise BadInput(message, "End it first: modelctl router stop", code="foreground")
        keeps_socket = supervisor.listens_for(service)
        if not keeps_socket and not (old and old.endpoint.port == settings.port):
            require_free_port(settings.endpoint)
        sockets.require_own_address(settings.endpoint)
        settings_file.save(settings)
        if not keeps_socket:
            _drain(service, DRAIN_SECONDS, progress)
            supervisor.stop(service, 0)
        progress("Starting the router")
        if isinstance(supervisor, Systemd):
            _save_environment()
        supervisor.prepare(service)
        supervisor.start(service)
        return _await_listening(service, supervisor), True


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
    with _one_command_at_a_time():
        service = RouterService(settings.endpoint)
        systemd, old = systemd_for_boot(service), service.found
        if old and old.endpoint != settings.endpoint:
            hint = "Give the new one to: modelctl router start"
            raise BadInput(f"The router is running at another address, {old.endpoint.url}.", hint)
        settings_file.save(settings)
        _save_environment()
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


def _drain(service: RouterService, timeout: float, progress: Progress) -> None:
    if (old := service.found) is None:
        return
    supervisor_named(old.supervisor).ask_to_stop(service)
    began = time.monotonic()
    while old.process.alive:
        waited = time.monotonic() - began
        if waited > timeout:
            message = f"The router is still draining after {duration(timeout)}, and will then stop."
            raise Busy(message, "To end its requests now: modelctl router stop --force")
        progress(f"Draining the router ({duration(waited)})")
        time.sleep(_POLL_SECONDS)


def _await_listening(service: RouterService, supervisor: Supervisor) -> RouterProcess:
    """Wait for a new router. Under a unit that its user wrote, it may not be the main process."""
    while (state := supervisor.state_of(service)).state == "spawning":
        if state.pid and (found := discovery.running()) and found != service.found:
            return found
        time.sleep(_POLL_SECONDS)
    journal = "journalctl --user -u 'modelctl-router*'"
    hint = journal if isinstance(supervisor, Systemd) else "modelctl router logs"
    raise ModelctlError("The router failed to start.", hint)


def _forget_if_unused(service: RouterService, supervisor: Supervisor) -> None:
    if isinstance(supervisor, Systemd) and not supervisor.keeps(service):
        supervisor.forget(service)
        _environment_file().unlink(missing_ok=True)


def _save_environment() -> None:
    ours = {name: value for name, value in os.environ.items() if name.startswith("MODELCTL_")}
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
