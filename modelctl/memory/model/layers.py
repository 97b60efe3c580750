"""Work out which parts each layer has, from the many ways in which configs say it."""

from collections.abc import Callable

from modelctl.memory.fields import Fields, T, Unsizable
from modelctl.memory.model.attention import (
    WINDOW_KEYS,
    Attention,
    CompressedAttention,
    LatentAttention,
)
from modelctl.memory.model.feedforward import EXPERT_COUNT, Experts, Mlp, PerLayerInput
from modelctl.memory.model.parts import LayerPart
from modelctl.memory.model.recurrent import GatedDelta, KimiDelta, Mamba2, ShortConvolution
from modelctl.memory.units import round_up

Layer = list[LayerPart]

MOST_LAYERS = 2048
ATTENTION_TYPES = ("full_attention", "sliding_attention", "chunked_attention")
BLOCK_LETTERS = {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}


def read_layers(config: Fields) -> list[Layer]:
    if config.has("hybrid_override_pattern", "layers_block_type"):
        return _single_part_layers(config, "hybrid_override_pattern", "layers_block_type")
    count = config.count("num_hidden_layers", most=MOST_LAYERS)
    if config.has("block_configs"):
        return [_searched_layer(config, block) for block in _listed(config, "block_configs", dict)]
    if config.has("compress_ratios"):
        ratios = _listed(config, "compress_ratios", int)
        return [[CompressedAttention(config, ratio), Experts(config)] for ratio in ratios]
    first_borrower = count - config.count_or_zero("num_kv_shared_layers", most=count - 1)
    beside = [Mamba2(config, "mamba")] if config.switch("mamba_beside_attention") else []
    return [
        [
            _mixer(config, index, layer_type, borrows_cache=index >= first_borrower),
            *beside,
            *_feedforward(config, index, borrows_cache=index >= first_borrower),
        ]
        for index, layer_type in enumerate(_layer_types(config, count))
    ]


def read_draft_layers(config: Fields, last: Layer) -> list[Layer]:
    """Read the multi-token prediction layers: full attention and the last layer's MLP."""
    count = config.count_or_zero("mtp_num_hidden_layers", "num_nextn_predict_layers", most=64)
    if not count:
        return []
    if config.has("mtp_hybrid_override_pattern", "mtp_layers_block_type"):
        blocks = _single_part_layers(config, "mtp_hybrid_override_pattern", "mtp_layers_block_type")
        return [[part for block in blocks for part in block]] * count
    if config.has("compress_ratios"):
        return [[CompressedAttention(config, ratio=0), *last[1:]]] * count
    attention = LatentAttention(config) if config.has("kv_lora_rank") else Attention(config)
    return [[attention, *last[1:]]] * count


def _layer_types(config: Fields, count: int) -> list[str]:
    if config.has("layer_types"):
        return _listed(config, "layer_types", str)
    if config.has("linear_attn_config"):
        full = config.section("linear_attn_config").items("full_attn_layers", of=int)
        return ["full_attention" if n + 1 in full else "linear_attention" for n in range(count)]
    if config.has("full_attn_idxs"):
        full = config.items("full_attn_idxs", of=int)
        return ["full_attention" if n in full else "conv" for n in range(count)]
    if config.has("full_attention_interval"):
        local, period = "linear_attention", config.count("full_attention_interval")
    elif config.has("attention_chunk_size"):
        local, period = "chunked_attention", config.count("no_rope_layer_interval", default=4)
    elif config.has(*WINDOW_KEYS) and config.switch("use_sliding_window", default=True):
        local = "sliding_attention"
        period = config.count(
            "sliding_window_pattern", "global_attention_every_n_layers", default=count + 1
        )
    else:
        return ["full_attention"] * count
    return [local if (index + 1) % period else "full_attention" for index in range(count)]


def _mixer(config: Fields, index: int, layer_type: str, *, borrows_cache: bool) -> LayerPart:
    if layer_type in ("linear_attention", "mamba"):
        if config.has("mamba_n_heads"):
            return Mamba2(config, "mamba")
        return KimiDelta(config) if config.has("linear_attn_config") else GatedDelta(config)
    if layer_type == "conv":
        return ShortConvolution(config)
    if config.has("kv_lora_rank") and layer_type != "sliding_attention":
        shares_index = config.items("indexer_types", of=str)[index : index + 1] == ["shared"]
        return LatentAttention(config, indexed=not shares_index)
    if layer_type in (*ATTENTION_TYPES, "attention"):
        return Attention(config, layer_type, borrows_cache=borrows_cache)
    raise Unsizable(f"It has layers of a type that modelctl does not know, {layer_type!r}.")


