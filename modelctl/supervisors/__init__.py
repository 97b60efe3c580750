"""What keeps a service's process: systemd, or a detached process where there is none."""

from modelctl.supervisors.base import Detached, Foreground, ServerService, Supervisor

__all__ = ["ServerService", "available_supervisor", "supervisor_named", "supervisor_running"]


def available_supervisor() -> Supervisor:
    from modelctl.supervisors.systemd import Systemd

    return Systemd() if Systemd().reachable() else Detached()


def supervisor_running(server: str) -> Supervisor:
    """Find what has a server at the moment, for one whose record cannot say."""
    from modelctl.supervisors.systemd import Systemd

    return Systemd() if Systemd().runs(server) else Detached()


def supervisor_named(name: str) -> Supervisor:
    if name == "systemd":
        from modelctl.supervisors.systemd import Systemd

        return Systemd()
    return Foreground() if name == Foreground.name else Detached()
