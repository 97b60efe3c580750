"""The slots that --enable-lora reserves. They are allocated in full, whatever is loaded."""

from typing import NamedTuple

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import Tensor

# A fused projection goes by its first part's name here, and vLLM takes any of these for it.
FUSED_NAMES = {
    "q_proj": ("qkv_proj", "k_proj", "v_proj"),
    "up_proj": ("gate_up_proj", "gate_proj"),
}


class Adapters(NamedTuple):
    slots: int
    rank: int
    expert_rank: int
    targets: tuple[str, ...]
    """Empty for every projection."""

    def values_for(self, tensor: Tensor) -> int:
        """Each part of a fused projection has its own pair of thin matrices."""
        if tensor.role not in ("linear", "experts") or not self._targeted(tensor):
            return 0
        rank = self.expert_rank if tensor.role == "experts" else self.rank
        return self.slots * rank * tensor.copies * (tensor.rows + tensor.fused * tensor.columns)

    def _targeted(self, tensor: Tensor) -> bool:
        name = "experts" if tensor.role == "experts" else tensor.name.rpartition(".")[2]
        return not self.targets or not {name, *FUSED_NAMES.get(name, ())}.isdisjoint(self.targets)


def read_adapters(flags: Fields) -> Adapters | None:
    if not flags.switch("enable-lora"):
        return None
    rank = flags.count("max-lora-rank", default=16)
    return Adapters(
        slots=flags.count("max-loras", default=1),
        rank=rank,
        expert_rank=flags.count("max-expert-lora-rank", default=rank),
        targets=tuple(flags.items("lora-target-modules", of=str)),
    )
