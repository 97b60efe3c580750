"""DeepSeek V4's attention: a short window of every token, and a compressed record of the rest."""

from collections.abc import Iterator

from modelctl.memory.fields import Fields, Unsizable
from modelctl.memory.model.parts import Cache, CacheFormat, Part, Rope, Split, Tensor
from modelctl.memory.model.positions import LONGEST_CONTEXT
from modelctl.memory.units import ceil_div, round_up

PAGE_ALIGNMENT = 576
WINDOW_PAGE_TOKENS = 64
INDEXED_RATIO = 4  # These layers choose what to attend to, and their stretches overlap.
STATE_PAGE_TOKENS = {4: 4, 128: 8}


class CompressedAttention(Part):
    """`ratio` tokens become one entry. With a ratio of 0 or 1 there is only the window."""

    def __init__(self, config: Fields, ratio: int) -> None:
        if ratio > 1 and ratio not in STATE_PAGE_TOKENS:
            raise Unsizable(f"It compresses its cache by {ratio}, which modelctl cannot size.")
        self.ratio = ratio if ratio > 1 else 0
        self.hidden = config.count("hidden_size")
        self.heads = config.count("num_attention_heads", most=self.hidden)
        self.head_size = config.count("head_dim")
        self.rope_size = config.count("qk_rope_head_dim")
        self.query_rank = config.count("q_lora_rank")
        self.output_groups = config.count("o_groups")
        self.output_rank = config.count("o_lora_rank")
        self.window = config.count("sliding_window")
        self.streams = config.count("hc_mult", default=1)
        self.index_size = config.count("index_head_dim") if ratio == INDEXED_RATIO else 0
        self.index_heads = config.count("index_n_heads") if self.index_size else 0
        positions = config.count("max_position_embeddings", most=LONGEST_CONTEXT)
        self.rope = Rope(positions, 2 * self.rope_size, base=bool(self.ratio))  # In 32 bits.

    def tensors(self, split: Split) -> Iterator[Tensor]:
        queries = split.share(self.heads, "attention heads") * self.head_size
        outputs = split.share(self.output_groups, "output groups") * self.output_rank
        grouped = self.heads * self.head_size // self.output_groups
        yield Tensor("attn.wq_a", self.query_rank + self.head_size, self.hidden, fused=2)
        yield Tensor("attn.wq_b", queries, self.query_rank)
        yield Tensor("attn.wo_a", outputs, grouped)
        yield Tensor("attn.wo_b", self.hidden, outputs)
        mixes = (2 + self.streams) * self.streams  # One 32-bit set for each half of the layer.
        yield Tensor("hc_fn", 4 * mixes, self.streams * self.hidden, "plain")
        for width in self._compressed_widths():
            yield Tensor("attn.compressor.wkv", self._state_values(width), self.hidden, "plain")
        if self.index_size:
            yield Tensor("attn.indexer.wq_b", self.index_heads * self.index_size, self.query_rank)
            yield Tensor("attn.indexer.weights_proj", self.index_heads, self.hidden, "plain")

    def caches(self, split: Split, form: CacheFormat) -> list[Cache]:
        if form.kv_bytes != 1 or form.packing:
            raise Unsizable("modelctl sizes a compressed cache only in fp8.")
        entry = self.head_size + self.rope_size + 8  # The rotary part in 16 bits, and scales.
        caches = [_paged(WINDOW_PAGE_TOKENS, WINDOW_PAGE_TOKENS * entry, self.window)]
        if not self.ratio:
            return caches
        entries = ceil_div(form.block_size, self.ratio)
        caches.append(_paged(form.block_size, entries * entry))
        if self.index_size:
            index = self.index_size + self.index_size // 128 * 4
            page = _paged(form.block_size, entries * index)
            caches.append(page._replace(index_size=index // self.ratio))
        tokens = STATE_PAGE_TOKENS[self.ratio]
        for width in self._compressed_widths():  # The tokens that are not yet compressed.
            size = tokens * self._state_values(width) * 4
            caches.append(_paged(tokens, size, self._overlap() * self.ratio))
        return caches

    def activations(self, split: Split) -> int:
        return 2 * self.heads * self.head_size // split.tensor + 2 * self.streams * self.hidden

    def _compressed_widths(self) -> list[int]:
        return [width for width in (self.head_size, self.index_size) if width and self.ratio]

    def _state_values(self, width: int) -> int:
        """A value and its score."""
        return 2 * self._overlap() * width

    def _overlap(self) -> int:
        return 2 if self.ratio == INDEXED_RATIO else 1


def _paged(tokens: int, size: int, window: int = 0) -> Cache:
    padded = round_up(size, PAGE_ALIGNMENT)
    return Cache("sliding" if window else "full", padded, window, tokens=tokens)
