"""What the kernel and the driver show of an engine or a front end that says nothing.

CPU time proves nothing, since a hung CUDA or NCCL call spins. But a spin touches no new memory,
starts no compiler and moves no data through the GPU's memory.
"""

import os
import re
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from modelctl.servers.live.instance import Instance
from modelctl.supervisors import proc
from modelctl.supervisors.proc import Process, Usage

_NEW_PAGES_A_SECOND = 200
_COMPILER_CORES = 0.2
_FRONT_END, _LOG_FILTER = b"APIServer", b"/log_filter.py"
_RANK = re.compile(rb"EngineCore_DP(\d+)")


class Activity(NamedTuple):
    """What some processes did between two readings."""

    advancing: bool
    """They took fresh memory, or ran a compiler."""

    cores: float
    stopped: bool
    swapping: bool
    awake: bool


class Vitals(NamedTuple):
    """One reading of a server's engine, or of its front end."""

    time: float
    usage: dict[Process, Usage]

    @classmethod
    def of(cls, instance: Instance) -> "Vitals":
        return cls._read(engine_processes(instance))

    @classmethod
    def of_front_end(cls, instance: Instance) -> "Vitals | None":
        """Read its front end. None means that someone has paused the server, or it has ended."""
        members = instance.group.members()
        front = cls._read(_front_end(instance, members))
        rest = cls._read(members - front.usage.keys())
        paused = any(proc.is_paused(each.pid) for each in front.usage)
        return None if paused or (front.stopped and rest.stopped) or not front.usage else front

    @classmethod
    def _read(cls, processes: Iterable[Process]) -> "Vitals":
        found = {each: proc.usage(each.pid) for each in processes}
        return cls(time.monotonic(), {each: used for each, used in found.items() if used})

    @property
    def stopped(self) -> bool:
        return any(used.stopped for used in self.usage.values())

    def ranks(self) -> dict[Process, str]:
        """Tell which data-parallel engine a process is, or descends from."""
        found: dict[int | None, str | None] = {}
        for each in _by_age(self.usage):
            title = _RANK.search(proc.read(each.pid, "cmdline"))
            found[each.pid] = title[1].decode() if title else found.get(proc.parent_of(each.pid))
        return {each: rank for each in self.usage if (rank := found[each.pid])}

    def without(self, pids: Collection[int]) -> "Vitals":
        return self._replace(usage={p: used for p, used in self.usage.items() if p.pid not in pids})

    def since(self, earlier: "Vitals", *, serving_for: float) -> Activity:
        """Compare two readings. A process that is younger than `serving_for` is a compiler."""
        pages = swapped = cpu = compiling = 0.0
        for process, used in self.usage.items():
            before = earlier.usage.get(process, Usage())
            cpu += used.cpu_seconds - before.cpu_seconds
            swapped += used.swapped_in - before.swapped_in
            if process.uptime < serving_for:
                compiling += used.cpu_seconds - before.cpu_seconds
            else:
                pages += used.page_faults - before.page_faults
        span = max(self.time - earlier.time, 1 / os.sysconf("SC_CLK_TCK"))
        advancing = pages / span >= _NEW_PAGES_A_SECOND or compiling / span >= _COMPILER_CORES
        awake = any(used.awake for used in self.usage.values())
        return Activity(advancing, cpu / span, self.stopped, swapped > 0, awake)


def engine_processes(instance: Instance) -> list[Process]:
    """List its processes but the front end, which grows as requests pile up before a hang."""
    members = instance.group.members()
    rest = members - {*_front_end(instance, members), instance.group.leader}
    return [each for each in _by_age(rest) if _LOG_FILTER not in proc.read(each.pid, "cmdline")]


def front_end_processes(instance: Instance) -> list[Process]:
    """List the processes that answer its HTTP."""
    return _front_end(instance, instance.group.members())


def _front_end(instance: Instance, members: set[Process]) -> list[Process]:
    ordered = _by_age(members)
    # A forked worker holds the socket too, so it is the oldest.
    owner = next((each for each in ordered if instance.holds_port({each.pid})), None)
    return [p for p in ordered if p == owner or _FRONT_END in proc.read(p.pid, "cmdline")]


def _by_age(processes: Iterable[Process]) -> list[Process]:
    return sorted(processes, key=lambda process: (process.start_ticks, process.pid))


def gpus_are_working(
    uuids: Collection[str], pids: Collection[int], others: Collection[int] = ()
) -> bool | None:
    """Tell whether these processes move data through a GPU's memory. None if NVML cannot say.

    The work of a card that only `others` hold is not theirs.
    """
    import pynvml

    if not uuids:
        return None
    try:
        pynvml.nvmlInit()
        try:
            cards = map(pynvml.nvmlDeviceGetHandleByUUID, uuids)
            return any(_is_working(card, pids, others) for card in cards)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None


def _is_working(card: object, pids: Collection[int], others: Collection[int]) -> bool:
    import pynvml

    if not pynvml.nvmlDeviceGetUtilizationRates(card).memory:
        return False
    holders = {each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(card)}
    if holders <= set(pids) or holders.isdisjoint(pids):  # in a container, pids may be the host's
        return holders.isdisjoint(others)
    samples = pynvml.nvmlDeviceGetProcessUtilization(card, int((time.time() - 5) * 1e6))
    return any(sample.pid in pids and sample.memUtil for sample in samples)
