"""Finding the server that a verb is to act on, and saying what a name is if it is an alias."""

import os
from contextlib import suppress

from modelctl.errors import BadInput
from modelctl.router import aliases
from modelctl.router.aliases import Alias
from modelctl.servers.definition import store
from modelctl.wording import did_you_mean


def server_named(name: str | None, command: str) -> str:
    """Resolve a server's name. `command` is the line to offer, with NAME in the server's place."""
    try:
        return store.resolve_name(name)
    except BadInput:
        if name and (alias := alias_for(name)):
            raise _refusal(name, alias, command) from None
        raise


def refuse_if_elsewhere(name: str | None, command: str) -> None:
    """Refuse an alias or a remote server, where any other word could be a model or a file."""
    store.refuse_remote(name)
    if name and (alias := alias_named(name)):
        raise _refusal(name, alias, command)


def alias_named(name: str) -> Alias | None:
    """Find the alias of this name, unless a server hides it."""
    return None if name in _servers() else _aliases().get(name)


def alias_for(name: str) -> Alias | None:
    """Find the alias of this name, or the pattern that it fits."""
    return alias_named(name) or _pattern_for(name)


def explained(name: str, alias: Alias) -> str:
    verb = "is" if name == alias.name else f"fits {alias.name},"
    pool = "the pool " if len(alias.servers) > 1 else ""
    return f"{name} {verb} an alias of {pool}{', '.join(alias.servers)}"


def _pattern_for(name: str) -> Alias | None:
    """Find the pattern that a name fits. A wide one must not hide a typing mistake or a model."""
    if "/" in name or os.path.isdir(name):  # noqa: PTH112 (never raises)
        return None
    servers = _servers()
    is_a_servers = name in servers or did_you_mean(name, servers)
    return None if is_a_servers else aliases.matching(name, _aliases())


def _refusal(name: str, alias: Alias, command: str) -> BadInput:
    message = f"{explained(name, alias)}, and this command takes a server's own name."
    lines = [command.replace("NAME", each) for each in alias.servers if each in store.names()]
    hint = "\n".join(f"modelctl {line}" for line in lines or ["alias list"])
    return BadInput(message, hint, code="alias")


def _servers() -> list[str]:
    return [*store.names(), *store.remote_names()]


def _aliases() -> dict[str, Alias]:
    with suppress(BadInput):  # A broken file of aliases is no obstacle to a server.
        return aliases.load()
    return {}
