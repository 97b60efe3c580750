"""The flags that save memory, where the card, model and release support them, and their costs."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from modelctl.memory.allocation import Allocation
from modelctl.memory.fraction import free_fraction, system_reserve
from modelctl.memory.gpus import ADA, AMPERE, HOPPER, host
from modelctl.memory.model.attention import Attention, LatentAttention
from modelctl.memory.settings import FRACTION, MemorySettings
from modelctl.memory.settings.features import LIMITS, accepts
from modelctl.memory.units import GIB, MIB, round_up
from modelctl.memory.verdict import fewest_blocks
from modelctl.wording import size

WIDEST_FLASHINFER_HEAD = 256


class FlagChange(NamedTuple):
    """Some flags to add, with what they cost the user."""

    flags: dict[str, Any]
    cost: str


Saving = list[FlagChange]
"""One kind of change, from its mildest form to its strongest. Empty where it does not apply."""


def joined(changes: Iterable[FlagChange]) -> FlagChange:
    changes = list(changes)
    flags = {name: value for change in changes for name, value in change.flags.items()}
    return FlagChange(flags, "; ".join(change.cost for change in changes if change.cost))


def within_free_memory(start: Allocation) -> Iterator[Saving]:
    """Yield what mends a fraction or a fixed cache that the card cannot give."""
    settings = start.settings
    free = free_fraction([worker.gpu for worker in start.workers])
    refused = any(worker.requested > worker.free for worker in start.workers)
    if refused and free < settings.fraction and not (settings.extensible or settings.emulated):
        yield [FlagChange({FRACTION: free}, "only the memory that is free")]
    if settings.pool_bytes:
        yield _resized_pool(start)


def smaller_steps(start: Allocation, *, gently: bool = False) -> Iterator[Saving]:
    """Yield the savings that one user hardly notices, or `gently`, that a team would not."""
    settings = start.settings
    yield [
        FlagChange({"max-num-seqs": count}, f"at most {count} requests run at once")
        for count in (512, 256, 128, 64, 32, 16, 8, 4)
        if (32 if gently else 1) <= count < settings.batch.sequences
    ]
    chunked = settings.flags.switch("enable-chunked-prefill", default=True)
    if chunked and not settings.model.whole_images:
        yield _smaller_batch(start, 2048 if gently else 1)


def trade_offs(start: Allocation) -> Iterator[Saving]:
    """Yield the savings that give something up but leave the weights alone, the cheapest first."""
    settings = start.settings
    yield _fewer_media(settings)
    if settings.cache_format.kv_bytes == 2 and not settings.emulated and _reads_fp8_cache(settings):
        cost = "keys and values in 8 bits, which can lose a little accuracy"
        yield [FlagChange({"kv-cache-dtype": "fp8"}, cost)]
    yield eager(settings)
    if start.layout.recurrent and settings.prefix_caching:  # A hybrid saves states for it.
        cost = "a repeated prompt is read again each time"
        yield [FlagChange({"enable-prefix-caching": False}, cost)]
    if not settings.pool_is_fixed:
        yield _higher_fraction(start)


def eager(settings: MemorySettings) -> Saving:
    cost = "no compilation or CUDA graphs"
    return [FlagChange({"enforce-eager": True}, cost)] if settings.compiles else []


def quantized_at_load(settings: MemorySettings) -> Saving:
    method = settings.rules.fp8_at_load
    supported = method and settings.float_bytes == 2 and settings.gpu.is_at_least(AMPERE)
    if not supported or settings.emulated or settings.quantization.method:
        return []
    cost = "weights in 8 bits, which can lose a little accuracy"
    return [FlagChange({"quantization": method}, cost)]


def _resized_pool(start: Allocation) -> Saving:
    room = min(w.physical_room - w.error.below - system_reserve(w.gpu) for w in start.workers)
    room, least = room // MIB * MIB, fewest_blocks(start) * max(start.layout.block_bytes)
    sizes = {room: "all there is room for"} if room > least else {}
    sizes[round_up(least, MIB)] = "the least that vLLM starts with"
    return [
        FlagChange({"kv-cache-memory-bytes": count}, f"a cache of {size(count)}, {meaning}")
        for count, meaning in sizes.items()
    ]


def _smaller_batch(start: Allocation, fewest: int) -> Saving:
    """Offer batches that still hold a token of each sequence and a hybrid's block."""
    batch, drafted = start.settings.batch, start.settings.speculation.tokens
    least = max(fewest, batch.sequences * (1 + drafted), 2 * start.layout.block_size)
    return [
        FlagChange({"max-num-batched-tokens": count}, "long prompts take longer to read")
        for count in (4096, 2048, 1024, 512)
        if least <= count < batch.tokens
    ]


def _fewer_media(settings: MemorySettings) -> Saving:
    saving = []
    if settings.vision and settings.vision.video_steps and accepts(settings.flags, "video"):
        limits = {**settings.flags.section(LIMITS).values, "video": 0}
        saving.append(FlagChange({LIMITS: limits}, "no video"))
    if (settings.vision or settings.audio) and settings.rules.text_only_flag:
        saving.append(FlagChange({"language-model-only": True}, "no images, video or audio"))
    return saving


def _reads_fp8_cache(settings: MemorySettings) -> bool:
    """Whether a kernel can read an fp8 cache.

    Before Ada only FlashInfer can, and it takes no sinks, wide heads or image masks.
    """
    model, backend = settings.model, settings.attention_backend
    if backend.startswith("FLASH_ATTN"):
        return settings.gpu.capability == HOPPER
    parts = model.distinct_parts()
    wide = any(isinstance(p, Attention) and p.head_size > WIDEST_FLASHINFER_HEAD for p in parts)
    unusual = wide or model.attention_sinks or model.image_masks or model.has(LatentAttention)
    on_flashinfer = not unusual and backend in ("", "FLASHINFER")
    return settings.gpu.is_at_least(AMPERE if on_flashinfer else ADA)


def _higher_fraction(start: Allocation) -> Saving:
    settings = start.settings
    uncounted = [0 if settings.counts_graphs else w.overhead.graphs for w in start.workers]
    gpus = [w.gpu._replace(free_bytes=w.gpu.free_bytes - max(uncounted)) for w in start.workers]
    cost = "less headroom for warm-up peaks and other programs"
    return [
        FlagChange({FRACTION: (percent + 1) / 100}, cost)
        for percent in range(round(100 * settings.fraction), round(100 * free_fraction(gpus)))
    ]


def offloaded(start: Allocation) -> Saving:
    settings = start.settings
    if settings.emulated or settings.gpu.unified or not settings.can_offload:
        return []
    already, workers = settings.offloaded_bytes // GIB, settings.parallel.local_workers
    most = already + min(worker.weights for worker in start.workers) // GIB
    if settings.gpu.uuid:  # The card is this machine's, and so is the RAM.
        most = min(most, host().free_bytes // max(1, workers) // GIB)
    return [
        FlagChange(
            {"cpu-offload-gb": gib},
            f"{gib * workers} GiB of weights in host RAM, read over PCIe at every step",
        )
        for gib in range(already + 1, most + 1)
    ]
