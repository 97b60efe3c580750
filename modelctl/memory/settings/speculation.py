"""What speculative decoding adds to a model."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.model import Model
from modelctl.memory.model.drafts import SHORTHANDS as SHORTHANDS
from modelctl.memory.model.drafts import DraftHead, speculative_config
from modelctl.memory.model.layers import Layer
from modelctl.memory.subject import Subject


class Speculation(NamedTuple):
    tokens: int
    layers: list[Layer]
    """The layers that draft: a separate model's, or the model's own for multi-token prediction."""
    loads_another_model: bool
    method: str = ""


def read_speculation(flags: Fields, model: Model, draft: Subject | None = None) -> Speculation:
    config = speculative_config(flags)
    name = config.text("model").strip("[]")
    implied = "ngram" if name == "ngram" else "draft_model" if name else "mtp"
    method = config.text("method", default=implied if config.values else "")
    # Kept in a checkpoint of their own, the model's MTP layers have the same shape.
    layers = model.draft_layers if method.endswith("mtp") else []
    loads_another = bool(method) and not method.startswith(("ngram", "suffix")) and not layers
    tokens = config.count_or_zero("num_speculative_tokens", most=1024)
    if draft:
        method, layers = "draft_model", draft.model.layers
        if isinstance(draft.model, DraftHead):
            method, tokens = draft.model.method, tokens or draft.model.tokens
    return Speculation(tokens or len(layers), layers, loads_another, method)
