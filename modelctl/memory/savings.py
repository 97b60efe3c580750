"""The ways to save memory that keep a launch's GPUs and its context, where they are supported."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from modelctl.memory.allocation import Allocation
from modelctl.memory.fields import FlagFields
from modelctl.memory.gpus import ADA, AMPERE, HOPPER, host
from modelctl.memory.limits import free_fraction, system_reserve
from modelctl.memory.model.attention import Attention, LatentAttention
from modelctl.memory.settings.media import LIMITS, accepts
from modelctl.memory.units import GIB, MIB, round_up
from modelctl.memory.verdict import fewest_blocks
from modelctl.wording import size

Flags = dict[str, Any]

WIDEST_FLASHINFER_HEAD = 256


class Option(NamedTuple):
    flags: Flags
    cost: str


Saving = list[Option]
"""One kind of change, from its mildest form to its strongest. Empty where it does not apply."""


def settings_savings(start: Allocation, flags: Mapping[str, Any]) -> list[Saving]:
    """Those that leave the weights as they are, the cheapest first."""
    savings = (
        _lower_fraction(start),
        _resized_pool(start),
        _fewer_sequences(start),
        _smaller_batch(start, flags),
        _fewer_media(start, flags),
        _fp8_cache(start),
        _eager(start),
        _no_prefix_cache(start),
        _higher_fraction(start),
    )
    return [saving for saving in savings if saving]


def weight_savings(start: Allocation) -> list[Saving]:
    """Dearer than all of those, and not to be combined with each other."""
    if start.settings.emulated:
        return []
    return [saving for saving in (_quantized(start), _offloaded(start)) if saving]


def _lower_fraction(start: Allocation) -> Saving:
    fraction = free_fraction([worker.gpu for worker in start.workers])
    settings = start.settings
    if fraction >= settings.fraction or settings.extensible or settings.emulated:
        return []
    if all(worker.requested <= worker.free for worker in start.workers):
        return []
    return [Option({"gpu-memory-utilization": fraction}, "only the memory that is free")]


def _resized_pool(start: Allocation) -> Saving:
    if not start.settings.pool_bytes:
        return []
    room = min(w.physical_room - start.error(w) - system_reserve(w.gpu) for w in start.workers)
    room, least = room // MIB * MIB, fewest_blocks(start) * max(start.layout.block_bytes)
    sizes = {room: "all there is room for"} if room > least else {}
    sizes[round_up(least, MIB)] = "the least that vLLM starts with"
    return [
        Option({"kv-cache-memory-bytes": count}, f"a cache of {size(count)}, {meaning}")
        for count, meaning in sizes.items()
    ]


def _fewer_sequences(start: Allocation) -> Saving:
    return [
        Option({"max-num-seqs": count}, f"at most {count} requests run at once")
        for count in (512, 256, 128, 64, 32, 16, 8)
        if count < start.settings.batch.sequences
    ]


def _smaller_batch(start: Allocation, flags: Mapping[str, Any]) -> Saving:
    """A batch must hold a token of each sequence, a hybrid's block, and a prompt left whole."""
    if start.subject.model.whole_images or flags.get("enable-chunked-prefill") is False:
        return []
    batch, drafted = start.settings.batch, start.settings.speculation.tokens
    least = max(batch.sequences * (1 + drafted), 2 * start.layout.block_size)
    return [
        Option({"max-num-batched-tokens": count}, "long prompts take longer to read")
        for count in (4096, 2048, 1024)
        if least <= count < batch.tokens
    ]


def _fewer_media(start: Allocation, flags: Mapping[str, Any]) -> Saving:
    settings, given, saving = start.settings, FlagFields(flags), []
    if settings.vision and settings.vision.video_steps and accepts(given, "video"):
        saving.append(Option({LIMITS: {**given.section(LIMITS).values, "video": 0}}, "no video"))
    if (settings.vision or settings.audio) and settings.rules.text_only_flag:
        saving.append(Option({"language-model-only": True}, "no images, video or audio"))
    return saving


def _fp8_cache(start: Allocation) -> Saving:
    settings = start.settings
    if settings.cache_format.kv_bytes != 2 or settings.emulated or not _reads_fp8_cache(start):
        return []
    cost = "keys and values in 8 bits, which can lose a little accuracy"
    return [Option({"kv-cache-dtype": "fp8"}, cost)]


def _reads_fp8_cache(start: Allocation) -> bool:
    """Before Ada only FlashInfer does, and it takes neither sinks, wide heads nor image masks."""
    model, backend = start.subject.model, start.settings.attention_backend
    if backend.startswith("FLASH_ATTN"):
        return start.settings.gpu.capability == HOPPER
    parts = model.distinct_parts(range(len(model.layers)))
    wide = any(isinstance(p, Attention) and p.head_size > WIDEST_FLASHINFER_HEAD for p in parts)
    unusual = wide or model.attention_sinks or model.image_masks or model.has(LatentAttention)
    on_flashinfer = not unusual and backend in ("", "FLASHINFER")
    return start.settings.gpu.is_at_least(AMPERE if on_flashinfer else ADA)


def _eager(start: Allocation) -> Saving:
    cost = "no compilation or CUDA graphs, so slower decoding"
    return [Option({"enforce-eager": True}, cost)] if start.settings.compiles else []


def _no_prefix_cache(start: Allocation) -> Saving:
    """Only a hybrid pays for it, with the states that each request saves."""
    if not (start.layout.recurrent and start.settings.prefix_caching):
        return []
    return [Option({"enable-prefix-caching": False}, "a repeated prompt is read again each time")]


def _higher_fraction(start: Allocation) -> Saving:
    settings = start.settings
    if settings.pool_is_fixed:
        return []
    uncounted = [0 if settings.counts_graphs else w.overhead.graphs for w in start.workers]
    gpus = [w.gpu._replace(free_bytes=w.gpu.free_bytes - max(uncounted)) for w in start.workers]
    cost = "less headroom for warm-up peaks and other programs"
    return [
        Option({"gpu-memory-utilization": (percent + 1) / 100}, cost)
        for percent in range(round(100 * settings.fraction), round(100 * free_fraction(gpus)))
    ]


def _quantized(start: Allocation) -> Saving:
    method = start.settings.rules.fp8_at_load
    supported = (
        method and start.settings.float_bytes == 2 and start.settings.gpu.is_at_least(AMPERE)
    )
    if start.settings.quantization.method or not supported:
        return []
    return [Option({"quantization": method}, "weights in 8 bits, which can lose a little accuracy")]


def _offloaded(start: Allocation) -> Saving:
    settings, gpu = start.settings, start.settings.gpu
    if not settings.can_offload or gpu.unified:
        return []
    already, workers = settings.offloaded_bytes // GIB, settings.parallel.local_workers
    most = already + min(worker.weights for worker in start.workers) // GIB
    if gpu.uuid:  # The card is this machine's, and so is the RAM.
        most = min(most, host().free_bytes // max(1, workers) // GIB)
    return [
        Option(
            {"cpu-offload-gb": gib},
            f"{gib * workers} GiB of weights in host RAM, read at every step, so far slower",
        )
        for gib in range(already + 1, most + 1)
    ]
