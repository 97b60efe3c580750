"""The rules that changed between vLLM's releases. Nothing else in the planner compares versions."""

from typing import Any, NamedTuple

NEWEST_RELEASE = (0, 35, 0)


class Rules(NamedTuple):
    fraction: float = 0.90
    block_size: int = 16
    extensible_cache: bool = False
    """The cache is measured after warm-up and may fill the device."""
    graphs_counted: bool = False
    """CUDA graphs count against the fraction."""
    graph_layer_kib: int = 400
    """One layer in one captured batch size."""
    sampler_bytes: int = 36
    """Per sequence and word of the vocabulary, beyond the logits themselves."""
    rounds_large_tensors: bool = False
    """Weights are loaded with the allocator's block splitting turned off."""
    rope_stretch: int = 4
    """How much longer than the context a rotary table for video is."""
    overlaps_batches: bool = False
    """A sliding window reserves room for every batch in flight."""
    checks_recurrent_blocks: bool = False
    hybrid_prefix_caching: bool = False
    mamba_cache_mode: str = "all"
    """With prefix caching, "all" has Mamba 2 keep a state for every block of a request."""
    prefill_checkpoints: bool = False
    small_batches_on_unified: bool = False


# 0.32 and 0.35 were read from source. Earlier rows come from published logs, and a change seen
# between two releases is placed approximately.
CHANGES: dict[tuple[int, ...], dict[str, Any]] = {
    (0, 17): {"sampler_bytes": 12},
    (0, 19): {"checks_recurrent_blocks": True},
    (0, 20): {"fraction": 0.92, "graphs_counted": True, "graph_layer_kib": 240},
    (0, 21): {"rounds_large_tensors": True},
    (0, 26): {"overlaps_batches": True},
    (0, 28): {"sampler_bytes": 4, "hybrid_prefix_caching": True, "mamba_cache_mode": "align"},
    (0, 35): {
        "block_size": 64,
        "rope_stretch": 1,
        "extensible_cache": True,
        "prefill_checkpoints": True,
        "small_batches_on_unified": True,
    },
}


def rules_of(release: tuple[int, ...]) -> Rules:
    rules = Rules()
    for since, changed in CHANGES.items():
        if release >= since:
            rules = rules._replace(**changed)
    return rules
