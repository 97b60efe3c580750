"""The fraction that leaves room for others: the system on unified memory, or a second server."""

from math import floor

from modelctl.memory.gpus import Gpu
from modelctl.memory.overhead import context_bytes
from modelctl.memory.units import GIB

HIGHEST_FRACTION = 0.97


def system_reserve(gpu: Gpu) -> int:
    """Start-up peaks can pass the fraction, and running out of unified memory freezes the host."""
    return max(4 * GIB, gpu.total_bytes // 10) if gpu.unified else 0


def free_fraction(gpus: list[Gpu]) -> float:
    """The largest fraction, in whole percent, that is free on every GPU with a little to spare."""
    shares = (
        (gpu.free_bytes - context_bytes(gpu, len(gpus)) - max(system_reserve(gpu), GIB // 2))
        / gpu.total_bytes
        for gpu in gpus
    )
    return min(HIGHEST_FRACTION, max(0.01, floor(100 * min(shares)) / 100))
