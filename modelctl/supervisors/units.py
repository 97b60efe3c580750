"""The files that make a server a systemd user unit. Several hosts may share their home."""

import os
import re
import sys
from pathlib import Path
from string import Template

from modelctl import paths
from modelctl.errors import BadInput
from modelctl.files import write_atomically
from modelctl.supervisors import bus

TEMPLATE = "modelctl@.service"
_OURS = "# modelctl "
_HOST = "ConditionHost=|"
_BOOT = """\
# modelctl keeps this file. The unit starts at boot only on the hosts that enabled it.
[Unit]
ConditionPathExists=|%t/modelctl-started/%i
"""


def name_of(server: str) -> str:
    return f"modelctl@{server}.service"


def install(server: str) -> bool:
    """Give the server a unit of its own, so that other installs leave it be. True if it is new."""
    path, text = folder() / name_of(server), _text()
    if path.is_char_device():
        raise BadInput(f"{path.name} is masked.", f"systemctl --user unmask {path.name}")
    if path.exists() and (path.read_text() == text or not _is_ours(path)):
        return False
    write_atomically(path, text, mode=0o644)
    return True


def uninstall(server: str) -> None:
    """Delete what modelctl wrote. With the last server goes the template of earlier releases."""
    last = not any(paths.servers_dir().glob("*.toml")) and _shares_our_config()
    for name in (name_of(server), TEMPLATE) if last else (name_of(server),):
        if _is_ours(path := folder() / name):
            path.unlink()


def boot_hosts(server: str) -> set[str]:
    path = _boot_file(server)
    text = path.read_text() if path.exists() else ""
    return set(re.findall(f"^{re.escape(_HOST)}(.+)", text, re.M))


def set_boot_hosts(server: str, hosts: set[str]) -> None:
    path = _boot_file(server)
    if hosts:
        conditions = "".join(f"{_HOST}{host}\n" for host in sorted(hosts))
        write_atomically(path, _BOOT + conditions, mode=0o644)
    elif path.exists():
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()


def this_host() -> str:
    return os.uname().nodename.replace("%", "%%")


def start_note(server: str) -> Path:
    """Lets the unit run on this host until the next stop or boot, and names its state folder."""
    return paths.xdg_runtime_dir() / "modelctl-started" / server


def state_setting() -> str:
    return f"XDG_STATE_HOME={paths.state_home()}"


def quoted(text: str) -> str:
    escaped = "".join(f"\\x{ord(c):02x}" if c in '\\"' or c < " " else c for c in text)
    return f'"{escaped.replace("%", "%%")}"'


def folder() -> Path:
    """Where the manager looks, which this shell's XDG_CONFIG_HOME does not decide."""
    # Its search path begins with CONFIG_HOME/systemd/user.control.
    return Path(bus.manager_property("UnitPath")[0]).with_name("user")


def _text() -> str:
    template = Template((paths.shipped("units") / TEMPLATE).read_text())
    python = quoted(sys.executable).replace("$", "$$")
    return template.substitute(python=python, state_home=quoted(state_setting()))


def _is_ours(path: Path) -> bool:
    return path.is_file() and path.read_text().startswith(_OURS)


def _shares_our_config() -> bool:
    return folder().is_relative_to(paths.config_home())


def _boot_file(server: str) -> Path:
    return folder() / f"{name_of(server)}.d" / "modelctl-boot.conf"
