"""Who runs a unit, and what its %-specifiers stand for."""

import getpass
import os
import pwd
import re
import socket
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from modelctl.importing.unknown import unknown


@dataclass(frozen=True)
class Manager:
    path: Path | None
    is_system: bool
    user: str | None
    """The unit's User=."""

    @property
    def environ(self) -> dict[str, str]:
        """What systemd itself sets. A unit sees nothing of the importing shell."""
        if not self.is_system:
            name = getpass.getuser()
            return {"HOME": str(Path.home()), "USER": name, "LOGNAME": name}
        name = self.user or "root"
        try:
            home = (pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)).pw_dir
        except (KeyError, ValueError, OverflowError):
            home = unknown(f"$HOME is the home of {name}, who has no account here")
        return {"HOME": home, "USER": name, "LOGNAME": name}

    def expanded(self, text: str) -> str:
        values = self._values
        missing = "%{} has a value only when systemd runs the unit"
        return re.sub(
            "%([%A-Za-z0-9])",
            lambda found: (
                values[found[1]] if found[1] in values else unknown(missing.format(found[1]))
            ),
            text,
        )

    @cached_property
    def _values(self) -> dict[str, str]:
        host = socket.gethostname()
        values = {"%": "%", "H": host, "l": host.partition(".")[0], "T": "/tmp", "V": "/var/tmp"}
        if self.is_system:  # whatever User= says
            values |= {"h": "/root", "u": "root", "U": "0", "g": "root", "G": "0", "t": "/run"}
            values |= {"E": "/etc", "C": "/var/cache", "S": "/var/lib", "L": "/var/log"}
        else:
            home, uid, env = Path.home(), os.getuid(), os.environ
            values |= {"h": str(home), "u": getpass.getuser(), "U": str(uid), "G": str(os.getgid())}
            values["t"] = env.get("XDG_RUNTIME_DIR", f"/run/user/{uid}")
            values["E"] = env.get("XDG_CONFIG_HOME", f"{home}/.config")
            values["C"] = env.get("XDG_CACHE_HOME", f"{home}/.cache")
            values["S"] = env.get("XDG_STATE_HOME", f"{home}/.local/state")
            values["L"] = f"{values['S']}/log"
        if self.path:
            prefix, at, instance = self.path.stem.partition("@")
            values |= {"n": self.path.name, "N": self.path.stem, "p": prefix, "P": _plain(prefix)}
            values |= {
                "j": prefix.rpartition("-")[2],
                "y": str(self.path),
                "Y": str(self.path.parent),
            }
            if at and not instance:
                instance = unknown(f"%i needs an instance, as in {prefix}@NAME{self.path.suffix}")
            values |= {"i": instance, "I": _plain(instance), "f": f"/{_plain(instance or prefix)}"}
        return values


def has_bad_specifier(text: str) -> bool:
    """Such as the %40 of a password in a URL."""
    return bool(re.search(r"%[0-9ekxzFKOQXZ]", text.replace("%%", "")))


def _plain(escaped: str) -> str:
    return re.sub(r"-|\\x([0-9a-f]{2})", lambda e: chr(int(e[1], 16)) if e[1] else "/", escaped)
