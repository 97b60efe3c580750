"""Finding out a server's state. It only reads, but it blocks, so it runs in a thread."""

import json
import socket
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from modelctl.client import Endpoint, ProbeError, WrongModel
from modelctl.errors import ModelctlError
from modelctl.router import admission
from modelctl.router.backend import State
from modelctl.runtimes.metrics import Load
from modelctl.servers import locks
from modelctl.servers.live import record
from modelctl.servers.live.instance import Instance
from modelctl.servers.live.status import STATUS_SECONDS, Depth, observe


class Sighting(NamedTuple):
    state: State
    instance: Instance | None = None
    """Set once this very process has been seen to serve its model."""

    cause: ModelctlError | None = None


def look(name: str, known: Instance | None) -> Sighting:
    """`known` is the instance of the last sighting, which need not prove itself again."""
    try:
        instance = known if known and known.alive() else Instance.of(name)
        return _running(instance, proven=instance is known) if instance else _without_process(name)
    except ModelctlError as error:
        return Sighting(State.FAILED, cause=error)


def load_of(instance: Instance) -> Load | None:
    """None is unknown, and unknown is never idle."""
    return instance.load(STATUS_SECONDS)


def listed_models(instance: Instance) -> list[str]:
    """What it serves now, adapters that were loaded after its start included."""
    with suppress(ProbeError, ValueError, LookupError, TypeError):
        listing = instance.launch.client.within(STATUS_SECONDS).get("/v1/models")
        return [str(model["id"]) for model in json.loads(listing)["data"]]
    return []


def _running(instance: Instance, *, proven: bool) -> Sighting:
    endpoint = instance.launch.endpoint
    # Connecting comes first, since it costs far less than reading the socket tables.
    accepts = endpoint is not None and _accepts(endpoint)
    if not proven:
        if not accepts or instance.listening() is False:
            return Sighting(State.LOADING)
        if problem := observe(instance.name, Depth.PORT).probe_error:
            if isinstance(problem, WrongModel):
                message = f"{instance.name} listens, but {problem.message}."
                raise ModelctlError(message, f"modelctl logs {instance.name}", code=problem.code)
            return Sighting(State.LOADING)
        # A unit's drop-in can give it a key after its launch was first recorded.
        instance = replace(instance, launch=record.read(instance.name) or instance.launch)
    is_open = accepts and admission.is_open(instance.launch)
    return Sighting(State.READY if is_open else State.PAUSED, instance)


def _without_process(name: str) -> Sighting:
    if locks.is_changing(name):
        return Sighting(State.RESERVED)
    status = observe(name)
    if status.active or locks.is_changing(name):
        return Sighting(State.RESERVED)
    if problem := status.problem:
        cause = ModelctlError(f"{name} failed. {problem.message}", problem.hint, code=problem.code)
        return Sighting(State.FAILED, cause=cause)
    return Sighting(State.STOPPED)


def _accepts(endpoint: Endpoint) -> bool:
    try:
        if endpoint.socket_path:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(STATUS_SECONDS)
                connection.connect(endpoint.socket_path)
        else:
            socket.create_connection((endpoint.local_host, endpoint.port), STATUS_SECONDS).close()
    except OSError:
        return False
    return True
