"""Method calls to the user's systemd manager over D-Bus."""

import os
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, Message, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from modelctl import paths
from modelctl.errors import ModelctlError

_SYSTEMD = "org.freedesktop.systemd1"
_MANAGER_PATH = "/org/freedesktop/systemd1"
_MANAGER = DBusAddress(_MANAGER_PATH, _SYSTEMD, f"{_SYSTEMD}.Manager")
_PROPERTIES = "org.freedesktop.DBus.Properties"
_TIMEOUT_SECONDS = 25


class BusError(ModelctlError):
    code = "systemd"


def call(method: str, signature: str | None = None, *arguments: Any) -> Any:
    return _send(new_method_call(_MANAGER, method, signature, arguments))


def manager_property(name: str) -> Any:
    return _send(Properties(_MANAGER).get(name))[0][1]


def unit_properties(unit: str) -> dict[str, Any]:
    # systemd loads a unit when its path is asked for, and an empty interface means all of them.
    escaped = "".join(char if char.isalnum() else f"_{ord(char):02x}" for char in unit)
    address = DBusAddress(f"{_MANAGER_PATH}/unit/{escaped}", _SYSTEMD, _PROPERTIES)
    [properties] = _send(new_method_call(address, "GetAll", "s", ("",)))
    return {name: value for name, (_, value) in properties.items()}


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
