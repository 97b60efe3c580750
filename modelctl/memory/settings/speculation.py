"""What speculative decoding adds to a model."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.model import Model
from modelctl.memory.model.layers import Layer

SHORTHANDS = {
    "spec-method": "method",
    "spec-model": "model",
    "spec-tokens": "num_speculative_tokens",
}


class Speculation(NamedTuple):
    tokens: int
    layers: list[Layer]
    """The model's own layers for multi-token prediction, if they are used."""
    loads_another_model: bool


def read_speculation(flags: Fields, model: Model) -> Speculation:
    shorthands = {key: flags.values[name] for name, key in SHORTHANDS.items() if flags.has(name)}
    config = flags.section("speculative-config").with_defaults(shorthands)
    method = config.text("method", default="mtp" if config.values else "")
    layers = model.draft_layers if method.endswith("mtp") and not config.has("model") else []
    tokens = config.count_or_zero("num_speculative_tokens", most=1024) or len(layers)
    looks_up = method.startswith(("ngram", "suffix"))
    return Speculation(tokens, layers, bool(method) and not looks_up and not layers)
