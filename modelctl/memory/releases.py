"""The rules that changed between vLLM's releases. Nothing else in the planner compares versions."""

from functools import cache
from typing import Any, NamedTuple

OLDEST_KNOWN = (0, 17)
NEWEST_RELEASE = (0, 36, 0)


class ReleaseRules(NamedTuple):
    """How one release allocates. The defaults are those of the oldest, and CHANGES the rest."""

    fraction: float = 0.90
    block_size: int = 16
    extensible_cache: bool = False
    """The cache is measured after warm-up and may fill the device."""
    graphs_counted: bool = False
    """CUDA graphs count against the fraction."""
    graph_layer_kib: int = 210
    """One layer in one CUDA graph, as old logs show it. 0 leaves it to the card."""
    sampler_bytes: int = 36
    """What the V1 sampler copies, for each sequence and each word of the vocabulary."""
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
    """Every recurrent layer keeps one more state, from part-way through a prompt."""
    small_batches_on_unified: bool = False
    """GB10 takes the batch of a small card."""

    reads_state_dtype: bool = False
    """A Mamba 2 state takes the type that the config names."""
    mamba_checkpoints: bool = False
    flashinfer_checkpoints: bool = False
    """Gated-delta layers keep that extra state on the cards where FlashInfer runs them."""
    largest_batches: bool = False
    """Cards of 160 GiB take a larger batch, and B200 records larger graphs."""
    prefill_graphs: bool = False
    """B200 records graphs of up to 8,192 tokens."""
    counts_buffers: bool = False
    """What the runner allocates before the profiling run counts against the fraction."""
    second_communicator: bool = True
    """Logits are gathered through PyTorch's own NCCL communicator, made on first use."""

    v2_families: tuple[str, ...] = ()
    """The model families whose default is the V2 runner, besides what the next two fields add."""
    v2_dense: bool = False
    v2_always: bool = False
    v2_quantized: bool = False
    v2_sampler_bytes: int = 4
    v2_offloads: bool = False
    v2_counts_graphs: bool = False

    pads_sparse_queries: bool = False
    sparse_prefill_outputs: bool = False
    sparse_prefill_heads: int = 0
    """Sparse MLA reserves prefill buffers for an fp8 cache from this many heads on a GPU."""
    sparse_prefill_shrinks: bool = False
    """Past 256K of context, those buffers hold 2 requests instead of 5."""
    checks_packed_blocks: bool = False
    """A compressed cache is checked by its real blocks, not by a larger bound."""
    aligns_to_draft: bool = False
    """A hybrid's block follows a wider draft, and a draft's windows do not size the groups."""

    hybrid_connectors: bool = False
    """A cache connector that supports the hybrid cache manager leaves it on."""
    refines_fp8_blocks: bool = False
    """An expert's fp8 blocks are cut smaller where the GPUs cannot share them whole."""
    caps_video_pixels: bool = False
    """max_pixels also limits a video that has a budget of its own."""
    video_fills_context: bool = False
    """A video that is profiled shrinks its frames to fill the context."""

    has_bitsandbytes: bool = True
    fp8_at_load: str = ""
    """The --quantization that converts each layer as it is read."""
    offloads_quantized_at_load: bool = True
    text_only_flag: bool = False
    tower_lora_enables_lora: bool = False
    counts_compile_peak: bool = True
    """What compiling holds for a moment counts towards the peak that vLLM measures."""
    fp8_window_caches: bool = False
    """A cache type can keep the sliding layers in fp8 and the others in NVFP4."""
    scaled_ssm_state: bool = False
    """A Mamba 2 state can be kept in 8 bits."""


# Read from the last wheel of each minor release since OLDEST_KNOWN.
CHANGES: dict[tuple[int, ...], dict[str, Any]] = {
    (0, 13): {"reads_state_dtype": True},
    (0, 17): {"sampler_bytes": 12, "fp8_at_load": "fp8", "text_only_flag": True},
    (0, 19): {"graph_layer_kib": 0},
    (0, 20): {
        "fraction": 0.92,
        "graphs_counted": True,
        "checks_recurrent_blocks": True,
    },
    (0, 21): {"rounds_large_tensors": True},
    (0, 22): {"v2_families": ("qwen3",), "hybrid_connectors": True},
    (0, 23): {"v2_families": ("qwen3", "llama", "mistral")},
    (0, 24): {
        "v2_families": ("qwen3", "llama", "mistral", "deepseek_v2", "qwen2_moe", "granitemoe"),
        "v2_quantized": True,
    },
    (0, 25): {"v2_dense": True},
    (0, 26): {"overlaps_batches": True, "second_communicator": False, "v2_sampler_bytes": 0},
    (0, 27): {"counts_buffers": True},
    (0, 28): {
        "hybrid_prefix_caching": True,
        "mamba_cache_mode": "align",
        "largest_batches": True,
        "v2_families": ("deepseek_v2", "deepseek_v4", "qwen2_moe", "granitemoe"),
        "v2_offloads": True,
        "has_bitsandbytes": False,
    },
    (0, 29): {
        "v2_always": True,
        "v2_counts_graphs": True,
        "pads_sparse_queries": True,
        "checks_packed_blocks": True,
        "refines_fp8_blocks": True,
    },
    (0, 31): {"sparse_prefill_outputs": True, "fp8_at_load": "fp8_per_tensor"},
    (0, 32): {"mamba_checkpoints": True, "sparse_prefill_shrinks": True, "caps_video_pixels": True},
    (0, 33): {
        "v2_sampler_bytes": 12,
        "small_batches_on_unified": True,
        "flashinfer_checkpoints": True,
    },
    (0, 34): {"block_size": 64, "extensible_cache": True},
    (0, 35): {
        "rope_stretch": 1,
        "prefill_checkpoints": True,
        "prefill_graphs": True,
        "sparse_prefill_heads": 32,
        "aligns_to_draft": True,
        "video_fills_context": True,
        "offloads_quantized_at_load": False,
    },
    (0, 36): {
        "tower_lora_enables_lora": True,
        "counts_compile_peak": False,
        "fp8_window_caches": True,
        "scaled_ssm_state": True,
    },
}


@cache
def rules_of(release: tuple[int, ...]) -> ReleaseRules:
    rules = ReleaseRules()
    for since, changed in CHANGES.items():
        if release >= since:
            rules = rules._replace(**changed)
    return rules


def is_newer(release: tuple[int, ...]) -> bool:
    """Whether this release may accept what every known one refuses."""
    return release[:2] > NEWEST_RELEASE[:2]


def is_known(release: tuple[int, ...]) -> bool:
    """Whether the rules for this release come from its own source."""
    return OLDEST_KNOWN <= release[:2] <= NEWEST_RELEASE[:2]
