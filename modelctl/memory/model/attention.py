"""Attention layers, whose cache grows with the context."""

from collections.abc import Iterator

from modelctl.memory.fields import Fields, Unsizable
from modelctl.memory.model.parts import Cache, CacheFormat, Packing, Part, Split, Tensor
from modelctl.memory.model.positions import LONGEST_CONTEXT, read_rope

WINDOW_KEYS = ("sliding_window", "local_attention_window")
SPARSE_FP8_TOKEN_BYTES = 656  # Its rotary part stays in 16 bits, and it carries scales.


class Attention(Part):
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
        self.layer_type = layer_type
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
        self.window = _window(config, layer_type)
        if config.switch("uses_rope", default=True):
            self.rope = read_rope(config, self.head_size, layer_type)

    def tensors(self, split: Split) -> Iterator[Tensor]:
        queries = split.share(self.heads, "attention heads") * self.head_size
        keys = 0 if self.borrows_cache else self._keys(split)
        values = 0 if self.keys_are_values else keys
        gate = queries if self.gated else 0
        yield Tensor(f"{self.name}.q_proj", queries + gate + keys + values, self.hidden, fused=3)
        yield Tensor(f"{self.name}.o_proj", self.hidden, queries)
        if self.keys_are_values:
            yield Tensor(f"{self.name}.v_proj", keys, self.hidden, "derived")

    def caches(self, split: Split, form: CacheFormat) -> list[Cache]:
        if self.borrows_cache:
            return []
        size = self._keys(split) // self.head_size * form.head_bytes(self.head_size)
        if not self.window:
            return [Cache("full", size)]
        chunked = self.layer_type == "chunked_attention"
        return [Cache("chunked" if chunked else "sliding", size, self.window)]

    def activations(self, split: Split) -> int:
        return 3 * self.heads * self.head_size // split.tensor + 2 * self._keys(split)

    def _keys(self, split: Split) -> int:
        return split.share_or_copy(self.kv_heads, "KV heads") * self.head_size


class LatentAttention(Part):
    """MLA. Every GPU caches the whole latent vector, however many share the heads."""

    def __init__(self, config: Fields, *, indexed: bool = True) -> None:
        self.hidden = config.count("hidden_size")
        self.heads = config.count("num_attention_heads", most=self.hidden)
        self.query_rank = config.count_or_zero("q_lora_rank")
        self.rank = config.count("kv_lora_rank")
        self.key_size = config.count("qk_nope_head_dim")
        self.rope_size = config.count_or_zero("qk_rope_head_dim")
        self.value_size = config.count("v_head_dim")
        self.sparse = config.has("index_topk")
        self.index_size = config.count("index_head_dim") if self.sparse and indexed else 0
        self.index_heads = config.count("index_n_heads") if self.index_size else 0
        self.index_pooling = config.count("index_kpool", default=1)
        self.rope = read_rope(config, self.rope_size)

    def tensors(self, split: Split) -> Iterator[Tensor]:
        heads = split.share(self.heads, "attention heads")
        queries = heads * (self.key_size + self.rope_size)
        expanded = self.expanded(split)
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

    def caches(self, split: Split, form: CacheFormat) -> list[Cache]:
        size = (self.rank + self.rope_size) * form.kv_bytes
        if form.packing:
            size = self._packed_bytes(form.packing)
        elif self.sparse and form.kv_bytes == 1:
            size = SPARSE_FP8_TOKEN_BYTES
        # The index is always fp8, with a 4-byte scale for every 128 values.
        index = (self.index_size + self.index_size // 128 * 4) // self.index_pooling
        unpooled_tail = [Cache("ring", 0)] if index and self.index_pooling > 1 else []
        return [Cache("full", size, index_size=index), *unpooled_tail]

    def _packed_bytes(self, packing: Packing) -> int:
        if self.sparse or packing.group or packing.key_bits != packing.value_bits:
            raise Unsizable("modelctl does not know how that cache type packs a latent vector.")
        return (self.rank + self.rope_size) * packing.key_bits // 8 + packing.scale_bytes

    def expanded(self, split: Split) -> int:
        """The keys and values that one latent vector stands for."""
        return self.heads // split.tensor * (self.key_size + self.value_size)

    def activations(self, split: Split) -> int:
        return 2 * self.heads * (self.key_size + self.rope_size + self.value_size) // split.tensor


def _window(config: Fields, layer_type: str) -> int:
    keys = {"sliding_attention": WINDOW_KEYS, "chunked_attention": ("attention_chunk_size",)}
    return config.count_or_zero(*keys.get(layer_type, ()), most=LONGEST_CONTEXT)
