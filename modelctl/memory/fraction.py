"""Choose a --gpu-memory-utilization that leaves room for the system or for another server."""

from collections.abc import Mapping
from math import ceil, floor
from typing import Any

from modelctl.memory.allocation import Allocation
from modelctl.memory.facts import ModelFacts
from modelctl.memory.gpus import Gpu
from modelctl.memory.overhead import context_bytes
from modelctl.memory.releases import rules_of
from modelctl.memory.settings import FRACTION
from modelctl.memory.settings.conditions import Conditions
from modelctl.memory.units import GIB
from modelctl.memory.verdict import fewest_blocks

HIGHEST_FRACTION = 0.97
ON_DEMAND_REQUESTS, ON_DEMAND_CONTEXT = 4, 32768


def allocate(
    facts: ModelFacts, flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions
) -> tuple[Allocation, dict[str, Any]]:
    """Size the launch as `start` would make it, and return any fraction that it would add."""
    limit = free_limit(flags, gpus, conditions)
    allocation = Allocation(facts, {**flags, **limit}, gpus, conditions)
    settings = allocation.settings
    if settings.emulated or settings.unknown_reason or flags.get(FRACTION):
        return allocation, limit
    if settings.pool_is_fixed and (limit or conditions.on_demand):
        limit = {FRACTION: min(1.0, _fraction_holding(allocation, allocation.blocks))}
    elif conditions.on_demand and (share := on_demand_share(allocation)) <= free_fraction(gpus):
        limit = {FRACTION: share}
    else:
        return allocation, limit
    return Allocation(facts, {**flags, **limit}, gpus, conditions), limit


def free_limit(flags: Mapping[str, Any], gpus: list[Gpu], conditions: Conditions) -> dict[str, Any]:
    """Choose a fraction that fits what is free, if memory is shared and the flags give none."""
    shared = conditions.shared or any(gpu.unified for gpu in gpus)
    if not shared or not gpus or conditions.emulated or flags.get(FRACTION) is not None:
        return {}
    return {FRACTION: min(free_fraction(gpus), rules_of(conditions.release).fraction)}


def on_demand_share(allocation: Allocation) -> float:
    """Find the fraction that holds a few long requests, and at least what vLLM insists on."""
    settings, layout = allocation.settings, allocation.layout
    requests = min(ON_DEMAND_REQUESTS, settings.batch.sequences)
    several = requests * layout.request_blocks(min(settings.context, ON_DEMAND_CONTEXT))
    longest = layout.request_blocks(settings.context)
    blocks = max(several + 1, longest + 1, fewest_blocks(allocation))
    return _fraction_holding(allocation, blocks, errors=1)


def lacks_its_share(allocation: Allocation) -> bool:
    """Whether an on-demand server has to make do with less than its share."""
    settings = allocation.settings
    sized = settings.conditions.on_demand and not settings.pool_is_fixed
    return sized and settings.fraction < on_demand_share(allocation)


def _fraction_holding(allocation: Allocation, blocks: int, errors: int = 0) -> float:
    fractions = (
        (w.weights + w.counted + errors * w.error.below + blocks * w.block_bytes)
        / w.gpu.total_bytes
        for w in allocation.workers
    )
    return ceil(100 * max(fractions)) / 100


def system_reserve(gpu: Gpu) -> int:
    """Count what to leave for the system, which freezes if unified memory runs out."""
    return max(4 * GIB, gpu.total_bytes // 10) if gpu.unified else 0


def free_fraction(gpus: list[Gpu]) -> float:
    """Find the largest whole percent that is free on every GPU, with a little to spare."""
    fractions = (
        (gpu.free_bytes - context_bytes(gpu, len(gpus)) - max(system_reserve(gpu), GIB // 2))
        / gpu.total_bytes
        for gpu in gpus
    )
    return min(HIGHEST_FRACTION, max(0.01, floor(100 * min(fractions)) / 100))
