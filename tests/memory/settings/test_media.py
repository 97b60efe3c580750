"""The largest image or video, which decides what the vision tower takes when it is profiled."""

import pytest

from modelctl.memory.units import GIB
from tests.memory import configs

FRAMES = configs.with_vision(
    "qwen2_5_vl",
    "Qwen2_5_VLForConditionalGeneration",
    configs.like("qwen2_5_vl_text", "", architectures=..., max_position_embeddings=200_000),
    {"depth": 12, "hidden_size": 1280, "intermediate_size": 4096, "spatial_merge_size": 2},
)
NO_VIDEO = "--limit-mm-per-prompt.video 0"
SMALL_IMAGES = "--mm-processor-kwargs.max_pixels 1000000"


@pytest.fixture
def peak(plan):
    def run(config, flags):
        return plan(config, f"--enforce-eager --max-num-seqs 8 {flags}")["activation_bytes"]

    return run


def test_a_video_of_whole_frames_grows_with_the_context_up_to_a_limit(peak):
    image, two, seven, more = (peak(FRAMES, f"--max-model-len {n}K") for n in (16, 32, 112, 160))
    assert seven - image == 6 * (two - image) > 6 * GIB
    assert more == seven
    assert peak(FRAMES, NO_VIDEO) == image


@pytest.mark.parametrize(("version", "fills"), [("0.34", False), ("0.35", True)])
def test_frames_shrink_to_fill_the_context_in_newer_releases(peak, version, fills):
    one, between = (
        peak(FRAMES, f"--vllm-version {version} --max-model-len {n}K") for n in (16, 30)
    )
    assert (between > one) == fills


@pytest.mark.parametrize(
    ("flags", "shrinks"),
    [("", True), ("--vllm-version 0.31", False), (f"--vllm-version 0.31 {NO_VIDEO}", True)],
)
def test_fewer_pixels_lower_the_peak_unless_a_video_keeps_its_own(peak, flags, shrinks):
    assert (peak(configs.DELTA, f"{flags} {SMALL_IMAGES}") < peak(configs.DELTA, flags)) == shrinks


@pytest.mark.parametrize("limit", [".image 2", ' {"image":2}'])
def test_video_is_given_up_before_images_and_other_limits_stay(plan, limit):
    flags = f"--max-model-len 128K --limit-mm-per-prompt{limit}"
    offer = plan(FRAMES, flags, exit=6)["changes"][0]["flags"]
    assert offer == f"--limit-mm-per-prompt.image 2 {NO_VIDEO}"
    assert plan(FRAMES, f"{flags} {offer}")["verdict"] == "fits"


def test_a_square_can_be_given_by_both_its_sides(plan):
    sides = configs.GEMMA3["vision_config"] | {"patch_size": [14, 14], "image_size": [896, 896]}
    listed = plan(configs.GEMMA3 | {"vision_config": sides})
    assert listed["kv_cache_tokens"] == plan(configs.GEMMA3)["kv_cache_tokens"]
