"""Which images, video and sound a launch accepts, and the largest item that vLLM profiles."""

from modelctl.memory.fields import Fields
from modelctl.memory.model.towers import VisionTower
from modelctl.memory.releases import Rules

LIMITS = "limit-mm-per-prompt"


def accepts(flags: Fields, *modalities: str) -> bool:
    """vLLM does not load a tower when every kind of input that it serves is limited to 0."""
    limits = flags.section(LIMITS).values
    off = all(limits.get(modality) in (0, {"count": 0}) for modality in modalities)
    return not off and not flags.switch("language-model-only")


def read_vision(
    flags: Fields, tower: VisionTower | None, context: int, rules: Rules
) -> VisionTower | None:
    if tower is None or not accepts(flags, *tower.modalities):
        return None
    if not tower.token_pixels:
        return tower
    asked = flags.section("mm-processor-kwargs")
    pixels = asked.count_or_zero("max_pixels", most=2**40)
    image = max(1, pixels // tower.token_pixels) if pixels else tower.item_tokens
    if not accepts(flags, "video"):
        return tower.with_item(image)
    if tower.video_steps:
        video = context if rules.video_fills_context else context // image * image
        return tower.with_item(max(image, min(video, tower.video_steps * image)))
    return tower.with_item(image if rules.caps_video_pixels else max(image, tower.item_tokens))
