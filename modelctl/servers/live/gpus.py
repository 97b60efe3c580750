"""Who holds memory on a GPU."""

import time
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from modelctl.servers.definition import store
from modelctl.servers.live.instance import Instance, pids_of
from modelctl.servers.locks import Progress
from modelctl.wording import size

if TYPE_CHECKING:
    from modelctl.memory.gpus import Gpu

RELEASE_SECONDS = 30


class GpuUse(NamedTuple):
    number: int
    name: str
    total_bytes: int
    used_bytes: int
    own_bytes: int


def use_by(instance: Instance, pids: Collection[int]) -> list[GpuUse]:
    """Measure how full each of a server's GPUs is, and how much of that is its own."""
    return [
        GpuUse(gpu.index, gpu.name, gpu.total_bytes, gpu.total_bytes - gpu.free_bytes, own)
        for gpu in _read(instance.launch.gpus)
        for own in [sum(held for pid, held in gpu.holders if pid in pids)]
    ]


def holders_of(uuids: Collection[str], *, besides: Collection[int] = ()) -> list[str]:
    """Describe each process that holds memory on these GPUs."""
    from modelctl.servers.live import sockets

    owners = {pid: f"the server {name}" for name in store.names() for pid in pids_of(name)}
    return [
        f"GPU {gpu.index}: {owners.get(pid) or sockets.describe(pid)} holds {size(held)}"
        for gpu in _read(uuids)
        for pid, held in gpu.holders
        if pid not in besides
    ]


def wait_until_released(uuids: Collection[str], pids: set[int], progress: Progress) -> None:
    """Wait for the driver to free what these processes held, which lags their exit."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while time.monotonic() < deadline:
        if not any(pid in pids for gpu in _read(uuids) for pid, _ in gpu.holders):
            return
        progress("Waiting for the driver to free the GPU's memory")
        time.sleep(0.1)


def _read(uuids: Collection[str]) -> "list[Gpu]":
    if not uuids:
        return []
    from modelctl.memory.gpus import visible_gpus

    return visible_gpus({"CUDA_VISIBLE_DEVICES": ",".join(uuids)})
