"""Keeping a server to the GPUs that its job was given, which CUDA_VISIBLE_DEVICES lists."""

import os
from dataclasses import replace

from modelctl.errors import BadInput
from modelctl.memory.gpus import visible_gpus
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server

_VARIABLE = "CUDA_VISIBLE_DEVICES"


def within_allocation(server: Server) -> tuple[Server, list[str]]:
    """The server, less saved UUIDs that belong to another job or host, and a warning if so."""
    if server.emulate or not server.gpus or not visible_gpus({}):
        return server, []
    allowed = visible_gpus(os.environ)
    for name in map(str, server.gpus):
        found = visible_gpus({_VARIABLE: name})
        if name.startswith("MIG-") or (found and found[0].uuid in {gpu.uuid for gpu in allowed}):
            continue
        where = f"outside {_VARIABLE}={os.environ.get(_VARIABLE)}" if found else "not on this host"
        if name.startswith("GPU-") and _are_saved(server):
            return replace(server, gpus=None), [f"Its saved {name} is {where}, so it gets another."]
        if found:
            choices = ", ".join(f"{gpu.index} ({gpu.name})" for gpu in allowed) or "none"
            hint = f"--gpus numbers them as nvidia-smi does. This shell may use: {choices}"
            raise BadInput(f"GPU {name} is {where}.", hint, code="gpu-not-allocated")
    return server, []


def _are_saved(server: Server) -> bool:
    return store.path_of(server.name).exists() and store.load(server.name).gpus == server.gpus
