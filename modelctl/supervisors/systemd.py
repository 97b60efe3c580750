"""Servers as the user units `modelctl@NAME.service`."""

import os
import pwd
import signal
import time
from contextlib import suppress
from pathlib import Path

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.supervisors import bus, processes, units
from modelctl.supervisors.base import Absence, Supervisor
from modelctl.supervisors.units import name_of as _unit

LINGER_DIR = Path("/var/lib/systemd/linger")
_RESULTS = {
    "start-limit-hit": "It crashed so often that systemd reached its start limit and gave up.",
    "oom-kill": "The machine ran out of memory, and the kernel killed it.",
}


class Systemd(Supervisor):
    name = "systemd"

    def reachable(self) -> bool:
        try:
            bus.manager_property("Version")
        except bus.BusError:
            return False
        return True

    def caveats(self) -> list[str]:
        if lingering():
            return []
        return [f"Lingering is off, so logging out will stop the server. Fix: {linger_command()}"]

    def prepare(self, server: str) -> None:
        if units.install(server) or bus.unit_properties(_unit(server))["NeedDaemonReload"]:
            bus.call("Reload")

    def start(self, server: str) -> None:
        self._reset(server)  # a deliberate start does not count towards the start limit
        self._note_start(server)
        bus.call("StartUnit", "ss", _unit(server), "replace")

    def resume(self, server: str) -> None:
        with suppress(OSError):
            processes.adopt(server, Path(units.start_note(server).read_text()))
        self._note_start(server)

    def runs(self, server: str) -> bool:
        """Whether the unit of this name is at work, and on a server of this state folder."""
        with suppress(bus.BusError):
            unit = bus.unit_properties(_unit(server))
            own = units.state_setting() in unit["Environment"]
            return own and unit["ActiveState"] != "inactive"
        return False

    def stop(self, server: str, timeout: float) -> None:
        unit, group = _unit(server), processes.group_of(server)
        # A live process must be stopped through systemd, which would otherwise restart it.
        must = (group and group.alive()) or self.reachable()
        if must and bus.unit_properties(unit)["ActiveState"] != "inactive":
            bus.call("StopUnit", "ss", unit, "replace")
            if group and not group.leader.wait(timeout):
                group.leader.send(signal.SIGKILL)
            while bus.unit_properties(unit)["ActiveState"] not in ("inactive", "failed"):
                time.sleep(0.02)  # bounded by the unit's TimeoutStopSec
            self._reset(server)
        units.start_note(server).unlink(missing_ok=True)
        processes.end(server, timeout)

    def absence(self, server: str) -> Absence:
        try:
            unit = bus.unit_properties(_unit(server))
        except bus.BusError:
            return Absence("stopped")
        detail = _RESULTS.get(unit["Result"])
        if unit["ActiveState"] == "failed":
            # With Restart=always only the start limit ends in `failed`, whatever Result says.
            gave_up = unit["NRestarts"] >= unit["StartLimitBurst"]
            return Absence("failed", _RESULTS["start-limit-hit"] if gave_up else detail)
        if unit["SubState"].startswith("auto-restart"):
            return Absence("restarting", detail)
        return Absence("spawning" if unit["MainPID"] or unit["Job"][0] else "stopped")

    def enable(self, server: str) -> None:
        units.install(server)
        units.set_boot_hosts(server, units.boot_hosts(server) | {units.this_host()})
        bus.call("EnableUnitFiles", "asbb", [_unit(server)], False, True)
        bus.call("Reload")

    def disable(self, server: str) -> None:
        self._keep_enabled(server, on=units.boot_hosts(server) - {units.this_host()})
        bus.call("Reload")

    def forget(self, server: str) -> None:
        self._keep_enabled(server, on=set())
        units.uninstall(server)
        bus.call("Reload")

    def _keep_enabled(self, server: str, *, on: set[str]) -> None:
        if not on and bus.unit_properties(_unit(server))["UnitFileState"] == "enabled":
            bus.call("DisableUnitFiles", "asb", [_unit(server)], False)
        units.set_boot_hosts(server, on)

    def _note_start(self, server: str) -> None:
        with suppress(OSError):
            write_atomically(units.start_note(server), str(paths.state_dir(server).resolve()))

    def _reset(self, server: str) -> None:
        with suppress(bus.BusError):  # it is not loaded, so it has not failed
            bus.call("ResetFailedUnit", "s", _unit(server))


def lingering() -> bool:
    return (LINGER_DIR / _user()).exists()


def linger_command() -> str:
    return f"loginctl enable-linger {_user()}"


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name
