import shlex

from modelctl.cli import options
from modelctl.cli.names import alias_named, described
from modelctl.cli.narration import Narrator
from modelctl.errors import BadInput
from modelctl.router import aliases
from modelctl.servers.definition import remote, store
from modelctl.servers.operations import stopping


def command(name: options.Name = None, as_json: options.Json = False) -> None:
    """Delete a stopped server's file, records and compiled kernels. Weights are never touched.

    A remote server is only forgotten. Either kind leaves its aliases and pools.
    """
    if name and (alias := alias_named(name)):
        hint = f"modelctl alias remove {shlex.quote(name)}"
        raise BadInput(f"{name} is {described(alias)}, and no server.", hint, code="alias")
    name = store.resolve_name(name, or_remote=True)
    with Narrator(as_json).narrating() as narrator:
        if name in store.remote_names():
            remote.delete(name)
        else:
            stopping.remove(name, narrator)
        try:
            consequences = aliases.forget_server(name)
        except BadInput as error:
            consequences = [f"An alias may still name {name}. {error.message}"]
        for consequence in consequences:
            narrator.warn(consequence)
    narrator.report(name, f"Removed {name}.", removed=True)
