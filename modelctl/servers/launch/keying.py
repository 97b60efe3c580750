"""Giving a launch its API keys, from what this shell and this host's earlier launches hold."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from modelctl.runtimes import runtime_named
from modelctl.runtimes.extras import LaunchExtras
from modelctl.servers.definition import keys, personal_keys, store
from modelctl.servers.definition.keys import Source
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.launch.placement import wanted_endpoint
from modelctl.servers.live import record

_REMOVAL = "To serve without a key, add --no-api-key."


class Keyed(NamedTuple):
    """A server whose API keys are settled, with what its owner should be told."""

    server: Server
    """With its keys in its definition, ready to be saved."""

    key: str | None
    """The one that modelctl's own requests will carry."""

    told: LaunchExtras


def keyed(server: Server, supervisor: str) -> Keyed:
    """Settle a server's keys, and refuse one that must not go without."""
    if runtime_named(server.runtime).rank(server.flags):  # it serves no HTTP
        return Keyed(server, None, LaunchExtras())
    last = record.read_if_sound(server.name)
    found = keys.find(server, os.environ, last.api_keys if last else [])
    if found.source is None:
        return Keyed(server, None, _keyless(server))
    keys.require_sendable(found.keys)
    told, variable = LaunchExtras(), keys.variable_of(server)
    if last and found.source is Source.LAST_LAUNCH:
        if supervisor == "systemd" and _is_from_drop_in(last, server):
            return Keyed(server, found.keys[0], LaunchExtras())  # the drop-in stays its one home
        kept = f"Its files hold no API key, so it keeps its last launch's. {_REMOVAL}"
        told.warnings.append(kept)
    elif found.source is Source.SHELL and keys.saved(server):
        told.warnings.append(f"The exported {variable} replaces its earlier key.")
    elif found.source is Source.SHELL:
        told.notes.append(f"It takes the exported {variable} as its key, and keeps it.")
    return Keyed(keys.settled(server, found), found.keys[0], told)


def taking_over(server: Server, leaving: Launch, warn: Callable[[str], None]) -> Server:
    """Give a server with no key of its own the keys of the one whose port it takes."""
    has_chosen = server.no_api_key or keys.find(server, os.environ).keys
    if has_chosen or not (leaving.api_keys and _shares(leaving, server)):
        return server
    warn(f"It was given no API key, so it keeps the one that {leaving.name} had. {_REMOVAL}")
    return keys.holding(server, leaving.api_keys)


def _keyless(server: Server) -> LaunchExtras:
    """Refuse a server that must not go without a key, and say what holds for one that may."""
    name, endpoint = server.name, wanted_endpoint(server)
    command = f"modelctl add {name}"
    if keys.is_expected(server):
        raise keys.lost_refusal(name, store.secrets_path(name), command)
    if keys.is_open(server, endpoint):
        raise keys.open_refusal(name, endpoint.host, command)
    if personal_keys.in_force():
        file = personal_keys.owner_key_path()
        return LaunchExtras(notes=[f"Everyone needs a key, so its own port asks for yours: {file}"])
    others = (record.read_if_sound(other) for other in store.names() if other != name)
    warnings = [
        f"{other.name} asked for an API key on this port, and this has none."
        for other in others
        if other and other.api_key and _shares(other, server)
    ]
    if endpoint.exposed:
        warnings.append(f"It has no API key, so anyone who can reach {endpoint.host} can use it.")
    if keys.find(replace(server, no_api_key=False), os.environ).keys:
        variable = keys.variable_of(server)
        warnings.append(f"--no-api-key hides the exported key. To use it, add --env {variable}")
    return LaunchExtras(warnings=warnings)


def _is_from_drop_in(last: Launch, server: Server) -> bool:
    """Tell whether only its unit gave the last launch a key, and would reach `server` with it."""
    had_its_own = keys.find(last.server, last.env).keys
    reaches = keys.variable_of(server) and not server.image
    return bool(reaches and not had_its_own and not keys.is_expected(server))


def _shares(launch: Launch, server: Server) -> bool:
    theirs, wanted = launch.endpoint, wanted_endpoint(server)
    return bool(
        theirs and (theirs.socket_path or theirs.port) == (wanted.socket_path or server.port)
    )