def _feedforward(config: Fields, index: int, *, borrows_cache: bool) -> Layer:
    sparse = _has_experts(config, index)
    parts: Layer = [Experts(config)] if sparse else []
    if not sparse or config.switch("enable_moe_block"):
        width = _dense_width(config)
        doubled = borrows_cache and config.switch("use_double_wide_mlp")
        parts.append(Mlp(config, 2 * width if doubled else width))
    if config.count_or_zero("hidden_size_per_layer_input"):
        parts.append(PerLayerInput(config))
    return parts


def _dense_width(config: Fields) -> int:
    keys = (
        "intermediate_size_mlp",
        "first_dense_intermediate_size",
        "shared_intermediate_size",
        "block_ff_dim",
    )
    width = config.count_or_zero(*keys) or config.count("intermediate_size", "ffn_dim")
    if not config.switch("block_auto_adjust_ff_dim"):
        return width
    scaled = int(config.number("block_ffn_dim_multiplier", default=1) * (2 * width // 3))
    return round_up(scaled, config.count("block_multiple_of", default=256))


def _has_experts(config: Fields, index: int) -> bool:
    if not config.count_or_zero(*EXPERT_COUNT):
        return False
    if config.has("mlp_layer_types"):
        return _listed(config, "mlp_layer_types", str)[index] == "sparse"
    first = config.count_or_zero(
        "first_k_dense_replace", "moe_layer_start_index", "num_dense_layers", "num_dense_blocks"
    )
    step_keys = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")
    return (
        index >= first
        and (index + 1) % config.count(*step_keys, default=1) == 0
        and index % config.count("moe_layer_freq", default=1) == 0
        and index not in config.items("mlp_only_layers", of=int)
    )


def _single_part_layers(config: Fields, pattern_key: str, list_key: str) -> list[Layer]:
    """Read Nemotron-H's layers, each of which is Mamba, attention, an MLP or experts."""
    named = (BLOCK_LETTERS.get(name, "?") for name in config.items(list_key, of=str))
    pattern = config.text(pattern_key) or "".join(named)
    if not 0 < len(pattern) <= MOST_LAYERS or set(pattern) - set("M*-E"):
        raise config.invalid(
            pattern_key, f"must be 1 to {MOST_LAYERS} of the letters M, *, - and E"
        )
    readers: dict[str, Callable[[], LayerPart]] = {
        "M": lambda: Mamba2(config, "mixer"),
        "*": lambda: Attention(config, name="mixer"),
        "-": lambda: Mlp(config, config.count("intermediate_size")),
        "E": lambda: Experts(config),
    }
    parts = {letter: readers[letter]() for letter in set(pattern)}
    return [[parts[letter]] for letter in pattern]


def _searched_layer(config: Fields, values: dict[str, object]) -> Layer:
    """Read a layer of Nemotron's searched Llamas, which may lack either half."""
    block = Fields(values, config.origin, "block_configs[].")
    attention, mlp = block.section("attention"), block.section("ffn")
    if attention.switch("replace_with_linear") or mlp.switch("replace_with_linear"):
        raise Unsizable("Some of its layers are replaced by linear maps.")
    layer: Layer = []
    if not attention.switch("no_op"):
        kv_heads = config.count("num_attention_heads") // attention.count("n_heads_in_group")
        own = Fields({**config.values, "num_key_value_heads": kv_heads}, config.origin)
        layer.append(Attention(own))
    if not mlp.switch("no_op"):
        width = int(2 * mlp.number("ffn_mult", default=0) * config.count("hidden_size") / 3)
        layer.append(Mlp(config, round_up(width, 256) or mlp.count("intermediate_size")))
    return layer


def _listed(config: Fields, key: str, kind: type[T]) -> list[T]:
    items, count = config.items(key, of=kind), config.count("num_hidden_layers")
    if len(items) < count:
        raise config.invalid(key, f"has {len(items)} entries for {count} layers")
    return items[:count]
