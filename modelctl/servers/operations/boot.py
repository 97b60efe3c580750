"""`enable` and `disable`: whether systemd starts a server at boot."""

from modelctl.errors import ModelctlError, NotReady
from modelctl.servers.live import record
from modelctl.supervisors import ServerService
from modelctl.supervisors.systemd import Systemd, linger_command, lingering


def enable(name: str) -> list[str]:
    """Returns warnings."""
    systemd = _systemd()
    if record.read(name) is None:
        message = f"Boot repeats a server's last launch, and {name} has had none on this machine."
        raise NotReady(message, f"modelctl start {name}")
    systemd.enable(ServerService(name))
    if lingering():
        return []
    return [f"Lingering is off, so it starts at login rather than boot. Fix: {linger_command()}"]


def disable(name: str) -> None:
    _systemd().disable(ServerService(name))


def _systemd() -> Systemd:
    systemd = Systemd()
    if not systemd.reachable():
        raise ModelctlError(
            "Starting at boot needs a systemd user manager, and there is none here.",
            "Have this machine's own start-up call `modelctl run NAME`.",
            code="no-systemd",
        )
    return systemd
