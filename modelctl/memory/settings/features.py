"""Read the optional features that take memory: LoRA, media input and speculative decoding."""

from typing import NamedTuple

from modelctl.memory.facts import ModelFacts
from modelctl.memory.fields import Fields
from modelctl.memory.model import DraftHead, ModelShape, speculative_config
from modelctl.memory.model.layers import Layer
from modelctl.memory.model.parts import Tensor
from modelctl.memory.model.towers import FRAME_TOKENS, TIMESTAMP_TOKENS, VIDEO_FRAMES, VisionTower
from modelctl.memory.releases import ReleaseRules

# A fused projection goes by its first part's name here, and vLLM takes any of these for it.
FUSED_NAMES = {
    "q_proj": ("qkv_proj", "k_proj", "v_proj"),
    "up_proj": ("gate_up_proj", "gate_proj"),
}
SPLIT_BY_INPUT = ("o_proj", "out_proj", "down_proj")
LIMITS = "limit-mm-per-prompt"


class LoraSlots(NamedTuple):
    """The slots that --enable-lora reserves in full, whatever adapters are loaded."""

    slots: int
    rank: int
    expert_rank: int
    targets: tuple[str, ...]
    """Empty for every projection."""
    shards: int = 1
    """How many GPUs share the matrix that each would otherwise hold whole."""

    def values_for(self, tensor: Tensor) -> int:
        """Count the slots' values for a tensor. Each part of a fused one has its own pair."""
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


def read_lora_slots(flags: Fields, tensor_parallel: int, rules: ReleaseRules) -> LoraSlots | None:
    implied = rules.tower_lora_enables_lora and flags.switch("enable-tower-connector-lora")
    if not flags.switch("enable-lora", default=implied):
        return None
    rank = flags.count("max-lora-rank", default=16)
    return LoraSlots(
        slots=flags.count("max-loras", default=1),
        rank=rank,
        expert_rank=flags.count("max-expert-lora-rank", default=rank),
        targets=tuple(flags.items("lora-target-modules", of=str)),
        shards=tensor_parallel if flags.switch("fully-sharded-loras") else 1,
    )


def accepts(flags: Fields, *modalities: str) -> bool:
    """Whether the launch takes any of these inputs. If not, vLLM does not load their tower."""
    limits = flags.section(LIMITS).values
    off = all(limits.get(modality) in (0, {"count": 0}) for modality in modalities)
    return not off and not flags.switch("language-model-only")


def read_vision(
    flags: Fields, tower: VisionTower | None, context: int, rules: ReleaseRules
) -> VisionTower | None:
    """Return the tower, if it is loaded, with the largest item that vLLM profiles it on."""
    if tower is None or not accepts(flags, *tower.modalities):
        return None
    asked, limits = flags.section("mm-processor-kwargs"), flags.section(LIMITS)

    def per_prompt(modality: str, tokens: int) -> int:
        return max(1, min(_option(limits, modality, "count") or context, context // tokens))

    tokens = tower.item_tokens
    if tower.pooled:
        tokens = asked.count_or_zero("max_soft_tokens") or tokens
        frames = min(_option(limits, "video", "num_frames") or VIDEO_FRAMES, VIDEO_FRAMES)
        video = frames * (FRAME_TOKENS + TIMESTAMP_TOKENS)
        if accepts(flags, "video") and (video >= tokens or not accepts(flags, "image")):
            return tower.with_video(frames, per_prompt("video", video))
    elif tower.token_pixels:
        pixels = asked.count_or_zero("max_pixels", most=2**40)
        tokens = max(1, pixels // tower.token_pixels) if pixels else tokens
        if accepts(flags, "video"):
            tokens = max(tokens, _video_tokens(tower, tokens, context, rules))
            return tower.with_item(tokens, per_prompt("video", tokens))
    return tower.with_item(tokens, per_prompt("image", tokens))


def _video_tokens(tower: VisionTower, image: int, context: int, rules: ReleaseRules) -> int:
    if tower.video_steps:
        video = context if rules.video_fills_context else context // image * image
        return min(video, tower.video_steps * image)
    return image if rules.caps_video_pixels else tower.item_tokens


def _option(limits: Fields, modality: str, name: str) -> int:
    """Read a part of a modality's limit, which is a table or only its count. 0 if it is unset."""
    if isinstance(limits.values.get(modality), dict):
        return limits.section(modality).count_or_zero(name, most=2**40)
    return limits.count_or_zero(modality, most=2**40) if name == "count" else 0


class Speculation(NamedTuple):
    tokens: int
    layers: list[Layer]
    """The layers that draft: a separate model's, or the model's own for multi-token prediction."""
    loads_another_model: bool
    method: str = ""


def read_speculation(
    flags: Fields, model: ModelShape, draft: ModelFacts | None = None
) -> Speculation:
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
