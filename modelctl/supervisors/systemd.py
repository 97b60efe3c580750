"""Services under the user's systemd manager: `modelctl@NAME` and `modelctl-router`."""

import os
import pwd
import signal
import time
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.errors import ModelctlError
from modelctl.files import write_atomically
from modelctl.supervisors import processes, units
from modelctl.supervisors.base import (
    GAVE_UP,
    OUT_OF_RAM,
    ServerService,
    Service,
    Supervisor,
    SupervisorState,
    bus_hint,
)
from modelctl.supervisors.units import BusError, Units, call, properties_of

LINGER_DIR = Path("/var/lib/systemd/linger")
_RESULTS = {"start-limit-hit": GAVE_UP, "oom-kill": OUT_OF_RAM}


class Systemd(Supervisor):
    name = "systemd"

    def reachable(self) -> bool:
        try:
            units.manager_property("Version")
        except BusError:
            return False
        return True

    def caveats(self) -> list[str]:
        return _unless_lingering("logging out will stop it")

    def prepare(self, service: Service) -> None:
        own = Units(service)
        if own.install() or any(properties_of(name)["NeedDaemonReload"] for name in own.names):
            call("Reload")

    def start(self, service: Service) -> None:
        own = Units(service)
        _reset(own)  # a deliberate start does not count towards the start limit
        if service.server:
            _note_start(service.server)
        call("RestartUnit" if own.socket else "StartUnit", "ss", own.service, "replace")

    def resume(self, server: str) -> None:
        with suppress(OSError):
            processes.adopt(server, Path(units.start_note(server).read_text()))
        _note_start(server)

    def runs(self, server: str) -> bool:
        """Tell whether the unit of this name is at work, and on a server of this state folder."""
        with suppress(BusError):
            unit = properties_of(Units(ServerService(server)).service)
            own = units.state_setting() in unit["Environment"]
            return own and unit["ActiveState"] != "inactive"
        return False

    def listens_for(self, service: Service) -> bool:
        socket = Units(service).socket
        if socket is None or not _is_active(socket):
            return False
        return [address for _, address in properties_of(socket)["Listen"]] == [service.socket]

    def ask_to_stop(self, service: Service) -> None:
        own = Units(service)
        # The socket goes first, or a new connection would start the service again.
        if own.socket and _is_active(own.socket):
            call("StopUnit", "ss", own.socket, "replace")
            _await_inactive(own.socket)
        unit = properties_of(own.service)
        if unit["ActiveState"] != "inactive" or unit["Job"][0]:
            call("StopUnit", "ss", own.service, "replace")

    def stop(self, service: Service, timeout: float) -> None:
        group = service.group()
        # A live process must be stopped through systemd, which would otherwise restart it.
        if (group and group.alive()) or self.reachable():
            own = Units(service)
            self.ask_to_stop(service)
            if group and _is_active(own.service) and not group.leader.wait(timeout):
                group.leader.send(signal.SIGKILL)
            _await_inactive(own.service)
            _reset(own)
        if service.server:
            units.start_note(service.server).unlink(missing_ok=True)
        service.end(timeout)

    def state_of(self, service: Service) -> SupervisorState:
        try:
            unit = properties_of(Units(service).service)
        except BusError:
            return SupervisorState("stopped")
        detail = _RESULTS.get(unit["Result"])
        if unit["ActiveState"] == "failed":
            # With Restart=always only the start limit ends in `failed`, whatever Result says.
            gave_up = unit["NRestarts"] >= unit["StartLimitBurst"]
            return SupervisorState("failed", GAVE_UP if gave_up else detail)
        if unit["SubState"].startswith("auto-restart"):
            return SupervisorState("restarting", detail)
        if unit["Job"][0]:
            return SupervisorState("spawning")
        if unit["ActiveState"] == "deactivating":  # and nobody asked it to
            return SupervisorState("restarting", detail)
        pid = unit["MainPID"]
        return SupervisorState("spawning", pid=pid) if pid else SupervisorState("stopped")

    def enable(self, service: Service) -> list[str]:
        """Have it started at boot, and return warnings."""
        own = Units(service)
        own.install()
        if service.server:
            own.set_boot_hosts(own.boot_hosts() | {units.this_host()})
        call("EnableUnitFiles", "asbb", [own.service], False, True)
        call("Reload")
        return _unless_lingering("it starts at login rather than boot")

    def disable(self, service: Service) -> None:
        own = Units(service)
        _keep_enabled(own, on=own.boot_hosts() - {units.this_host()})
        call("Reload")

    def keeps(self, service: Service) -> bool:
        """Tell whether its units are in use, now or at boot."""
        own = Units(service)
        return any(map(_is_active, own.names)) or _is_enabled(own.service)

    def forget(self, service: Service) -> None:
        own = Units(service)
        _keep_enabled(own, on=set())
        own.uninstall()
        call("Reload")


def systemd_for_boot(service: Service) -> Systemd:
    """Return the only supervisor that starts anything at boot, or say what to do without it."""
    if not Systemd().reachable():
        raise ModelctlError(
            "Starting at boot needs a systemd user manager, and none answers here.",
            bus_hint()
            or f"Have this machine's own start-up call `modelctl {' '.join(service.command)}`.",
            code="no-systemd",
        )
    return Systemd()


def lingering() -> bool:
    return (LINGER_DIR / _user()).exists()


def linger_command() -> str:
    return f"loginctl enable-linger {_user()}"


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


def _unless_lingering(outcome: str) -> list[str]:
    return [] if lingering() else [f"Lingering is off, so {outcome}. Fix: {linger_command()}"]


def _is_active(unit: str) -> bool:
    return properties_of(unit)["ActiveState"] not in ("inactive", "failed")


def _is_enabled(unit: str) -> bool:
    return bool(properties_of(unit)["UnitFileState"] == "enabled")


def _await_inactive(unit: str) -> None:
    while _is_active(unit):
        time.sleep(0.02)  # bounded by the unit's TimeoutStopSec


def _keep_enabled(own: Units, *, on: set[str]) -> None:
    if not on and _is_enabled(own.service):
        call("DisableUnitFiles", "asb", [own.service], False)
    own.set_boot_hosts(on)


def _note_start(server: str) -> None:
    with suppress(OSError):
        write_atomically(units.start_note(server), str(paths.state_dir(server).resolve()))


def _reset(own: Units) -> None:
    for name in own.names:
        with suppress(BusError):  # it is not loaded, so it has not failed
            call("ResetFailedUnit", "s", name)
