"""Describe attention layers, whose cache grows with the context, and their positions."""

from collections.abc import Iterator
from typing import NamedTuple

from modelctl.memory.fields import Fields, Unsizable
from modelctl.memory.model.parts import CacheFormat, LayerCache, LayerPart, Packing, Rope, Tensor
from modelctl.memory.parallel import Sharding
from modelctl.memory.units import ceil_div, round_up

WINDOW_KEYS = ("sliding_window", "local_attention_window")
SPARSE_FP8_TOKEN_BYTES = 656  # Its rotary part stays in 16 bits, and it carries scales.
PAGE_ALIGNMENT = 576
WINDOW_PAGE_TOKENS = 64
INDEXED_RATIO = 4  # These layers choose what to attend to, and their stretches overlap.
STATE_PAGE_TOKENS = {4: 4, 128: 8}
LONGEST_CONTEXT = 2**31


class ContextLimits(NamedTuple):
    """The context that a model has by default, and the longest that its positions allow."""

    default: int
    """The context when --max-model-len is left out."""
    limit: int


class Attention(LayerPart):
    """Multi-head or grouped-query attention, over everything, a window or a chunk."""

    def __init__(
        self,
        config: Fields,
        layer_type: str = "full_attention",
        *,
        name: str = "self_attn",
        borrows_cache: bool = False,
    ) -> None:
        self.name = name
        self.slides = layer_type == "sliding_attention"
        self.chunked = layer_type == "chunked_attention"
        self.borrows_cache = borrows_cache
        self.hidden = config.count("hidden_size")
        self.heads = config.count("num_attention_heads", most=self.hidden)
        self.kv_heads = config.count("num_key_value_heads", default=self.heads)
        self.head_size = config.count(
            "head_dim", "attention_head_dim", default=self.hidden // self.heads, most=2**14
        )
        self.keys_are_values = False
        if layer_type == "full_attention":
            self.head_size = config.count("global_head_dim", default=self.head_size)
            self.keys_are_values = config.switch("attention_k_eq_v")
        if self.keys_are_values:
            self.kv_heads = config.count("num_global_key_value_heads", default=self.kv_heads)
        if self.heads % self.kv_heads:
            raise config.invalid(
                "num_key_value_heads", f"({self.kv_heads}) must divide the {self.heads} heads"
            )
        self.gated = config.switch("attn_output_gate")
        keys = WINDOW_KEYS if self.slides else ("attention_chunk_size",) if self.chunked else ()
        self.window = config.count_or_zero(*keys, most=LONGEST_CONTEXT)
        if config.switch("uses_rope", default=True):
            self.rope = _read_rope(config, self.head_size, layer_type)

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        queries = sharding.share(self.heads, "attention heads") * self.head_size
        keys = 0 if self.borrows_cache else self._keys(sharding)
        values = 0 if self.keys_are_values else keys
        gate = queries if self.gated else 0
        yield Tensor(f"{self.name}.q_proj", queries + gate + keys + values, self.hidden, fused=3)
        yield Tensor(f"{self.name}.o_proj", self.hidden, queries)
        if self.keys_are_values:
            yield Tensor(f"{self.name}.v_proj", keys, self.hidden, "derived")

    def caches(self, sharding: Sharding, form: CacheFormat) -> list[LayerCache]:
        if self.borrows_cache:
            return []
        size = self._keys(sharding) // self.head_size * form.head_bytes(self.head_size)
        if not self.window:
            return [LayerCache("full", size)]
        return [LayerCache("chunked" if self.chunked else "sliding", size, self.window)]

    def activations(self, sharding: Sharding) -> int:
        return 3 * self.heads * self.head_size // sharding.tensor + 2 * self._keys(sharding)

    def _keys(self, sharding: Sharding) -> int:
        return sharding.share_or_copy(self.kv_heads, "KV heads") * self.head_size


