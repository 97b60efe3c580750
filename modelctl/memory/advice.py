"""Find the flags that would make a launch fit. Each is planned again before it is offered."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from modelctl.memory.allocation import Allocation
from modelctl.memory.fraction import allocate, free_fraction, system_reserve
from modelctl.memory.gpus import ADA, AMPERE, HOPPER, Gpu, host
from modelctl.memory.model.attention import Attention, LatentAttention
from modelctl.memory.parallel import Indivisible, read_parallel
from modelctl.memory.plan import FitVerdict, Suggestion
from modelctl.memory.settings import FRACTION, MemorySettings
from modelctl.memory.settings.features import LIMITS, accepts
from modelctl.memory.units import GIB, MIB, round_up
from modelctl.memory.verdict import fewest_blocks, judge, likely_fits
from modelctl.wording import size

REASONING_CONTEXT = 32768
SHORTEST_USEFUL_CONTEXT = 1024
RANK: dict[FitVerdict, int] = {"unknown": 0, "does-not-fit": 0, "tight": 1, "fits": 2}
WIDEST_FLASHINFER_HEAD = 256


class FlagChange(NamedTuple):
    """Some flags to add, with what they cost the user."""

    flags: dict[str, Any]
    cost: str


Saving = list[FlagChange]
"""One kind of change, from its mildest form to its strongest. Empty where it does not apply."""


UNCHANGED = FlagChange({}, "")


class AdviceSearch:
    """Searches for flags that make `start` fit on `gpus`, or on any number of a named card."""

    def __init__(
        self,
        start: Allocation,
        flags: Mapping[str, Any],
        gpus: list[Gpu],
        is_reasoning: Callable[[], bool],
    ) -> None:
        self.start = start
        self.flags = flags
        self.gpus = gpus
        self.is_reasoning = is_reasoning
        self._tried = {"{}": start}

    def suggestions(self) -> tuple[Suggestion, ...]:
        """List the cheapest way that keeps the GPUs and the context, and then other ways."""
        savings = list(filter(None, _settings_savings(self.start)))
        if cheapest := self._cheapest(savings):
            keeping = [cheapest, *(self._cheapest([saving]) for saving in savings)]
        else:
            on_weights = filter(None, _weight_savings(self.start))
            keeping = [self._cheapest([*savings, last]) for last in on_weights]
            keeping.append(self._likely(_joined([saving[-1] for saving in savings])))
        shorter = self._shorter_context([]) or (
            None if cheapest else self._shorter_context(savings)
        )
        more = next(filter(self._fits, self._more_gpus()), None)
        offers = {str(option.flags): option for option in (*keeping, more, shorter) if option}
        return tuple(map(self._suggestion, offers.values()))

    def _cheapest(self, savings: list[Saving]) -> FlagChange | None:
        """Apply every saving in full, then ease each as far as still fits, the dearest first."""
        chosen = [saving[-1] for saving in savings]
        if not self._fits(_joined(chosen)):
            return None
        for index in reversed(range(len(savings))):

            def fits(option: FlagChange, index: int = index) -> bool:
                return self._fits(_joined([*chosen[:index], option, *chosen[index + 1 :]]))

            if fits(UNCHANGED):
                chosen[index] = UNCHANGED
            else:
                chosen[index] = savings[index][bisect_left(savings[index][:-1], True, key=fits)]
        return _joined(chosen)

    def _likely(self, option: FlagChange) -> FlagChange | None:
        """Accept a change that is only tight, since that beats a launch that does not fit."""
        allocation = self._with(option.flags)
        better = RANK[judge(allocation)[0]] > RANK[judge(self.start)[0]]
        return option if better and likely_fits(allocation) else None

    def _fits(self, option: FlagChange) -> bool:
        with suppress(Indivisible):
            return judge(self._with(option.flags))[0] == "fits"
        return False

    def _suggestion(self, option: FlagChange) -> Suggestion:
        allocation = self._with(option.flags)
        return Suggestion(*option, judge(allocation)[0], allocation.tokens_in(allocation.blocks))

    def _with(self, flags: dict[str, Any]) -> Allocation:
        if (key := str(flags)) not in self._tried:
            settings, changed = self.start.settings, {**self.flags, **flags}
            gpus = self.gpus[: max(1, read_parallel(changed).local_workers)]
            self._tried[key], _ = allocate(settings.facts, changed, gpus, settings.conditions)
        return self._tried[key]

    def _more_gpus(self) -> Iterator[FlagChange]:
        settings, parallel = self.start.settings, self.start.settings.parallel
        if settings.emulated:
            return
        full = min(worker.weights / worker.gpu.total_bytes for worker in self.start.workers)
        for times in (n for n in (2, 4, 8, 16, 32) if n > full):
            if self.gpus[0].uuid and parallel.local_workers * times > len(self.gpus):
                return
            # Tensor parallelism stays within a node of 8, and needs the heads to divide.
            for wider in (8, 4, 2, 1):
                if wider > times or (wider > 1 and parallel.tensor * wider > 8):
                    continue
                flags = {"tensor-parallel-size": parallel.tensor * wider}
                if wider < times:
                    flags["pipeline-parallel-size"] = parallel.pipeline * times // wider
                yield FlagChange(flags, f"{parallel.workers * times} GPUs")

    def _shorter_context(self, savings: list[Saving]) -> FlagChange | None:
        """Find the longest context that fits, with only the savings that it needs."""
        base = self._with(_joined([saving[-1] for saving in savings]).flags)
        limit = min(base.context, base.settings.model.context_limits.limit)
        longest = base.layout.longest_context(base.blocks_with(-1), limit)
        context = longest if longest == limit else longest // 1024 * 1024
        if not min(SHORTEST_USEFUL_CONTEXT, limit) <= context < base.context:
            return None
        cost = f"prompt and output end at {context:,} tokens"
        if context < REASONING_CONTEXT and self.is_reasoning():
            cost += ", which cuts long reasoning"
        return self._cheapest([*savings, [FlagChange({"max-model-len": context}, cost)]])


def _joined(options: list[FlagChange]) -> FlagChange:
    flags = {name: value for option in options for name, value in option.flags.items()}
    return FlagChange(flags, "; ".join(option.cost for option in options if option.cost))


def _settings_savings(start: Allocation) -> Iterator[Saving]:
    """Yield the savings that leave the weights as they are, the cheapest first."""
    settings = start.settings
    free = free_fraction([worker.gpu for worker in start.workers])
    refused = any(worker.requested > worker.free for worker in start.workers)
    if refused and free < settings.fraction and not (settings.extensible or settings.emulated):
        yield [FlagChange({FRACTION: free}, "only the memory that is free")]
    if settings.pool_bytes:
        yield _resized_pool(start)
    yield [
        FlagChange({"max-num-seqs": count}, f"at most {count} requests run at once")
        for count in (512, 256, 128, 64, 32, 16, 8)
        if count < settings.batch.sequences
    ]
    chunked = settings.flags.switch("enable-chunked-prefill", default=True)
    if chunked and not settings.model.whole_images:
        yield _smaller_batch(start)
    yield _fewer_media(settings)
    if settings.cache_format.kv_bytes == 2 and not settings.emulated and _reads_fp8_cache(settings):
        cost = "keys and values in 8 bits, which can lose a little accuracy"
        yield [FlagChange({"kv-cache-dtype": "fp8"}, cost)]
    if settings.compiles:
        cost = "no compilation or CUDA graphs, so slower decoding"
        yield [FlagChange({"enforce-eager": True}, cost)]
    if start.layout.recurrent and settings.prefix_caching:  # A hybrid saves states for it.
        cost = "a repeated prompt is read again each time"
        yield [FlagChange({"enable-prefix-caching": False}, cost)]
    if not settings.pool_is_fixed:
        yield _higher_fraction(start)


def _weight_savings(start: Allocation) -> Iterator[Saving]:
    """Yield the savings on weights, which cost the most and cannot be combined."""
    settings, method = start.settings, start.settings.rules.fp8_at_load
    if settings.emulated:
        return
    supported = method and settings.float_bytes == 2 and settings.gpu.is_at_least(AMPERE)
    if supported and not settings.quantization.method:
        cost = "weights in 8 bits, which can lose a little accuracy"
        yield [FlagChange({"quantization": method}, cost)]
    if settings.can_offload and not settings.gpu.unified:
        yield _offloaded(start)


def _resized_pool(start: Allocation) -> Saving:
    room = min(w.physical_room - w.error.below - system_reserve(w.gpu) for w in start.workers)
    room, least = room // MIB * MIB, fewest_blocks(start) * max(start.layout.block_bytes)
    sizes = {room: "all there is room for"} if room > least else {}
    sizes[round_up(least, MIB)] = "the least that vLLM starts with"
    return [
        FlagChange({"kv-cache-memory-bytes": count}, f"a cache of {size(count)}, {meaning}")
        for count, meaning in sizes.items()
    ]


def _smaller_batch(start: Allocation) -> Saving:
    """Offer batches that still hold a token of each sequence and a hybrid's block."""
    batch, drafted = start.settings.batch, start.settings.speculation.tokens
    least = max(batch.sequences * (1 + drafted), 2 * start.layout.block_size)
    return [
        FlagChange({"max-num-batched-tokens": count}, "long prompts take longer to read")
        for count in (4096, 2048, 1024)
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


def _offloaded(start: Allocation) -> Saving:
    settings = start.settings
    already, workers = settings.offloaded_bytes // GIB, settings.parallel.local_workers
    most = already + min(worker.weights for worker in start.workers) // GIB
    if settings.gpu.uuid:  # The card is this machine's, and so is the RAM.
        most = min(most, host().free_bytes // max(1, workers) // GIB)
    return [
        FlagChange(
            {"cpu-offload-gb": gib},
            f"{gib * workers} GiB of weights in host RAM, read at every step, so far slower",
        )
        for gib in range(already + 1, most + 1)
    ]
