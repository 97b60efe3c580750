import shlex

from modelctl.cli import dependents, options
from modelctl.cli.names import alias_named, explained
from modelctl.cli.narration import Narrator
from modelctl.errors import BadInput
from modelctl.servers.definition import remote, store
from modelctl.servers.operations import stopping


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Delete a stopped server's file, records and compiled kernels. Weights are never touched.

    A remote server is only forgotten. Either kind leaves its aliases, pools and personal keys.
    """
    if name and (alias := alias_named(name)):
        hint = f"modelctl alias remove {shlex.quote(name)}"
        raise BadInput(f"{explained(name, alias)}, and no server.", hint, code="alias")
    name = store.resolve_name(name, or_remote=True)
    with Narrator(as_json).narrating() as narrator:
        if name in store.remote_names():
            remote.delete(name)
        else:
            stopping.remove(name, narrator)
        for consequence in dependents.forget_server(name):
            narrator.warn(consequence)
    narrator.report(name, f"Removed {name}.", removed=True)
