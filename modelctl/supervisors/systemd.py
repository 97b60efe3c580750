"""Servers as instances of the user unit `modelctl@.service`."""

import os
import pwd
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from string import Template

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.supervisors import bus, processes
from modelctl.supervisors.base import Absence, Supervisor

TEMPLATE = "modelctl@.service"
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
        path, text = _unit_path(server), unit_text()
        if not path.exists() or path.read_text() != text:
            write_atomically(path, text, mode=0o644)
            bus.call("Reload")
        elif bus.unit_properties(_unit(server))["NeedDaemonReload"]:
            bus.call("Reload")

    def start(self, server: str) -> None:
        self._reset(server)  # a deliberate start does not count towards the start limit
        bus.call("StartUnit", "ss", _unit(server), "replace")

    def stop(self, server: str, timeout: float) -> None:
        unit = _unit(server)
        process = processes.live_process(server)
        # A live process must be stopped through systemd, which would otherwise restart it.
        if (process or self.reachable()) and bus.unit_properties(unit)["ActiveState"] != "inactive":
            bus.call("StopUnit", "ss", unit, "replace")
            if process and not process.wait(timeout):
                process.send(signal.SIGKILL)
            while bus.unit_properties(unit)["ActiveState"] not in ("inactive", "failed"):
                time.sleep(0.02)  # bounded by the unit's TimeoutStopSec
            self._reset(server)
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

    def enabled(self, server: str) -> bool:
        return bool(bus.unit_properties(_unit(server))["UnitFileState"] == "enabled")

    def enable(self, server: str) -> None:
        self.prepare(server)
        bus.call("EnableUnitFiles", "asbb", [_unit(server)], False, True)
        bus.call("Reload")

    def disable(self, server: str) -> None:
        if self.enabled(server):
            bus.call("DisableUnitFiles", "asb", [_unit(server)], False)
            bus.call("Reload")

    def forget(self, server: str) -> None:
        self.disable(server)
        path = _unit_path(server)
        if path.name != TEMPLATE or not any(paths.servers_dir().glob("*.toml")):
            path.unlink(missing_ok=True)
            bus.call("Reload")

    def _reset(self, server: str) -> None:
        with suppress(bus.BusError):  # it is not loaded, so it has not failed
            bus.call("ResetFailedUnit", "s", _unit(server))


def lingering() -> bool:
    return (LINGER_DIR / _user()).exists()


def linger_command() -> str:
    return f"loginctl enable-linger {_user()}"


def unit_text() -> str:
    template = Template((paths.shipped("units") / TEMPLATE).read_text())
    return template.substitute(
        python=quoted(sys.executable).replace("$", "$$"),
        state_home=quoted(f"XDG_STATE_HOME={paths.state_home()}"),
    )


def quoted(text: str) -> str:
    escaped = "".join(f"\\x{ord(c):02x}" if c in '\\"' or c < " " else c for c in text)
    return f'"{escaped.replace("%", "%%")}"'


def _unit(server: str) -> str:
    return f"modelctl@{server}.service"


def _unit_path(server: str) -> Path:
    # The manager's search path begins with CONFIG_HOME/systemd/user.control.
    searched = [Path(folder) for folder in bus.manager_property("UnitPath")]
    ours = paths.config_home() / "systemd" / "user"
    if ours in searched:
        return ours / TEMPLATE
    # This shell has an XDG_CONFIG_HOME of its own, so it must not take over the shared template.
    return searched[0].with_name("user") / _unit(server)


def _user() -> str:
    return pwd.getpwuid(os.getuid()).pw_name
