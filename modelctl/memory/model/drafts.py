"""Draft heads, such as EAGLE: a few layers that read the hidden states of the model they serve."""

from collections.abc import Iterator

from modelctl.memory.fields import Fields
from modelctl.memory.model import Model
from modelctl.memory.model.attention import Attention
from modelctl.memory.model.parts import Split, Tensor
from modelctl.memory.units import round_up

SHORTHANDS = {
    "spec-method": "method",
    "spec-model": "model",
    "spec-tokens": "num_speculative_tokens",
}
# What vLLM looks for in a draft's name when no method is given.
NAMED_METHODS = {"eagle-": "eagle", "eagle3": "eagle3", "dflash": "dflash", "dspark": "dspark"}
EAGLE3_STATES = 3


class DraftHead(Model):
    def __init__(self, method: str, config: Fields, target: Model) -> None:
        text = config
        if config.has("transformer_layer_config"):  # The `speculators` format.
            text = config.section("transformer_layer_config")
        defaults = {"vocab_size": target.vocabulary, "max_position_embeddings": target.reach.limit}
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

    def own_tensors(self, split: Split) -> Iterator[Tensor]:
        """Beyond its layers. It borrows the model's embedding and head where they will do."""
        yield Tensor("fc", self.hidden, self.states * self.target_hidden)
        attention = self.layers[0][0]
        if self.method == "eagle3" and isinstance(attention, Attention):
            yield next(attention.tensors(split))  # It also reads the token's embedding.
        if self.hidden != self.target_hidden:
            words = round_up(self.vocabulary, 64) // split.tensor
            yield Tensor("embed_tokens", words, self.hidden, "plain")
        if self.draft_vocabulary:
            words = round_up(self.draft_vocabulary, 64) // split.tensor
            yield Tensor("lm_head", words, self.hidden, "head")


def speculative_config(flags: Fields) -> Fields:
    shorthands = {key: flags.values[name] for name, key in SHORTHANDS.items() if flags.has(name)}
    return flags.section("speculative-config").with_defaults(shorthands)


def draft_method(asked: Fields, config: Fields) -> str:
    name = asked.text("model").lower()
    named = next((method for word, method in NAMED_METHODS.items() if word in name), "draft_model")
    return asked.text("method") or config.text("speculators_model_type", default=named)


def read_draft_head(method: str, config: Fields, target: Model) -> DraftHead | None:
    """None for a method whose head has another shape."""
    return DraftHead(method, config, target) if method in NAMED_METHODS.values() else None


def _states_read(config: Fields) -> int:
    """How many of the model's layers feed the head."""
    keys = ("eagle_aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids", "target_layer_ids")
    holders = (config, config.section("eagle_config"), config.section("dflash_config"))
    return max(len(holder.items(*keys, of=int)) for holder in holders)
