from modelctl.cli import options, output
from modelctl.cli.names import server_named
from modelctl.cli.status_view import saved_server
from modelctl.errors import NotReady
from modelctl.servers.definition import keys
from modelctl.servers.live import record
from modelctl.supervisors import ServerService
from modelctl.supervisors.systemd import systemd_for_boot


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Start a server at boot, as it was last launched."""
    name = server_named(name, "enable NAME")
    service = ServerService(name)
    systemd = systemd_for_boot(service)
    if (launch := record.read(name)) is None:
        message = f"Boot repeats a server's last launch, and {name} has had none on this machine."
        raise NotReady(message, f"modelctl start {name}")
    # An earlier release launched such servers. Leave to go without a key is read from the file.
    server, endpoint = saved_server(name) or launch.server, launch.endpoint
    if endpoint and not launch.api_key and keys.is_open(server, endpoint):
        raise keys.open_refusal(name, endpoint.host, f"modelctl restart {name}")
    warnings = systemd.enable(service)
    for warning in warnings:
        output.warn(warning)
    result = {"name": name, "enabled": True, "warnings": warnings}
    output.report(result, lambda: output.say(f"{name} will start at boot."), as_json=as_json)
