"""The encoders that turn images and sound into tokens."""

from collections.abc import Iterator
from copy import copy

from modelctl.memory.fields import Fields
from modelctl.memory.model.parts import Tensor
from modelctl.memory.parallel import Sharding

DYNAMIC_IMAGE_TOKENS = 16384  # The largest image that processors of any resolution allow.
VIDEO_FRAMES, FRAME_TOKENS, TIMESTAMP_TOKENS = 32, 70, 8  # Gemma 4's longest video.
FRAMES_SHARE = 10  # It encodes as many frames at once as would take this part of the card,
POSITION_BYTES = 32  # at this much for each patch and each position that it could have.
STEPS: dict[str, object] = {"video_steps": 7}  # A video is up to this many of the largest image.

# What the vision configs leave unsaid, by their own model_type or else the whole model's.
DEFAULTS: dict[str, dict[str, object]] = {
    "qwen2_vl": STEPS | {"embed_dim": 1280, "depth": 32, "mlp_ratio": 4, "spatial_merge_size": 2},
    "qwen2_5_vl": STEPS | {"gated_mlp": True},
    "pixtral": {"gated_mlp": True},
    "glm5_next": {"gated_mlp": True},
    "gemma4": {"gated_mlp": True, "replicated": True},
    "muse_glimmer": {"replicated": True},
    "clip": {"hidden_size": 768, "num_hidden_layers": 12, "image_size": 224},
}


class VisionTower:
    """A vision transformer, and the projector between it and the language model."""

    def __init__(self, model: Fields, text_hidden: int) -> None:
        config = model.section("vision_config").without_repeats("patch_size", "image_size")
        kind = config.text("model_type") or model.text("model_type")
        config = config.with_defaults(DEFAULTS.get(kind.partition("_vision")[0], {}))
        self.text_hidden = text_hidden
        self.hidden = config.count("embed_dim", "vt_hidden_size", "hidden_size")
        self.depth = config.count("depth", "vt_num_hidden_layers", "num_hidden_layers", most=2048)
        self.width = config.count(
            "vt_intermediate_size",
            "intermediate_size",
            default=int(self.hidden * config.number("mlp_ratio", default=4)),
        )
        self.matrices = 3 if config.switch("gated_mlp") else 2
        self.replicated = config.switch("replicated")
        patch = config.count("patch_size", default=14)
        self.pixels = 3 * patch**2 * config.count("temporal_patch_size", default=1)
        self.inputs = self.pixels + config.count_or_zero("num_position_embeddings")
        self.positions = config.count_or_zero("position_embedding_size")
        self.inputs += 2 * self.positions
        merge = config.items("merge_kernel_size", of=int)[:1] or [0]
        self.merged = (config.count_or_zero("spatial_merge_size", "merge_size") or merge[0]) ** 2
        self.mergers = 1 + len(config.items("deepstack_visual_indexes", of=int))
        self.deep_projector = model.has("projector_hidden_act")
        self.pooled = config.count_or_zero("pooling_kernel_size") ** 2
        """The patches in a token, for a tower that encodes a few images or frames at a time."""
        self.modalities = ("image", "video") if self.merged or self.pooled else ("image",)
        self.item_tokens, self.item_patches = self._largest_item(model, config, patch)
        self.frames = 1
        self.items_per_prompt = 1
        self.token_pixels = self.merged * patch**2
        """0 where the size of an image is fixed."""
        self.video_steps = config.count_or_zero("video_steps")

    def with_item(self, tokens: int, per_prompt: int) -> "VisionTower":
        """Copy the tower for a launch whose largest image or video has this many tokens."""
        tower = copy(self)
        tower.item_tokens, tower.items_per_prompt = tokens, per_prompt
        tower.item_patches = tokens * (self.merged or self.pooled) or self.item_patches
        return tower

    def with_video(self, frames: int, per_prompt: int) -> "VisionTower":
        """Copy a tower that pools, for a launch whose largest item is a video."""
        tower = self.with_item(frames * (FRAME_TOKENS + TIMESTAMP_TOKENS), per_prompt)
        tower.frames, tower.item_patches = frames, frames * FRAME_TOKENS * self.pooled
        return tower

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        gpus = 1 if self.replicated else sharding.tensor
        block = 4 * self.hidden + self.matrices * self.width
        yield Tensor("blocks", block // gpus, self.hidden, "plain", self.depth)
        yield Tensor("embeddings", self.inputs, self.hidden, "plain")
        if self.merged:
            joined = self.merged * self.hidden
            outputs = (joined + self.text_hidden) // gpus
            yield Tensor("merger", outputs, joined, "plain", self.mergers)
        else:
            inputs = self.hidden + (self.text_hidden // gpus if self.deep_projector else 0)
            yield Tensor("projector", self.text_hidden, inputs, "plain")

    def profiled_items(self, batch_tokens: int, sequences: int) -> int:
        """Count the largest items that vLLM profiles: a batch of them, and at least one."""
        return max(1, min(batch_tokens // self.item_tokens, sequences * self.items_per_prompt))

    def activations(self, sharding: Sharding, items: int, card_bytes: int) -> int:
        """Count the pixels, a block's input, residual and norm, and the inside of its MLP."""
        patches = at_once = items * self.item_patches
        if self.pooled and self.positions:
            frame = self.item_patches // self.frames
            fitting = card_bytes // FRAMES_SHARE // (frame * self.positions * POSITION_BYTES)
            at_once = min(patches, max(1, fitting) * frame)
        width = self.width if self.replicated else self.width // sharding.tensor
        working = at_once * (2 * self.hidden + self.matrices * width)
        return patches * (self.pixels + self.hidden) + working

    def _largest_item(self, model: Fields, config: Fields, patch: int) -> tuple[int, int]:
        if self.pooled:
            tokens = config.count("default_output_length", default=280)
            return tokens, tokens * self.pooled
        if self.merged:
            return DYNAMIC_IMAGE_TOKENS, DYNAMIC_IMAGE_TOKENS * self.merged
        patches = max(1, config.count("image_size", default=448) // patch) ** 2
        pooled = max(1, patches // model.count("spatial_merge_size", default=1) ** 2)
        return model.count("mm_tokens_per_image", default=pooled), patches


class AudioTower:
    """A conformer or a Whisper encoder. Its activations are small beside a vision tower's."""

    def __init__(self, model: Fields) -> None:
        config = model.section("audio_config")
        self.hidden = config.count("d_model", "hidden_size")
        self.depth = config.count("encoder_layers", "num_hidden_layers", most=2048)
        self.squares = 24 if config.has("conv_kernel_size") else 12

    def tensors(self, sharding: Sharding) -> Iterator[Tensor]:
        yield Tensor("blocks", self.squares * self.hidden, self.hidden, "plain", self.depth)
