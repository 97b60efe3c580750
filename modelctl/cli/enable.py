from modelctl.cli import options, output
from modelctl.errors import NotReady
from modelctl.servers.definition import store
from modelctl.servers.live import record
from modelctl.supervisors import ServerService
from modelctl.supervisors.systemd import systemd_for_boot


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Start a server at boot, as it was last launched."""
    name = store.resolve_name(name)
    service = ServerService(name)
    systemd = systemd_for_boot(service)
    if record.read(name) is None:
        message = f"Boot repeats a server's last launch, and {name} has had none on this machine."
        raise NotReady(message, f"modelctl start {name}")
    warnings = systemd.enable(service)
    for warning in warnings:
        output.warn(warning)
    result = {"name": name, "enabled": True, "warnings": warnings}
    output.report(result, lambda: output.say(f"{name} will start at boot."), as_json=as_json)
