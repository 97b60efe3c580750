"""How far a model's positions reach."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import Rope

LONGEST_CONTEXT = 2**31


class Reach(NamedTuple):
    default: int
    """The context when --max-model-len is left out."""
    limit: int


def read_reach(config: Fields) -> Reach:
    trained = _trained(config)
    scaling = _scaling(config, "full_attention")
    if _method(scaling) in ("su", "longrope"):
        return Reach(config.count("original_max_position_embeddings", default=trained), trained)
    if _method(scaling) in ("linear", "dynamic") and not config.switch("positions_are_scaled"):
        trained = _table_length(config, scaling)
    yarn = _table_length(config, scaling) if "yarn" in _method(scaling) else 0
    return Reach(trained, max(trained, yarn))


def read_rope(config: Fields, head_size: int, layer_type: str = "full_attention") -> Rope:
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
