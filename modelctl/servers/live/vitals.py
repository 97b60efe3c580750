"""What the kernel and the driver show of an engine that is inside one step, and so says nothing.

CPU time proves nothing, since a hung CUDA or NCCL call spins. But a spin touches no new memory,
starts no compiler and moves no data through the GPU's memory.
"""

import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from modelctl.servers.live.instance import Instance
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process, Usage

_NEW_PAGES_A_SECOND = 200
_COMPILER_CORES = 0.2
_NO_ENGINE = re.compile(rb"APIServer|/log_filter\.py")


class Activity(NamedTuple):
    """What an engine's processes did between two readings."""

    advancing: bool
    """They took fresh memory, or ran a compiler."""

    cores: float
    stopped: bool


class Vitals(NamedTuple):
    """One reading of the processes behind a server's front end."""

    time: float
    usage: dict[Process, Usage]

    @classmethod
    def of(cls, instance: Instance) -> "Vitals":
        found = {each: proc.usage(each.pid) for each in engine_processes(instance)}
        return cls(time.monotonic(), {each: used for each, used in found.items() if used})

    def since(self, earlier: "Vitals", *, serving_for: float) -> Activity:
        """Compare two readings. A process that is younger than `serving_for` is a compiler."""
        pages = cpu = compiling = 0.0
        for process, used in self.usage.items():
            before = earlier.usage.get(process, Usage())
            cpu += used.cpu_seconds - before.cpu_seconds
            if process.uptime < serving_for:
                compiling += used.cpu_seconds - before.cpu_seconds
            else:
                pages += used.page_faults - before.page_faults
        span = max(self.time - earlier.time, 1 / os.sysconf("SC_CLK_TCK"))
        advancing = pages / span >= _NEW_PAGES_A_SECOND or compiling / span >= _COMPILER_CORES
        return Activity(advancing, cpu / span, any(used.stopped for used in self.usage.values()))


def engine_processes(instance: Instance) -> list[Process]:
    """List its processes but the front end, which grows as requests pile up before a hang."""
    members = sorted(filter(None, map(Process.of, instance.pids())), key=lambda p: p.start_ticks)
    # A forked worker holds the socket too, so it is the oldest.
    front = next((p for p in members if instance.holds_port({p.pid})), None)
    return [
        member
        for member in members
        if member not in (front, instance.group.leader)
        and not _NO_ENGINE.search(proc.read(member.pid, "cmdline"))
    ]


def gpus_are_working(uuids: Collection[str], pids: Collection[int]) -> bool | None:
    """Tell whether these processes move data through a GPU's memory. None if NVML cannot say."""
    import pynvml

    if not uuids:
        return None
    try:
        pynvml.nvmlInit()
        try:
            return any(_is_working(pynvml.nvmlDeviceGetHandleByUUID(each), pids) for each in uuids)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None


def _is_working(card: object, pids: Collection[int]) -> bool:
    import pynvml

    if not pynvml.nvmlDeviceGetUtilizationRates(card).memory:
        return False
    holders = {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card)}
    if holders <= set(pids) or holders.isdisjoint(pids):  # in a container, pids may be the host's
        return True
    samples = pynvml.nvmlDeviceGetProcessUtilization(card, int((time.time() - 5) * 1e6))
    return any(sample.pid in pids and sample.memUtil for sample in samples)
