"""Work out how vLLM cuts the KV cache into blocks, and how many of them a request takes.

Layers that cache alike form groups, each with a block table of its own. Every group draws on one
pool of blocks, and a block is as large as the widest group needs.
"""

from bisect import bisect_right
from collections import Counter
from math import lcm

from modelctl.memory.fields import Unsizable
from modelctl.memory.model import ModelShape
from modelctl.memory.model.attention import Attention, CompressedAttention, LatentAttention
from modelctl.memory.model.parts import LayerCache
from modelctl.memory.model.recurrent import GatedDelta, Mamba2
from modelctl.memory.releases import ReleaseRules
from modelctl.memory.settings import MemorySettings
from modelctl.memory.units import ceil_div, round_up

DELTA_CHUNK = 64  # Gated-delta kernels can save their state only this often.
MAMBA_CHUNK = 128
FP8_WINDOW_BLOCK = 32  # An NVFP4 page must hold the kernel's smallest block, 16 tokens, in fp8.


Group = list[LayerCache]
"""Layers that share a block table, each with its page: its part of a block."""


class CacheLayout:
    """The groups and the block size of one launch's cache."""

    def __init__(self, settings: MemorySettings, stages: list[range]) -> None:
        self.settings = settings
        model, caches = settings.model, _caches(settings, stages)
        self.recurrent = any(cache.kind == "state" for cache in caches)
        self.checkpoints = settings.prefix_caching and _saves_mid_prompt(settings)
        own = [cache for cache in caches if settings.rules.aligns_to_draft or not cache.drafts]
        self.block_size = self._aligned_block_size(model, own)
        pages = _pages(caches, self.block_size)
        if settings.cache_format.fp8_windows:
            pages = _with_fp8_windows(pages, settings, self.block_size)
        packed = model.has(CompressedAttention)
        groups = _packed_groups(pages) if packed else _even_groups(pages, settings.rules)
        self.groups = [group[0] for group in groups]
        self.block_bytes = [
            max(sum(page.size for page in group if page.stage == stage) for group in groups)
            for stage in range(len(stages))
        ]
        """For each pipeline stage."""
        self._bound = max(self.block_bytes)
        if packed and not settings.rules.checks_packed_blocks:
            self._bound = max(self._bound, _packed_bound(groups) // len(stages))

    def checked_blocks(self, context: int) -> int:
        """Count the blocks that vLLM demands for one request, which can be more than it uses."""
        return ceil_div(self.request_blocks(context) * self._bound, max(self.block_bytes))

    def request_blocks(self, context: int, *, decoding: bool = False) -> int:
        """Count a request's blocks. Once it is `decoding`, a window holds no prompt in flight."""
        return sum(self._group_blocks(group, context, decoding) for group in self.groups)

    def state_blocks(self, context: int) -> int:
        states = (group for group in self.groups if group.kind == "state")
        return sum(self._group_blocks(group, context) for group in states)

    def longest_context(self, blocks: int, limit: int) -> int:
        """Find the longest request that these blocks hold, given that vLLM keeps one back."""
        return bisect_right(range(1, limit + 1), blocks - 1, key=self.checked_blocks)

    def _group_blocks(self, group: LayerCache, context: int, decoding: bool = False) -> int:
        settings = self.settings
        reach = group.window + (1 if decoding else settings.tokens_in_flight)
        match group.kind:
            case "sliding":  # One more, as a window can start part-way through a block.
                return ceil_div(min(reach - 1, context), group.tokens) + 1
            case "chunked":
                return ceil_div(min(reach, context), group.tokens)
            case "state" if settings.state_per_block:
                return ceil_div(context, group.tokens) + settings.speculation.tokens
            case "state":
                saved = settings.prefix_caching + self.checkpoints
                return 1 + saved + settings.speculation.tokens
            case "ring":
                return 1
        return ceil_div(ceil_div(context, settings.parallel.context), group.tokens)

    def _aligned_block_size(self, model: ModelShape, caches: list[LayerCache]) -> int:
        """Grow a hybrid's block until an attention page can hold a recurrent state."""
        step = self.settings.block_size
        if not self.recurrent:
            return max(step, FP8_WINDOW_BLOCK) if self.settings.cache_format.fp8_windows else step
        if model.has(LatentAttention):
            step = max(step, 128)
        if self.settings.state_per_block:
            step = lcm(step, MAMBA_CHUNK)
        elif self.checkpoints and not model.has(Mamba2):
            step = lcm(step, DELTA_CHUNK)
        state = max(cache.size for cache in caches if cache.kind == "state")
        return round_up(ceil_div(state, _widest_token(caches)), step)


def _saves_mid_prompt(settings: MemorySettings) -> bool:
    """Whether the recurrent layers' kernels can save a state part-way through a prompt."""
    model, rules = settings.model, settings.rules
    if model.has(Mamba2):
        return rules.mamba_checkpoints
    on_flashinfer = model.has(GatedDelta) and settings.gpu.is_large
    saves = rules.prefill_checkpoints or (rules.flashinfer_checkpoints and on_flashinfer)
    return saves and not settings.emulated


def _caches(settings: MemorySettings, stages: list[range]) -> list[LayerCache]:
    sharding, form = settings.sharding, settings.cache_format
    plain = form._replace(kv_bytes=settings.float_bytes, packing=None)
    caches = [
        cache._replace(stage=stage)
        for stage, held in enumerate(stages)
        for index in held
        for part in settings.model.layers[index]
        for cache in part.caches(sharding, plain if index in settings.unquantized_layers else form)
    ]
    caches += [
        cache._replace(stage=len(stages) - 1, drafts=True)
        for layer in settings.speculation.layers
        for part in layer
        for cache in part.caches(sharding, form)
    ]
    kinds = {cache.kind for cache in caches}
    if kinds <= {"state"}:
        raise Unsizable("It has no attention layers, and modelctl sizes a cache by them.")
    if settings.hybrid_manager_off and "full" in kinds:
        return [
            cache._replace(kind="full", window=0) if cache.window and not cache.tokens else cache
            for cache in caches
        ]
    return caches


def _with_fp8_windows(pages: Group, settings: MemorySettings, block_size: int) -> Group:
    """Refill the sliding layers' pages in fp8, with the largest FlashInfer block that fits in one.

    vLLM sizes those pages as if the layers were packed like the rest, at the widest head size.
    """
    parts = [p for p in settings.model.distinct_parts() if isinstance(p, Attention)]
    sliding = next((part for part in parts if part.slides), None)
    drafted = any(page.drafts and page.kind == "sliding" for page in pages)
    if sliding is None and not drafted:
        return pages
    if sliding is None or drafted or settings.hybrid_manager_off:
        raise Unsizable(
            f"modelctl cannot size a {settings.cache_dtype} cache with a draft's sliding layers, "
            "or without the hybrid cache manager."
        )
    packed = settings.cache_format.head_bytes(max(part.head_size for part in parts))
    room = block_size * packed // (2 * sliding.head_size)
    large_pages = settings.gpu.capability[0] == 10 and sliding.heads > sliding.kv_heads
    tokens = min(1 << room.bit_length() - 1, 1024 if large_pages else 64)
    size = block_size * packed * settings.sharding.share_or_copy(sliding.kv_heads, "KV heads")
    return [
        page._replace(tokens=tokens, size=size)
        if page.kind == "sliding"
        else page._replace(
            tokens=page.tokens * max(1, size // page.size), size=max(size, page.size)
        )
        for page in pages
    ]


def _widest_token(caches: list[LayerCache]) -> int:
    return max(cache.size for cache in caches if cache.kind != "state")


def _pages(caches: list[LayerCache], block_size: int) -> list[LayerCache]:
    """Give every layer a page of one size: narrow layers take more tokens, or are padded."""
    alike = len({(cache.kind, cache.window) for cache in caches}) == 1
    widest = _widest_token(caches)

    def page(cache: LayerCache) -> LayerCache:
        width = cache.size if alike else widest
        stretches = cache.kind not in ("state", "ring") and width % cache.size == 0
        tokens = block_size * (width // cache.size if stretches else 1)
        return cache._replace(tokens=tokens, size=block_size * width + tokens * cache.index_size)

    return [cache if cache.tokens else page(cache) for cache in caches]


def _even_groups(pages: list[LayerCache], rules: ReleaseRules) -> list[Group]:
    """Group equal pages by the count of the rarest kind, or the commonest if all are close."""
    buckets = _buckets(pages)
    sizing = [b for b in buckets if not all(p.drafts and p.kind == "sliding" for p in b)]
    counts = list(map(len, sizing if rules.aligns_to_draft else buckets))
    group_size = max(counts) if max(counts) < 1.5 * min(counts) else min(counts)
    return [group for bucket in buckets for group in _dealt(bucket, len(bucket), group_size)]


def _packed_groups(pages: list[LayerCache]) -> list[Group]:
    """Group pages of many sizes. The full-length ones stay together and size the rest."""
    buckets = _buckets(pages)
    counts = [_repeats(bucket) for bucket in buckets]
    least = max((_repeats(bucket) for bucket in buckets if bucket[0].kind == "full"), default=1)
    larger_first = range(max(counts), least - 1, -1)
    repeats = min(larger_first, key=lambda size: sum(-count % size for count in counts))
    return [
        group
        for bucket, count in zip(buckets, counts, strict=True)
        for group in _dealt(sorted(bucket, key=lambda page: page.size), count, repeats)
    ]


def _packed_bound(groups: list[Group]) -> int:
    """Bound a block's bytes, as if each size of full page repeated as often as any page."""
    sizes = {page.size for group in groups for page in group if page.kind == "full"}
    return sum(sizes) * max(map(_repeats, groups))


def _buckets(pages: list[LayerCache]) -> list[Group]:
    alike: dict[tuple[str, int, int], Group] = {}
    for page in pages:
        alike.setdefault((page.kind, page.window, page.tokens), []).append(page)
    return list(alike.values())


def _repeats(group: Group) -> int:
    return max(Counter(page.size for page in group).values())


def _dealt(bucket: Group, count: int, group_size: int) -> list[Group]:
    groups = ceil_div(count, group_size)
    return [bucket[start::groups] for start in range(groups)]
