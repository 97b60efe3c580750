"""Describe what a plan depends on besides its model, its flags and its GPUs."""

from collections.abc import Mapping
from typing import NamedTuple

from modelctl.memory.speed import BenchedSpeed, Workload
from modelctl.memory.units import MIB


class FittedSizes(NamedTuple):
    """The sizes that vLLM's source does not give, because libraries and the driver decide them.

    `benchmarks/memory_fit.py` fits them to start-up logs. The drafter's rests on three launches
    with MTP and also serves for separate drafts; unified memory's on three from one machine.
    """

    libraries: int = 150 * MIB
    """cuBLAS workspaces and loaded kernels."""
    large_card_libraries: int = 100 * MIB
    """More of the same on Hopper and data-centre Blackwell."""
    first_graph: int = 64 * MIB
    graph_layer: int = 95 * 1024
    """One layer in one CUDA graph."""
    large_card_graph_layer: int = 210 * 1024
    warm_up: int = 150 * MIB
    """Kernels that only warm-up loads. They count when the cache is measured after it."""
    drafter: int = 1300 * MIB
    """What a drafter adds to its tensors, where pinned blocks or the host's memory count."""
    unified: int = 1250 * MIB
    """The process's own growth comes out of the same memory."""
    all_reduce: int = 850 * MIB
    """The buffers of the fused all-reduce over NVSwitch."""


class Measurement(NamedTuple):
    """What one start held on each GPU, in bytes, beside what had been estimated."""

    model: str
    """A digest of the card, the release, the compile state and the config."""
    settings: str
    """A digest of the settings that shape memory, apart from the context and the fraction."""
    context: int
    fraction: float
    estimated_weights: int
    estimated_overhead: int
    weights: int
    overhead: int

    @property
    def launch(self) -> tuple[object, ...]:
        return self.model, self.settings, self.context, self.fraction


class Conditions(NamedTuple):
    release: tuple[int, ...]
    warm: bool
    """The compile cache is filled."""
    emulated: bool
    environ: Mapping[str, str]
    shared: bool = False
    """Another server uses one of its GPUs."""
    on_demand: bool = False
    fitted: FittedSizes = FittedSizes()
    measurements: tuple[Measurement, ...] = ()
    workload: Workload = Workload()
    benched: tuple[BenchedSpeed, ...] = ()
