"""How vLLM cuts the KV cache into blocks, and how many of them a request takes.

Layers that cache alike form groups of one size. Every group draws on one pool of blocks, and a
block is as large as the widest group needs.
"""

from bisect import bisect_right
from math import lcm
from typing import NamedTuple

from modelctl.memory.fields import Unsizable
from modelctl.memory.model import Model
from modelctl.memory.model.attention import LatentAttention
from modelctl.memory.model.parts import Cache
from modelctl.memory.model.recurrent import Mamba2
from modelctl.memory.settings import Settings
from modelctl.memory.units import ceil_div, round_up

DELTA_CHUNK = 64  # Gated-delta kernels can save their state only this often.
MAMBA_CHUNK = 128


class Page(NamedTuple):
    """One layer's part of a block."""

    kind: str
    window: int
    tokens: int
    size: int
    stage: int


class Layout:
    def __init__(self, model: Model, settings: Settings, stages: list[range]) -> None:
        self.settings = settings
        caches = _caches(model, settings, stages)
        self.recurrent = any(cache.kind == "state" for _, cache in caches)
        # On a CPU only Mamba 2 can save a state part-way through a prompt.
        self.checkpoints = (
            settings.prefix_caching
            and settings.rules.prefill_checkpoints
            and (model.has(Mamba2) or not settings.emulated)
        )
        self.block_size = self._aligned_block_size(model, [cache for _, cache in caches])
        groups = _grouped(_pages(caches, self.block_size))
        self.groups = [group[0] for group in groups]
        self.block_bytes = [
            max(sum(page.size for page in group if page.stage == stage) for group in groups)
            for stage in range(len(stages))
        ]
        """For each pipeline stage."""

    def request_blocks(self, context: int) -> int:
        return sum(self._group_blocks(group, context) for group in self.groups)

    def state_blocks(self, context: int) -> int:
        states = (group for group in self.groups if group.kind == "state")
        return sum(self._group_blocks(group, context) for group in states)

    def longest_context(self, blocks: int, limit: int) -> int:
        """vLLM holds one block back."""
        return bisect_right(range(1, limit + 1), blocks - 1, key=self.request_blocks)

    def _group_blocks(self, group: Page, context: int) -> int:
        settings = self.settings
        reach = group.window + settings.tokens_in_flight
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

    def _aligned_block_size(self, model: Model, caches: list[Cache]) -> int:
        """In a hybrid, a block grows until an attention page can hold a recurrent state."""
        step = self.settings.block_size
        if not self.recurrent:
            return step
        if model.has(LatentAttention):
            step = max(step, 128)
        if self.settings.state_per_block:
            step = lcm(step, MAMBA_CHUNK)
        elif self.checkpoints and not model.has(Mamba2):
            step = lcm(step, DELTA_CHUNK)
        state = max(cache.size for cache in caches if cache.kind == "state")
        return round_up(ceil_div(state, _widest_token(caches)), step)


def _caches(model: Model, settings: Settings, stages: list[range]) -> list[tuple[int, Cache]]:
    placed = [(stage, model.layers[index]) for stage, held in enumerate(stages) for index in held]
    placed += [(len(stages) - 1, layer) for layer in settings.speculation.layers]
    caches = [
        (stage, cache)
        for stage, layer in placed
        for part in layer
        for cache in part.caches(settings.split, settings.cache_format)
    ]
    kinds = {cache.kind for _, cache in caches}
    if kinds <= {"state"}:
        raise Unsizable("It has no attention layers, and modelctl sizes a cache by them.")
    if settings.one_kind_of_block and "full" in kinds:
        return [(stage, _without_window(cache)) for stage, cache in caches]
    return caches


def _without_window(cache: Cache) -> Cache:
    return cache._replace(kind="full", window=0) if cache.window else cache


def _widest_token(caches: list[Cache]) -> int:
    return max(cache.size for cache in caches if cache.kind != "state")


def _pages(caches: list[tuple[int, Cache]], block_size: int) -> list[Page]:
    """Layers of different kinds need equal pages: narrow ones take more tokens, or padding."""
    alike = len({(cache.kind, cache.window) for _, cache in caches}) == 1
    widest = _widest_token([cache for _, cache in caches])
    pages = []
    for stage, (kind, size, window, index_size) in caches:
        width = size if alike else widest
        stretches = kind not in ("state", "ring") and width % size == 0
        tokens = block_size * (width // size if stretches else 1)
        pages.append(Page(kind, window, tokens, block_size * width + tokens * index_size, stage))
    return pages


def _grouped(pages: list[Page]) -> list[list[Page]]:
    buckets: dict[tuple[str, int, int], list[Page]] = {}
    for page in pages:
        buckets.setdefault((page.kind, page.window, page.tokens), []).append(page)
    fewest, most = min(map(len, buckets.values())), max(map(len, buckets.values()))
    group_size = most if most < 1.5 * fewest else fewest
    groups = []
    for bucket in buckets.values():
        count = ceil_div(len(bucket), group_size)
        groups += [bucket[start::count] for start in range(count)]
    return groups
