from modelctl.cli import options, output
from modelctl.cli.names import server_named
from modelctl.supervisors import ServerService
from modelctl.supervisors.systemd import systemd_for_boot


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """No longer start a server at boot. If it is running, it keeps running."""
    name = server_named(name, "disable NAME")
    service = ServerService(name)
    systemd_for_boot(service).disable(service)
    result = {"name": name, "enabled": False}
    output.report(result, lambda: output.say(f"{name} will not start at boot."), as_json=as_json)
