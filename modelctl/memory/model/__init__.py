"""A model's shape, read from its config."""

import re
from collections.abc import Mapping
from typing import Any

from modelctl.errors import BadInput
from modelctl.memory.fields import Fields, Unsizable
from modelctl.memory.model.families import FAMILIES, UNSTABLE_IN_FLOAT16, family_of
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.layers import read_draft_layers, read_layers
from modelctl.memory.model.parts import Part
from modelctl.memory.model.positions import read_reach
from modelctl.memory.model.towers import AudioTower, VisionTower

TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
LISTED_SIZES = ("intermediate_size", "moe_intermediate_size", "moe_topk", "num_shared_expert")
# Words in a config that mark layers or caches beyond a plain transformer's.
UNUSUAL = re.compile(
    "mamba|ssm|conv|linear_|recurr|hybrid|compress_r|sparse_att|cross_att|encoder_l|attn_type"
    "|multi_query|kv_heads|query_groups|swa_|local_att|ngram|^hc_"
)


class Model:
    def __init__(self, whole: Fields, text: Fields, doubt: str | None) -> None:
        self.doubt = doubt
        """Why the shape may have been misread."""
        self.hidden = text.count("hidden_size", most=2**17)
        self.vocabulary = text.count("vocab_size")
        self.tied = whole.switch("tie_word_embeddings", default=text.switch("tie_word_embeddings"))
        self.float32_embedding = text.switch("float32_embedding")
        self.layers = read_layers(text)
        self.draft_layers = read_draft_layers(text, self.layers[-1])
        self.names_drafts_apart = text.has("mtp_num_hidden_layers", "mtp_hybrid_override_pattern")
        self.sparse = text.has("index_topk")
        self.reach = read_reach(text)
        self.per_layer_width = text.count_or_zero("hidden_size_per_layer_input") * len(self.layers)
        self.per_layer_vocabulary = text.count_or_zero("vocab_size_per_layer_input")
        self.vision = VisionTower(whole, self.hidden) if whole.has("vision_config") else None
        self.audio = AudioTower(whole) if whole.has("audio_config") else None
        self.whole_images = text.values.get("use_bidirectional_attention") == "vision"
        """An image or a video cannot be split between batches."""
        self.family = family_of(text.text("model_type") or whole.text("model_type"))
        self.unlisted = self.family not in FAMILIES
        self.takes_float16 = family_of(whole.text("model_type")) not in UNSTABLE_IN_FLOAT16
        self.caps_logits = text.has("final_logit_softcapping")
        self.attention_sinks = text.switch("attention_sinks")
        self.image_masks = self.whole_images or whole.has("mm_tokens_per_image")
        """An image's tokens attend to each other in both directions."""
        self.largest_graph = text.count_or_zero("largest_graph")
        self._kinds = {type(part) for layer in self.layers for part in layer}
        self._distinct: dict[range, list[Part]] = {}

    def draft_name(self, index: int) -> str:
        if self.names_drafts_apart:
            return f"mtp.layers.{index}"
        return f"layers.{len(self.layers) + index}"

    def has(self, kind: type[Part]) -> bool:
        return any(issubclass(own, kind) for own in self._kinds)

    def distinct_parts(self, stage: range) -> list[Part]:
        """One of each shape of part in these layers."""
        if stage not in self._distinct:
            parts = (part for index in stage for part in self.layers[index])
            self._distinct[stage] = list({part.shape: part for part in parts}.values())
        return self._distinct[stage]


def read_model(config: Fields) -> Model:
    if config.has("thinker_config"):  # vLLM loads none of the parts that speak.
        config = config.section("thinker_config")
    text = config.section(*TEXT_SECTIONS) if config.has(*TEXT_SECTIONS) else config
    text = text.without_repeats(*LISTED_SIZES)
    model_type = text.text("model_type") or config.text("model_type")
    if not model_type:
        raise config.invalid("model_type", "is missing")
    if (defaults := FAMILIES.get(family_of(model_type))) is not None:
        unsized = defaults.get("unsized_parts")
        doubt = unsized and f"These figures leave out this hybrid's {unsized}."
        return Model(config, text.with_defaults(defaults), doubt)
    unknown = f"modelctl does not know the {model_type!r} architecture"
    strange = next((key for key in text.values if text.has(key) and UNUSUAL.search(key)), None)
    doubt = f"{unknown}, whose config has {strange}. These figures leave that out."
    try:
        model = Model(config, text, doubt if strange else None)
    except BadInput as error:
        raise Unsizable(f"{unknown}. {error.message}") from None
    experts = (key for key in text.values if "expert" in key and text.values[key])
    if not model.has(Experts) and (key := next(experts, None)):
        raise Unsizable(f"{unknown}, nor how its experts follow from {key}.")
    return model


def overridden(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply --hf-overrides, which reaches into nested configs."""
    merged = {**values, **overrides}
    for key, value in overrides.items():
        if (
            key.endswith("_config")
            and isinstance(value, dict)
            and isinstance(values.get(key), dict)
        ):
            merged[key] = values[key] | value
    return merged
