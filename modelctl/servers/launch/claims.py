"""Memory that other servers are going to take, though no gauge shows it yet."""

import os
from collections.abc import Collection

from modelctl.memory.cards import read_size
from modelctl.memory.gpus import Gpu
from modelctl.servers.definition.launch import Launch
from modelctl.servers.live import neighbours, record
from modelctl.servers.live.instance import pids_of

EMULATED_MEMORY = "MODELCTL_EMULATED_MEMORY"
PLANNED_FIGURES = (
    "cuda_context_bytes",
    "weights_bytes",
    "activation_bytes",
    "cuda_graph_bytes",
    "kv_cache_bytes",
)


def once_loaded(gpus: list[Gpu], *, besides: Collection[str]) -> list[Gpu]:
    """The GPUs as they will be when each server that is loading holds what its plan says."""
    for name in neighbours.loading_on([gpu.uuid for gpu in gpus], besides=besides):
        if launch := record.read(name):
            gpus = [_less(gpu, _still_to_take(launch, gpu)) for gpu in gpus]
    return gpus


def emulated_device(*, besides: Collection[str]) -> Gpu | None:
    """The device that MODELCTL_EMULATED_MEMORY describes, less the emulated servers' plans."""
    if not (given := os.environ.get(EMULATED_MEMORY)):
        return None
    total = read_size(given, EMULATED_MEMORY)
    emulated = (launch for launch in neighbours.present(besides=besides) if launch.server.emulate)
    return _less(Gpu(0, "", "Emulated device", total, total), sum(map(_planned_bytes, emulated)))


def _still_to_take(launch: Launch, gpu: Gpu) -> int:
    if gpu.uuid not in launch.gpus:
        return 0
    pids = pids_of(launch.name)
    return max(0, _planned_bytes(launch) - sum(held for pid, held in gpu.holders if pid in pids))


def _planned_bytes(launch: Launch) -> int:
    return sum((launch.plan or {}).get(figure) or 0 for figure in PLANNED_FIGURES)


def _less(gpu: Gpu, count: int) -> Gpu:
    return gpu._replace(free_bytes=max(0, gpu.free_bytes - count))
