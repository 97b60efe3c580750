"""The servers that a request can name, as their files and launches stand."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from modelctl.errors import ModelctlError
from modelctl.runtimes import runtime_named
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.servers.live import record
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.record import Launch


class Entry(NamedTuple):
    name: str
    saved: Server | None
    """None if its file is missing or wrong, as `problem` then says."""

    models: list[str]
    """The names that the server itself answers to, its served name first."""

    keys: list[str]
    problem: ModelctlError | None = None

    @property
    def on_demand(self) -> bool:
        return bool(self.saved and self.saved.on_demand)


def read_all() -> dict[str, Entry]:
    return {entry.name: entry for entry in map(_read, store.names()) if entry}


def of_launch(launch: Launch, saved: Server | None = None) -> Entry:
    server, runtime = launch.server, launch.runtime
    keys = [*filter(None, [launch.api_key]), *runtime.api_keys(server.flags, launch.env)]
    return Entry(launch.name, saved, runtime.model_names(server.expanded_model, launch.flags), keys)


def serving(model: str, entries: Iterable[Entry]) -> list[Entry]:
    """The server of this name, or else all that answer to it."""
    found = [entry for entry in entries if model == entry.name or model in entry.models]
    return [entry for entry in found if model == entry.name] or found


def waking_environ(name: str) -> dict[str, str]:
    """As with `restart`, what the last launch copied from its shell is kept."""
    launch = None
    with suppress(ModelctlError):
        launch = record.read(name)
    return {**(launch.shell_env if launch else {}), **os.environ}


def _read(name: str) -> Entry | None:
    """None for a headless rank, which serves no HTTP."""
    saved, instance, problem = None, None, None
    try:
        instance = Instance.of(name)
        saved = store.load(name)
    except ModelctlError as error:
        problem = error
    if instance:
        return of_launch(instance.launch, saved) if instance.launch.endpoint else None
    if saved is None:
        return Entry(name, None, [], [], problem)
    runtime = runtime_named(saved.runtime)
    if runtime.rank(saved.flags):
        return None
    keys = runtime.api_keys(saved.flags, waking_environ(name) | saved.env)
    return Entry(name, saved, runtime.model_names(saved.expanded_model, saved.flags), keys)
