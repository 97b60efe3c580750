from modelctl.cli import options
from modelctl.cli.narration import Narrator
from modelctl.servers.definition import store
from modelctl.servers.operations import stopping


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Delete a stopped server's file, records and compiled kernels. Weights and usage are kept."""
    name = store.resolve_name(name)
    with Narrator(as_json).narrating() as narrator:
        stopping.remove(name, narrator)
    narrator.report(name, f"Removed {name}.", removed=True)