class LatentAttention(LayerPart):
    """Latent attention (MLA). Each GPU caches the whole vector, however heads are shared."""

    def __init__(self, config: Fields, *, indexed: bool = True) -> None:
        self.hidden = config.count("hidden_size")
        self.heads = config.count("num_attention_heads", most=self.hidden)
        self.query_rank = config.count_or_zero("q_lora_rank")
        self.rank = config.count("kv_lora_rank")
        self.key_size = config.count("qk_nope_head_dim")
        self.rope_size = config.count_or_zero("qk_rope_head_dim")
        self.value_size = config.count("v_head_dim")
        self.sparse = config.has("index_topk")
        self.chosen = config.count_or_zero("index_topk")
        """How many tokens a sparse layer attends to."""
        self.index_size = config.count("index_head_dim") if self.sparse and indexed else 0
        self.index_heads = config.count("index_n_heads") if self.index_size else 0
        self.index_pooling = config.count("index_kpool", default=1)
        self.rope = _read_rope(config, self.rope_size)

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        heads = sharding.share(self.heads, "attention heads")
        queries = heads * (self.key_size + self.rope_size)
        expanded = self.expanded(sharding)
        latents = self.query_rank + self.rank + self.rope_size
        query_name = "q_b_proj" if self.query_rank else "q_proj"
        yield Tensor("self_attn.kv_a_proj_with_mqa", latents, self.hidden)
        yield Tensor(f"self_attn.{query_name}", queries, self.query_rank or self.hidden)
        yield Tensor("self_attn.kv_b_proj", expanded, self.rank)
        yield Tensor("self_attn.absorbed", expanded, self.rank, "derived")
        yield Tensor("self_attn.o_proj", self.hidden, heads * self.value_size)
        if self.index_size:
            keys = self.index_size * (2 if self.index_pooling > 1 else 1) + self.index_heads
            yield Tensor(
                "self_attn.indexer.wq_b", self.index_heads * self.index_size, self.query_rank
            )
            yield Tensor("self_attn.indexer.wk", keys, self.hidden, "plain")

    def caches(self, sharding: Sharding, form: CacheFormat) -> list[LayerCache]:
        size = (self.rank + self.rope_size) * form.kv_bytes
        if form.packing:
            size = self._packed_bytes(form.packing)
        elif self.sparse and form.kv_bytes == 1:
            size = SPARSE_FP8_TOKEN_BYTES
        # The index is always fp8, with a 4-byte scale for every 128 values.
        index = (self.index_size + self.index_size // 128 * 4) // self.index_pooling
        unpooled_tail = [LayerCache("ring", 0)] if index and self.index_pooling > 1 else []
        return [LayerCache("full", size, index_size=index), *unpooled_tail]

    def _packed_bytes(self, packing: Packing) -> int:
        if self.sparse or packing.group or packing.key_bits != packing.value_bits:
            raise Unsizable("modelctl does not know how that cache type packs a latent vector.")
        return (self.rank + self.rope_size) * packing.key_bits // 8 + packing.scale_bytes

    def expanded(self, sharding: Sharding) -> int:
        """Count the keys and values that one latent vector stands for."""
        return self.heads // sharding.tensor * (self.key_size + self.value_size)

    def activations(self, sharding: Sharding) -> int:
        return (
            2 * self.heads * (self.key_size + self.rope_size + self.value_size) // sharding.tensor
        )


class CompressedAttention(LayerPart):
    """DeepSeek V4's attention: a short window, and a compressed record of the rest.

    Every `ratio` tokens become one entry. With a ratio of 0 or 1 there is only the window.
    """

    def __init__(self, config: Fields, ratio: int) -> None:
        if ratio > 1 and ratio not in STATE_PAGE_TOKENS:
            raise Unsizable(f"It compresses its cache by {ratio}, which modelctl cannot size.")
        self.ratio = ratio if ratio > 1 else 0
        self.overlap = 2 if ratio == INDEXED_RATIO else 1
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
        widths = (self.head_size, self.index_size) if self.ratio else ()
        self.pending = tuple(2 * self.overlap * width for width in widths if width)
        """What a token keeps for each record until it is compressed: a value and its score."""
        positions = config.count("max_position_embeddings", most=LONGEST_CONTEXT)
        self.rope = Rope(positions, 2 * self.rope_size, base=bool(self.ratio))  # In 32 bits.

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        queries = sharding.share(self.heads, "attention heads") * self.head_size
        outputs = sharding.share(self.output_groups, "output groups") * self.output_rank
        grouped = self.heads * self.head_size // self.output_groups
        yield Tensor("attn.wq_a", self.query_rank + self.head_size, self.hidden, fused=2)
        yield Tensor("attn.wq_b", queries, self.query_rank)
        yield Tensor("attn.wo_a", outputs, grouped)
        yield Tensor("attn.wo_b", self.hidden, outputs)
        mixes = (2 + self.streams) * self.streams  # One 32-bit set for each half of the layer.
        yield Tensor("hc_fn", 4 * mixes, self.streams * self.hidden, "plain")
        for values in self.pending:
            yield Tensor("attn.compressor.wkv", values, self.hidden, "plain")
        if self.index_size:
            yield Tensor("attn.indexer.wq_b", self.index_heads * self.index_size, self.query_rank)
            yield Tensor("attn.indexer.weights_proj", self.index_heads, self.hidden, "plain")

    def caches(self, sharding: Sharding, form: CacheFormat) -> list[LayerCache]:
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
        for values in self.pending:
            caches.append(_paged(tokens, tokens * values * 4, self.overlap * self.ratio))
        return caches

    def activations(self, sharding: Sharding) -> int:
        return 2 * self.heads * self.head_size // sharding.tensor + 2 * self.streams * self.hidden


def _paged(tokens: int, size: int, window: int = 0) -> LayerCache:
    padded = round_up(size, PAGE_ALIGNMENT)
    return LayerCache("sliding" if window else "full", padded, window, tokens=tokens)


def read_context_limits(config: Fields) -> ContextLimits:
    trained = _trained(config)
    scaling = _scaling(config, "full_attention")
    if _method(scaling) in ("su", "longrope"):
        return ContextLimits(
            config.count("original_max_position_embeddings", default=trained), trained
        )
    if _method(scaling) in ("linear", "dynamic") and not config.switch("positions_are_scaled"):
        trained = _table_length(config, scaling)
    yarn = _table_length(config, scaling) if "yarn" in _method(scaling) else 0
    return ContextLimits(trained, max(trained, yarn))


def _read_rope(config: Fields, head_size: int, layer_type: str = "full_attention") -> Rope:
    if layer_type == "sliding_attention" and config.has("rope_local_base_freq"):
        return Rope(_trained(config), head_size, base=0)
    scaling = _scaling(config, layer_type)
    share = scaling.with_defaults(config.values).number("partial_rotary_factor", default=1, most=1)
    if _method(scaling) == "proportional":  # Its table is padded to the whole head.
        share = 1
    width = config.count_or_zero("rotary_dim") or int(head_size * share)
    base = scaling.number("rope_theta", default=1, most=1e18)
    if scaling.switch("mrope_interleaved"):
        return Rope(_trained(config), width, base, stretched=True)
    return Rope(_table_length(config, scaling), width, base)


def _table_length(config: Fields, scaling: Fields) -> int:
    length = _trained(config)
    if scaling.has("mrope_section"):  # Video positions can run past the text's.
        return 4 * length
    if "yarn" in _method(scaling):
        length = scaling.count("original_max_position_embeddings", default=length)
    elif _method(scaling) not in ("linear", "dynamic"):
        return length
    return int(length * max(1, scaling.number("factor", default=1, most=4096)))


def _trained(config: Fields) -> int:
    keys = ("max_position_embeddings", "model_max_length", "max_seq_len", "seq_length")
    return config.count(*keys, most=LONGEST_CONTEXT)


def _scaling(config: Fields, layer_type: str) -> Fields:
    scaling = config.section("rope_scaling", "rope_parameters")
    return scaling.section(layer_type) if scaling.has(layer_type) else scaling


def _method(scaling: Fields) -> str:
    return scaling.text("rope_type", "type")
