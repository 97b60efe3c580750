"""The slots that --enable-lora reserves. They are allocated in full, whatever is loaded."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import Tensor
from modelctl.memory.releases import Rules

# A fused projection goes by its first part's name here, and vLLM takes any of these for it.
FUSED_NAMES = {
    "q_proj": ("qkv_proj", "k_proj", "v_proj"),
    "up_proj": ("gate_up_proj", "gate_proj"),
}
SPLIT_BY_INPUT = ("o_proj", "out_proj", "down_proj")


class Adapters(NamedTuple):
    slots: int
    rank: int
    expert_rank: int
    targets: tuple[str, ...]
    """Empty for every projection."""
    shards: int = 1
    """How many GPUs share the matrix that each would otherwise hold whole."""

    def values_for(self, tensor: Tensor) -> int:
        """Each part of a fused projection has its own pair of thin matrices."""
        if tensor.role not in ("linear", "experts") or not self._targeted(tensor):
            return 0
        rank = self.expert_rank if tensor.role == "experts" else self.rank
        outputs, inputs = tensor.rows, tensor.fused * tensor.columns
        if tensor.name.endswith(SPLIT_BY_INPUT):
            outputs //= self.shards
        else:
            inputs //= self.shards
        return self.slots * rank * tensor.copies * (outputs + inputs)

    def _targeted(self, tensor: Tensor) -> bool:
        name = "experts" if tensor.role == "experts" else tensor.name.rpartition(".")[2]
        return not self.targets or not {name, *FUSED_NAMES.get(name, ())}.isdisjoint(self.targets)


def read_adapters(flags: Fields, tensor_parallel: int, rules: Rules) -> Adapters | None:
    implied = rules.tower_lora_enables_lora and flags.switch("enable-tower-connector-lora")
    if not flags.switch("enable-lora", default=implied):
        return None
    rank = flags.count("max-lora-rank", default=16)
    return Adapters(
        slots=flags.count("max-loras", default=1),
        rank=rank,
        expert_rank=flags.count("max-expert-lora-rank", default=rank),
        targets=tuple(flags.items("lora-target-modules", of=str)),
        shards=tensor_parallel if flags.switch("fully-sharded-loras") else 1,
    )
