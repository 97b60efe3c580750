"""Whether running servers' own ports keep out those who should go through the router."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from modelctl.client import ProbeError
from modelctl.errors import ModelctlError, Problem
from modelctl.servers.definition import store
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import STATUS_SECONDS

OPEN_PORT = "open-port"


def left_open() -> Iterator[Problem]:
    """Name each running server that still answers without a key, though keys are in force."""
    for launch in _running():
        name = launch.name
        if _answers_anyone(launch):
            message = f"{name} cannot take up a key while it runs, so its own port is still open."
            yield Problem(OPEN_PORT, message, f"Close it: modelctl restart {name} --wait")
        elif gap := launch.runtime.opening(launch.env, plain=launch.server.plain, keyed=True):
            yield gap._replace(message=f"{name}: {gap.message}")


def answering_anyone() -> list[str]:
    """List the running servers whose own port only a restart would close."""
    return [launch.name for launch in _running() if _answers_anyone(launch)]


def launched_closed() -> list[str]:
    """List the running servers whose runtime itself asks for the owner's key."""
    return [launch.name for launch in _running() if launch.owner_key]


def _running() -> Iterator[Launch]:
    for name in store.names():
        with suppress(ModelctlError):
            if (instance := Instance.of(name)) and instance.launch.endpoint:
                yield instance.launch


def _answers_anyone(launch: Launch) -> bool:
    """Ask it, since nothing else tells an old plugin from a new one."""
    if launch.api_key or launch.owner_key:
        return False
    stranger = replace(launch.client, key=None, later_key=None).within(STATUS_SECONDS)
    try:
        return stranger.send("GET", "/v1/models").status != 401
    except ProbeError:  # it is loading
        return launch.gate is None
