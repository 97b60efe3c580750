"""The router under systemd: a service, and a socket that goes on listening while it restarts."""

import hashlib
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from string import Template

from modelctl import paths
from modelctl.client import Endpoint
from modelctl.files import private_dir, write_atomically
from modelctl.router import presence
from modelctl.servers.launch import environment
from modelctl.supervisors import bus
from modelctl.supervisors.units import quoted

STEM = "modelctl-router"
_DOWN = ("inactive", "failed")


class Units:
    def __init__(self) -> None:
        # The manager's search path begins with CONFIG_HOME/systemd/user.control.
        searched = [Path(folder) for folder in bus.manager_property("UnitPath")]
        self._folder, stem = paths.config_home() / "systemd" / "user", STEM
        if self._folder not in searched:
            # This shell has an XDG_CONFIG_HOME of its own, and so a router of its own.
            stem += f"-{hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:8]}"
            self._folder = searched[0].with_name("user")
        self.service, self.socket = f"{stem}.service", f"{stem}.socket"

    def install(self, endpoint: Endpoint) -> None:
        values = {
            "python": quoted(sys.executable).replace("$", "$$"),
            "state_home": quoted(f"XDG_STATE_HOME={paths.state_home()}"),
            "address": _address(endpoint).replace("%", "%%"),
            "socket": self.socket,
        }
        for unit in (self.service, self.socket):
            template = Template((paths.shipped("units") / (STEM + Path(unit).suffix)).read_text())
            write_atomically(self._folder / unit, template.substitute(values), mode=0o644)
        _save_environment()
        bus.call("Reload")

    def start(self) -> None:
        """If it runs, it drains first, while new connections wait on the socket."""
        for unit in (self.socket, self.service):
            with suppress(bus.BusError):  # it is not loaded, so it has not failed
                bus.call("ResetFailedUnit", "s", unit)
        bus.call("RestartUnit", "ss", self.service, "replace")

    def stop(self) -> None:
        """Begin to stop. The socket goes first, or a new connection would start it again."""
        if self.listening():
            bus.call("StopUnit", "ss", self.socket, "replace")
        while self.listening():
            time.sleep(0.02)
        if not self.down():
            bus.call("StopUnit", "ss", self.service, "replace")

    def listening(self) -> bool:
        return bus.unit_properties(self.socket)["ActiveState"] not in _DOWN

    def listens_at(self, endpoint: Endpoint) -> bool:
        listed = bus.unit_properties(self.socket)["Listen"]
        return self.listening() and [each for _, each in listed] == [_address(endpoint)]

    def pid(self) -> int | None:
        """None while a start or a stop is under way."""
        unit = bus.unit_properties(self.service)
        return None if unit["Job"][0] else int(unit["MainPID"])

    def down(self) -> bool:
        unit = bus.unit_properties(self.service)
        return unit["ActiveState"] in _DOWN and not unit["Job"][0]

    def enabled(self) -> bool:
        return bool(bus.unit_properties(self.service)["UnitFileState"] == "enabled")

    def enable(self) -> None:
        bus.call("EnableUnitFiles", "asbb", [self.service], False, True)
        bus.call("Reload")

    def disable(self) -> None:
        if self.enabled():
            bus.call("DisableUnitFiles", "asb", [self.service], False)
            bus.call("Reload")

    def remove_if_unused(self) -> None:
        installed = (self._folder / self.service).exists()
        if installed and self.down() and not self.listening() and not self.enabled():
            for unit in (self.service, self.socket):
                (self._folder / unit).unlink(missing_ok=True)
            _environment_file().unlink(missing_ok=True)
            bus.call("Reload")


def restore_environment() -> None:
    """A unit inherits nothing from a shell, and waking a server needs its PATH and tokens."""
    with suppress(FileNotFoundError):
        os.environ.update(json.loads(_environment_file().read_bytes()))


def _address(endpoint: Endpoint) -> str:
    host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
    return f"{host}:{endpoint.port}"


def _save_environment() -> None:
    ours = {name: value for name, value in os.environ.items() if name.startswith("MODELCTL_")}
    folders = {
        "XDG_CONFIG_HOME": str(paths.config_home()),
        "XDG_DATA_HOME": str(paths.xdg("XDG_DATA_HOME", ".local/share")),
        "XDG_CACHE_HOME": str(paths.xdg("XDG_CACHE_HOME", ".cache")),
    }
    private_dir(presence.folder())
    saved = environment.inherited(os.environ) | ours | folders
    write_atomically(_environment_file(), json.dumps(saved))


def _environment_file() -> Path:
    return presence.folder() / "environment.json"
