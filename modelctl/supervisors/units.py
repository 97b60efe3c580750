"""A service's systemd user units: their files, and what the manager says of them over D-Bus."""

import hashlib
import os
import re
import sys
from pathlib import Path
from string import Template
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, Message, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from modelctl import paths
from modelctl.errors import BadInput, ModelctlError
from modelctl.files import write_atomically
from modelctl.supervisors.base import Service

_SYSTEMD = "org.freedesktop.systemd1"
_MANAGER_PATH = "/org/freedesktop/systemd1"
_MANAGER = DBusAddress(_MANAGER_PATH, _SYSTEMD, f"{_SYSTEMD}.Manager")
_PROPERTIES = "org.freedesktop.DBus.Properties"
_TIMEOUT_SECONDS = 25

_OURS = "# modelctl "
_HOST = "ConditionHost=|"
_BOOT = """\
# modelctl keeps this file. The unit starts at boot only on the hosts that enabled it.
[Unit]
ConditionPathExists=|%t/modelctl-started/%i
"""


class BusError(ModelctlError):
    code = "systemd"


class Units:
    """The `.service` of one service, and its `.socket` if it has one."""

    def __init__(self, service: Service) -> None:
        self._of = service
        stem = service.template + (service.server or _config_suffix())
        self.service = f"{stem}.service"
        self.socket = f"{stem}.socket" if service.socket else None
        self.names = [self.socket, self.service] if self.socket else [self.service]

    def install(self) -> bool:
        """Write the files, and tell whether any changed. One that its user wrote is kept."""
        for name in self.names:
            if (_folder() / name).is_char_device():
                raise BadInput(f"{name} is masked.", f"systemctl --user unmask {name}")
        changed = [self._install(name) for name in self.names]
        return any(changed)

    def uninstall(self) -> None:
        """Delete what modelctl wrote. With the last server goes earlier releases' template."""
        folder, names = _folder(), self.names
        no_servers = not any(paths.servers_dir().glob("*.toml"))
        if self._of.server and no_servers and folder.is_relative_to(paths.config_home()):
            names = [*names, f"{self._of.template}.service"]
        for name in names:
            if _is_ours(folder / name):
                (folder / name).unlink()

    def boot_hosts(self) -> set[str]:
        """List the hosts that start it at boot. Several may share their home, and so its files."""
        path = self._boot_file()
        text = path.read_text() if path.exists() else ""
        return set(re.findall(f"^{re.escape(_HOST)}(.+)", text, re.M))

    def set_boot_hosts(self, hosts: set[str]) -> None:
        path = self._boot_file()
        if hosts:
            conditions = "".join(f"{_HOST}{host}\n" for host in sorted(hosts))
            write_atomically(path, _BOOT + conditions, mode=0o644)
        elif path.exists():
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()

    def _install(self, name: str) -> bool:
        path = _folder() / name
        template = paths.shipped("units") / (self._of.template + path.suffix)
        text = Template(template.read_text()).substitute(
            python=_quoted(sys.executable).replace("$", "$$"),
            state_home=_quoted(state_setting()),
            address=(self._of.socket or "").replace("%", "%%"),
            socket=self.socket,
        )
        if path.exists() and (path.read_text() == text or not _is_ours(path)):
            return False
        write_atomically(path, text, mode=0o644)
        return True

    def _boot_file(self) -> Path:
        return _folder() / f"{self.service}.d" / "modelctl-boot.conf"


def call(method: str, signature: str | None = None, *arguments: Any) -> Any:
    return _send(new_method_call(_MANAGER, method, signature, arguments))


def manager_property(name: str) -> Any:
    return _send(Properties(_MANAGER).get(name))[0][1]


def properties_of(unit: str) -> dict[str, Any]:
    # systemd loads a unit when its path is asked for, and an empty interface means all of them.
    escaped = "".join(char if char.isalnum() else f"_{ord(char):02x}" for char in unit)
    address = DBusAddress(f"{_MANAGER_PATH}/unit/{escaped}", _SYSTEMD, _PROPERTIES)
    [properties] = _send(new_method_call(address, "GetAll", "s", ("",)))
    return {name: value for name, (_, value) in properties.items()}


def this_host() -> str:
    return os.uname().nodename.replace("%", "%%")


def start_note(server: str) -> Path:
    """Locate the note that lets a unit run here until a stop or boot. It names the state folder."""
    return paths.xdg_runtime_dir() / "modelctl-started" / server


def state_setting() -> str:
    return f"XDG_STATE_HOME={paths.state_home()}"


def _quoted(text: str) -> str:
    escaped = "".join(f"\\x{ord(c):02x}" if c in '\\"' or c < " " else c for c in text)
    return f'"{escaped.replace("%", "%%")}"'


def _folder() -> Path:
    """Find where the manager looks, which this shell's XDG_CONFIG_HOME does not decide."""
    # Its search path begins with CONFIG_HOME/systemd/user.control.
    return Path(manager_property("UnitPath")[0]).with_name("user")


def _config_suffix() -> str:
    """Set apart the router of a shell that has an XDG_CONFIG_HOME of its own."""
    own = paths.config_home() / "systemd" / "user"
    if own in map(Path, manager_property("UnitPath")):
        return ""
    return f"-{hashlib.sha256(os.fsencode(own)).hexdigest()[:8]}"


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_text().startswith(_OURS)


def _send(message: Message) -> Any:
    # Not DBUS_SESSION_BUS_ADDRESS: a desktop or a remote session may point that at another bus.
    socket = paths.xdg_runtime_dir() / "bus"
    address = "unix:path=" + "".join(f"%{byte:02x}" for byte in os.fsencode(socket))
    try:
        with open_dbus_connection(address, auth_timeout=5) as connection:
            return unwrap_msg(connection.send_and_get_reply(message, timeout=_TIMEOUT_SECONDS))
    except DBusErrorResponse as error:
        raise BusError(f"systemd refused: {' '.join(map(str, error.data))}") from None
    except (OSError, ValueError) as error:
        message = f"The systemd user manager does not answer at {socket}: {error}"
        raise BusError(message, "Check it with `systemctl --user status`.") from None
