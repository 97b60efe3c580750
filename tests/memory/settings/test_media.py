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


POOLING = configs.with_vision(
    "gemma4",
    "Gemma4ForConditionalGeneration",
    configs.GEMMA4 | {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 1024},
    {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4, "patch_size": 16}
    | {"pooling_kernel_size": 3, "position_embedding_size": 10240, "default_output_length": 280},
)


def test_gemma_4_encodes_as_many_frames_at_once_as_the_card_allows(plan):
    def peak(size, version):
        flags = f"--enforce-eager --max-num-seqs 8 --gpu-memory {size}GiB --vllm-version {version}"
        return plan(POOLING, flags)["activation_bytes"]

    frame = 70 * 9 * (2 * 1024 + 3 * 4096) * 2
    assert peak(48, "0.36") - peak(24, "0.36") == (24 - 12) * frame  # of 197 MiB each, in a tenth
    assert peak(48, "0.21") == peak(24, "0.21") < peak(24, "0.22")


def test_an_item_is_no_larger_and_no_more_frequent_than_the_limits_allow(plan, peak):
    def batch(flags):
        whole = configs.GEMMA4 | {"use_bidirectional_attention": "vision"}
        return plan(POOLING | {"text_config": whole}, flags)["max_num_batched_tokens"]

    assert (batch(""), batch(NO_VIDEO)) == (32 * 78, 2048)
    assert batch("--limit-mm-per-prompt.video.num_frames 30") == 30 * 78
    images = f"{NO_VIDEO} {SMALL_IMAGES} --max-num-batched-tokens 16384 --max-num-seqs 1"
    narrow = configs.DELTA["text_config"] | {"hidden_size": 256, "intermediate_size": 256}
    tower = configs.DELTA["vision_config"] | {"intermediate_size": 16384}
    model = configs.DELTA | {"text_config": narrow, "vision_config": tower}
    assert peak(model, f"{images} --limit-mm-per-prompt.image 1") < peak(model, images) / 2
