"""`enable` and `disable`: whether systemd starts a server at boot."""

from modelctl.errors import NotReady
from modelctl.servers.live import record
from modelctl.supervisors import ServerService
from modelctl.supervisors.systemd import systemd_for_boot


def enable(name: str) -> list[str]:
    """Returns warnings."""
    service = ServerService(name)
    systemd = systemd_for_boot(service)
    if record.read(name) is None:
        message = f"Boot repeats a server's last launch, and {name} has had none on this machine."
        raise NotReady(message, f"modelctl start {name}")
    return systemd.enable(service)


def disable(name: str) -> None:
    service = ServerService(name)
    systemd_for_boot(service).disable(service)
