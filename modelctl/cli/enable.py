from modelctl.cli import options, output
from modelctl.servers.definition import store
from modelctl.servers.operations import boot


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Start a server at boot, as it was last launched."""
    name = store.resolve_name(name)
    warnings = boot.enable(name)
    for warning in warnings:
        output.warn(warning)
    result = {"name": name, "enabled": True, "warnings": warnings}
    output.report(result, lambda: output.say(f"{name} will start at boot."), as_json=as_json)
