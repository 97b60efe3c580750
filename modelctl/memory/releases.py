"""The rules that changed between vLLM's releases. Nothing else in the planner compares versions."""

from functools import cache
from typing import TypeVar

T = TypeVar("T")

OLDEST_KNOWN = (0, 17)
NEWEST_RELEASE = (0, 36, 0)
V2_FAMILIES: dict[int, tuple[str, ...]] = {
    0: (),
    22: ("qwen3",),
    23: ("qwen3", "llama", "mistral"),
    24: ("qwen3", "llama", "mistral", "deepseek_v2", "qwen2_moe", "granitemoe"),
    28: ("deepseek_v2", "deepseek_v4", "qwen2_moe", "granitemoe"),
}


class ReleaseRules:
    """How one release allocates, as read from the last wheel of each since OLDEST_KNOWN."""

    def __init__(self, release: tuple[int, ...]) -> None:
        def since(minor: int) -> bool:
            return release >= (0, minor)

        def by_release(history: dict[int, T]) -> T:
            return history[max(filter(since, history), default=0)]

        # Profiling, and the size of the cache
        self.fraction = 0.92 if since(20) else 0.90
        self.block_size = 64 if since(34) else 16
        self.extensible_cache = since(34)
        """The cache is measured after warm-up and may fill the device."""
        self.graphs_counted = since(20)
        """CUDA graphs count against the fraction."""
        self.graph_layer_kib = 0 if since(19) else 210
        """One layer in one CUDA graph, as old logs show it. 0 leaves it to the card."""
        self.sampler_bytes = 12 if since(17) else 36
        """What the V1 sampler copies, for each sequence and each word of the vocabulary."""
        self.counts_buffers = since(27)
        """What the runner allocates before the profiling run counts against the fraction."""
        self.counts_pinned_blocks = since(27) and not since(31)
        """So does a large block that profiling freed, if a small tensor was then cut from it."""
        self.counts_compile_peak = not since(36)
        """What compiling holds for a moment counts towards the peak that vLLM measures."""
        self.second_communicator = not since(26)
        """Logits are gathered through PyTorch's own NCCL communicator, made on first use."""
        self.hybrid_connectors = since(22)
        """A cache connector that supports the hybrid cache manager leaves it on."""
        self.fp8_window_caches = since(36)
        """A cache type can keep the sliding layers in fp8 and the others in NVFP4."""

        # Batches
        self.overlaps_batches = since(26)
        """A sliding window reserves room for every batch in flight."""
        self.small_batches_on_unified = since(33)
        """GB10 takes the batch of a small card."""
        self.largest_batches = since(28)
        """Cards of 160 GiB take a larger batch, and B200 records larger graphs."""
        self.prefill_graphs = since(35)
        """B200 records graphs of up to 8,192 tokens."""

        # Weights
        self.rounds_large_tensors = since(21)
        """Weights are loaded with the allocator's block splitting turned off."""
        self.refines_fp8_blocks = since(29)
        """An expert's fp8 blocks are cut smaller where the GPUs cannot share them whole."""
        self.has_bitsandbytes = not since(28)
        self.fp8_at_load = by_release({0: "", 17: "fp8", 31: "fp8_per_tensor"})
        """The --quantization that converts each layer as it is read."""
        self.offloads_quantized_at_load = not since(35)

        # Recurrent layers
        self.checks_recurrent_blocks = since(20)
        self.hybrid_prefix_caching = since(28)
        self.mamba_cache_mode = "align" if since(28) else "all"
        """With prefix caching, "all" has Mamba 2 keep a state for every block of a request."""
        self.prefill_checkpoints = since(35)
        """Every recurrent layer keeps one more state, from part-way through a prompt."""
        self.mamba_checkpoints = since(32)
        self.flashinfer_checkpoints = since(33)
        """Gated-delta layers keep that extra state on the cards where FlashInfer runs them."""
        self.reads_state_dtype = since(13)
        """A Mamba 2 state takes the type that the config names."""
        self.scaled_ssm_state = since(36)
        """A Mamba 2 state can be kept in 8 bits."""
        self.aligns_to_draft = since(35)
        """A hybrid's block follows a wider draft, and a draft's windows do not size the groups."""

        # The V2 model runner
        self.v2_families = by_release(V2_FAMILIES)
        """The model families whose default it is, besides what the next two rules add."""
        self.v2_dense = since(25)
        self.v2_always = since(29)
        self.v2_quantized = since(24)
        self.v2_sampler_bytes = by_release({0: 4, 26: 0, 33: 12})
        self.v2_offloads = since(28)
        self.v2_counts_graphs = since(29)

        # Sparse and compressed attention
        self.pads_sparse_queries = since(29)
        self.sparse_prefill_outputs = since(31)
        self.sparse_prefill_heads = 32 if since(35) else 0
        """Sparse MLA reserves prefill buffers for an fp8 cache from this many heads on a GPU."""
        self.sparse_prefill_shrinks = since(32)
        """Past 256K of context, those buffers hold 2 requests instead of 5."""
        self.checks_packed_blocks = since(29)
        """A compressed cache is checked by its real blocks, not by a larger bound."""

        # Images and video
        self.rope_stretch = 1 if since(35) else 4
        """How much longer than the context a rotary table for video is."""
        self.caps_video_pixels = since(32)
        """max_pixels also limits a video that has a budget of its own."""
        self.video_fills_context = since(35)
        """A video that is profiled shrinks its frames to fill the context."""
        self.batches_frames = since(22)
        """Gemma 4 encodes as many frames at once as the card's size allows, and not only one."""
        self.text_only_flag = since(17)
        self.tower_lora_enables_lora = since(36)


rules_of = cache(ReleaseRules)


def is_newer(release: tuple[int, ...]) -> bool:
    """Whether this release may accept what every known one refuses."""
    return release[:2] > NEWEST_RELEASE[:2]


def is_known(release: tuple[int, ...]) -> bool:
    """Whether the rules for this release come from its own source."""
    return OLDEST_KNOWN <= release[:2] <= NEWEST_RELEASE[:2]
