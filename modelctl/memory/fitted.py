"""The sizes that vLLM's source does not give, because libraries and the driver decide them.

These are all of the overhead's fitted constants. `benchmarks/memory_fit.py` fits them to start-up
logs, and scores each source of logs with a fit that left it out.
"""

from typing import NamedTuple

from modelctl.memory.units import MIB


class Fitted(NamedTuple):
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
    unified: int = 1250 * MIB
    """The process's own growth comes out of the same memory."""
    all_reduce: int = 850 * MIB
    """The buffers of the fused all-reduce over NVSwitch."""
