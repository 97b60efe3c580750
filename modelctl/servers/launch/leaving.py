"""Memory that will be free once the servers that a launch replaces have gone."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from modelctl.memory.gpus import Gpu, host
from modelctl.memory.units import GIB

UNSEEN_PROCESSES = (
    "NVML does not show which memory is the running server's, as is usual in a container. "
    "This plan takes all of it to be."
)


def once_freed(
    gpus: list[Gpu], leaving: Collection[int], *, emulated: bool
) -> tuple[list[Gpu], list[str]]:
    """The GPUs as they will be once the `leaving` processes have gone."""
    if emulated and not gpus:
        return [_host_without(leaving)], []
    if emulated:
        return gpus, []
    hidden = [gpu for gpu in gpus if leaving and _hides_its_holders(gpu, leaving)]
    freed = [
        _freed(gpu, gpu.total_bytes if gpu in hidden else _held_by(gpu, leaving)) for gpu in gpus
    ]
    return freed, [UNSEEN_PROCESSES] if hidden else []


def _held_by(gpu: Gpu, pids: Collection[int]) -> int:
    return sum(held for pid, held in gpu.holders if pid in pids)


def _hides_its_holders(gpu: Gpu, leaving: Collection[int]) -> bool:
    """Inside a container, NVML lists no processes, or lists them by the host's pids."""
    known = any(pid in leaving or Path(f"/proc/{pid}").exists() for pid, _ in gpu.holders)
    # On unified memory a wrong guess could freeze the machine.
    return not known and not gpu.unified and gpu.total_bytes - gpu.free_bytes > GIB


def _host_without(leaving: Collection[int]) -> Gpu:
    import psutil

    held = 0
    for pid in leaving:
        with suppress(psutil.Error):
            held += psutil.Process(pid).memory_full_info().pss  # Forked workers share pages.
    return _freed(host(), held)


def _freed(gpu: Gpu, count: int) -> Gpu:
    return gpu._replace(free_bytes=min(gpu.total_bytes, gpu.free_bytes + count))
