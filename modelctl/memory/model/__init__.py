"""Read the shape of a model, or of a draft head that serves one, from its config."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from modelctl.errors import BadInput
from modelctl.memory.fields import Fields, Unsizable
from modelctl.memory.model.attention import Attention, read_context_limits
from modelctl.memory.model.families import FAMILIES, UNSTABLE_IN_FLOAT16, family_of
from modelctl.memory.model.feedforward import Experts
from modelctl.memory.model.layers import read_draft_layers, read_layers
from modelctl.memory.model.parts import LayerPart, Tensor
from modelctl.memory.model.towers import AudioTower, VisionTower
from modelctl.memory.parallel import Sharding
from modelctl.memory.units import round_up

TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
LISTED_SIZES = ("intermediate_size", "moe_intermediate_size", "moe_topk", "num_shared_expert")
# Words in a config that mark layers or caches beyond a plain transformer's.
UNUSUAL = re.compile(
    "mamba|ssm|conv|linear_|recurr|hybrid|compress_r|sparse_att|cross_att|encoder_l|attn_type"
    "|multi_query|kv_heads|query_groups|swa_|local_att|ngram|^hc_"
)
SHORTHANDS = {
    "spec-method": "method",
    "spec-model": "model",
    "spec-tokens": "num_speculative_tokens",
}
# What vLLM looks for in a draft's name when no method is given.
NAMED_METHODS = {"eagle-": "eagle", "eagle3": "eagle3", "dflash": "dflash", "dspark": "dspark"}
EAGLE3_STATES = 3


class ModelShape:
    """A model's layers, embedding and towers, as its config describes them."""

    def __init__(self, whole: Fields, text: Fields, unknown_reason: str | None) -> None:
        self.unknown_reason = unknown_reason
        """Why the shape may have been misread."""
        self.hidden = text.count("hidden_size", most=2**17)
        self.vocabulary = text.count("vocab_size")
        self.tied = whole.switch("tie_word_embeddings", default=text.switch("tie_word_embeddings"))
        self.float32_embedding = text.switch("float32_embedding")
        self.layers = read_layers(text)
        self.draft_layers = read_draft_layers(text, self.layers[-1])
        self.names_drafts_apart = text.has("mtp_num_hidden_layers", "mtp_hybrid_override_pattern")
        self.sparse = text.has("index_topk")
        self.context_limits = read_context_limits(text)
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
        self._distinct: dict[range | None, list[LayerPart]] = {}

    def draft_name(self, index: int) -> str:
        if self.names_drafts_apart:
            return f"mtp.layers.{index}"
        return f"layers.{len(self.layers) + index}"

    def has(self, kind: type[LayerPart]) -> bool:
        return any(issubclass(own, kind) for own in self._kinds)

    def distinct_parts(self, stage: range | None = None) -> list[LayerPart]:
        """List one part of each shape in a stage's layers, or in the whole model."""
        if stage not in self._distinct:
            parts = (
                part for index in stage or range(len(self.layers)) for part in self.layers[index]
            )
            self._distinct[stage] = list({part.shape: part for part in parts}.values())
        return self._distinct[stage]


def read_model(config: Fields) -> ModelShape:
    """Read a config. An unlisted family is a plain transformer unless the config says more."""
    if config.has("thinker_config"):  # vLLM loads none of the parts that speak.
        config = config.section("thinker_config")
    text = config.section(*TEXT_SECTIONS) if config.has(*TEXT_SECTIONS) else config
    text = text.without_repeats(*LISTED_SIZES)
    model_type = text.text("model_type") or config.text("model_type")
    if not model_type:
        raise config.invalid("model_type", "is missing")
    if (defaults := FAMILIES.get(family_of(model_type))) is not None:
        unsized = defaults.get("unsized_parts")
        unknown_reason = unsized and f"These figures leave out this hybrid's {unsized}."
        return ModelShape(config, text.with_defaults(defaults), unknown_reason)
    unknown = f"modelctl does not know the {model_type!r} architecture"
    strange = next((key for key in text.values if text.has(key) and UNUSUAL.search(key)), None)
    unknown_reason = f"{unknown}, whose config has {strange}. These figures leave that out."
    try:
        model = ModelShape(config, text, unknown_reason if strange else None)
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
        both_objects = isinstance(value, dict) and isinstance(values.get(key), dict)
        if key.endswith("_config") and both_objects:
            merged[key] = values[key] | value
    return merged


class DraftHead(ModelShape):
    """A few layers, such as EAGLE's, that draft from the hidden states of another model."""

    def __init__(self, method: str, config: Fields, target: ModelShape) -> None:
        if method not in NAMED_METHODS.values():
            raise Unsizable(f"modelctl does not know the shape of a head for {method}.")
        text = config
        if config.has("transformer_layer_config"):  # The `speculators` format.
            text = config.section("transformer_layer_config")
        defaults = {
            "vocab_size": target.vocabulary,
            "max_position_embeddings": target.context_limits.limit,
        }
        super().__init__(text, text.with_defaults({"use_sliding_window": False} | defaults), None)
        self.method = method
        self.target_hidden = config.count("target_hidden_size", default=target.hidden)
        self.draft_vocabulary = config.count_or_zero("draft_vocab_size")
        proposals = config.section("speculators_config").items("proposal_methods", of=dict)
        first = Fields(proposals[0] if proposals else {}, config.origin, "proposal_methods[].")
        self.tokens = first.count_or_zero("speculative_tokens", most=1024)
        """How many it drafts unless the flags say."""
        usual = EAGLE3_STATES if method == "eagle3" else len(self.layers)
        self.states = 2 if method == "eagle" else _states_read(config) or usual

    def own_tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        """Yield the tensors outside its layers, less an embedding or head that it can borrow."""
        yield Tensor("fc", self.hidden, self.states * self.target_hidden)
        attention = self.layers[0][0]
        if self.method == "eagle3" and isinstance(attention, Attention):
            yield next(attention.tensors(sharding))  # It also reads the token's embedding.
        if self.hidden != self.target_hidden:
            words = round_up(self.vocabulary, 64) // sharding.tensor
            yield Tensor("embed_tokens", words, self.hidden, "plain")
        if self.draft_vocabulary:
            words = round_up(self.draft_vocabulary, 64) // sharding.tensor
            yield Tensor("lm_head", words, self.hidden, "head")


def speculative_config(flags: Fields) -> Fields:
    """Merge --speculative-config with its shorthand flags."""
    shorthands = {key: flags.values[name] for name, key in SHORTHANDS.items() if flags.has(name)}
    return flags.section("speculative-config").with_defaults(shorthands)


def draft_method(asked: Fields, config: Fields) -> str:
    """Find how a draft is used: from the flags, then its config, then its name."""
    name = asked.text("model").lower()
    named = next((method for word, method in NAMED_METHODS.items() if word in name), "draft_model")
    return asked.text("method") or config.text("speculators_model_type", default=named)


def _states_read(config: Fields) -> int:
    """Count the layers of the model that feed the head."""
    keys = ("eagle_aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids", "target_layer_ids")
    holders = (config, config.section("eagle_config"), config.section("dflash_config"))
    return max(len(holder.items(*keys, of=int)) for holder in holders)
