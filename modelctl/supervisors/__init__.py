"""What keeps a server's process: systemd, or a detached process where there is none."""

from modelctl.supervisors.base import Supervisor
from modelctl.supervisors.detached import Detached, Foreground


def available_supervisor() -> Supervisor:
    systemd = supervisor_named("systemd")
    return systemd if systemd.reachable() else Detached()


def supervisor_running(server: str) -> Supervisor:
    """What has a server at the moment, for one whose record cannot say."""
    from modelctl.supervisors.systemd import Systemd

    return Systemd() if Systemd().runs(server) else Detached()


def supervisor_named(name: str) -> Supervisor:
    if name == "systemd":
        from modelctl.supervisors.systemd import Systemd

        return Systemd()
    return Foreground() if name == Foreground.name else Detached()
