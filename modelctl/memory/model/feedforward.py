"""The dense and mixture-of-experts halves of a layer."""

from collections.abc import Iterator

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import LayerPart, Tensor
from modelctl.memory.parallel import Sharding
from modelctl.memory.units import ceil_div

EXPERT_COUNT = ("n_routed_experts", "num_experts", "num_local_experts", "moe_num_experts")
ACTIVE_COUNT = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "top_k_experts",
    "moe_k",
    "moe_topk",
)
SHARED_COUNT = (
    "n_shared_experts",
    "num_shared_experts",
    "moe_num_shared_experts",
    "num_shared_expert",
)
SHARED_WIDTH = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
)


class Mlp(LayerPart):
    def __init__(self, config: Fields, width: int, name: str = "") -> None:
        self.name = name or config.text("mlp_name", default="mlp")
        self.hidden = config.count("hidden_size")
        self.width = width
        self.inputs = 2 if config.switch("gated_mlp", default=True) else 1

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        width = sharding.share(self.width, "feed-forward channels")
        yield Tensor(f"{self.name}.up_proj", self.inputs * width, self.hidden, fused=self.inputs)
        yield Tensor(f"{self.name}.down_proj", self.hidden, width)

    def activations(self, sharding: Sharding) -> int:
        return (self.inputs + 1) * self.width // sharding.tensor


class Experts(LayerPart):
    """A mixture of experts, sliced across the GPUs, or dealt out whole with expert parallelism."""

    def __init__(self, config: Fields) -> None:
        module = config.text("mlp_name", default="mlp")
        self.name = config.text("experts_name", default=f"{module}.experts")
        self.hidden = config.count("hidden_size")
        self.latent = config.count("moe_latent_size", default=self.hidden)
        self.count = config.count(*EXPERT_COUNT, most=2**16)
        self.active = config.count(*ACTIVE_COUNT, most=self.count)
        self.width = config.count(
            "moe_intermediate_size", "expert_intermediate_size", "intermediate_size"
        )
        self.inputs = 2 if config.switch("gated_mlp", default=True) else 1
        shared = config.count_or_zero(*SHARED_WIDTH)
        shared = shared or config.count_or_zero(*SHARED_COUNT) * self.width
        shared_name = config.text("shared_expert_name", default="shared_experts")
        self.shared = Mlp(config, shared, f"{module}.{shared_name}") if shared else None

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        count, width = self._held(sharding)
        first = f"{self.name}.0"
        yield Tensor("router", self.count, self.hidden, "plain")
        rows = self.inputs * width
        yield Tensor(f"{first}.up_proj", rows, self.latent, "experts", count, self.inputs)
        yield Tensor(f"{first}.down_proj", self.latent, width, "experts", count)
        if self.latent != self.hidden:
            yield Tensor("latent_proj", 2 * self.latent, self.hidden, "plain")
        if self.shared:
            yield from self.shared.tensors(sharding)

    def activations(self, sharding: Sharding) -> int:
        return self.shared.activations(sharding) if self.shared else 0

    def workspace(self, sharding: Sharding) -> int:
        _, width = self._held(sharding)
        per_expert = max(self.inputs * width, self.latent) + max(width, self.latent)
        return sharding.data * self.active * per_expert

    def _held(self, sharding: Sharding) -> tuple[int, int]:
        gpus = sharding.tensor * sharding.data
        if sharding.whole_experts:
            return ceil_div(self.count + sharding.spare_experts, gpus), self.width
        return self.count, ceil_div(self.width, gpus)


class PerLayerInput(LayerPart):
    """Gemma's gate on an embedding that each layer has to itself."""

    def __init__(self, config: Fields) -> None:
        self.hidden = config.count("hidden_size")
        self.width = config.count("hidden_size_per_layer_input")

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        yield Tensor("per_layer_input_gate", self.width, self.hidden)
        yield Tensor("per_layer_projection", self.hidden, self.width)
