"""What the installed vLLM cannot build without a GPU, or builds by another release's rules."""

import pytest

from modelctl.memory.units import GIB
from tests.memory import configs
from tests.memory.configs import DENSE


def test_a_compressed_cache_matches_two_published_launches(plan):
    """DeepSeek-V4-Flash on vLLM 0.27.1, whose check is stricter than its blocks."""
    config = configs.COMPRESSED | {
        "num_hidden_layers": 43,
        "compress_ratios": [0, 0, *[4, 128] * 20, 4],
        "max_position_embeddings": 2**20,
    }
    flags = f"--vllm-version 0.27.1 --kv-cache-memory-bytes {int(50.51 * GIB)}"
    started = plan(config, f"{flags} --max-model-len 96K", gpu="h200")
    assert started["max_concurrency"] == pytest.approx(7.66, abs=0.005)
    refused = plan(config, f"{flags} --max-model-len 128K --max-num-batched-tokens 64K", gpu="h200")
    assert refused["request_bytes"] / GIB == pytest.approx(52.66, abs=0.005)


def test_a_draft_head_is_known_by_its_name_or_by_the_speculators_format(plan, folder):
    def weights(draft, name, flags=""):
        given = f"--spec-model {folder(draft, name)} --spec-tokens 3 {flags}"
        planned = plan(DENSE, given)
        assert planned["verdict"] == "fits"
        return planned["weights_bytes"]

    wrapped = {
        "speculators_model_type": "eagle3",
        "draft_vocab_size": 32000,
        "transformer_layer_config": configs.EAGLE,
    }
    stated = weights(configs.EAGLE3, "head", "--spec-method eagle3")
    assert weights(configs.EAGLE3, "EAGLE3-head") == weights(wrapped, "wrapped") == stated


def test_adapters_take_slots_on_experts_and_only_on_their_targets(plan):
    def slots(config, flags=""):
        return (
            plan(config, f"--enable-lora {flags}")["weights_bytes"] - plan(config)["weights_bytes"]
        )

    assert slots(DENSE, "--lora-target-modules o_proj") == 10 * 16 * (4096 + 4096) * 2
    experts = 9 * 24 * 16 * 3 * (4096 + 1024) * 2
    assert slots(configs.EXPERTS, "--lora-target-modules experts") == experts


@pytest.mark.parametrize(
    ("method", "dense", "experts"),
    [("mxfp4", True, True), ("nvfp4_weight_only", True, False), ("experts_int8", False, True)],
)
def test_each_method_at_load_shrinks_its_own_layers(plan, method, dense, experts):
    def saved(config):
        planned = plan(config, f"--quantization {method}")
        assert planned["verdict"] == "fits"
        return plan(config)["weights_bytes"] - planned["weights_bytes"]

    assert (saved(DENSE) > GIB, saved(configs.EXPERTS) > 2 * GIB) == (dense, experts)


def test_a_model_that_speaks_is_sized_by_the_part_that_thinks(plan):
    speaking = {"model_type": "omni", "thinker_config": DENSE, "talker_config": configs.EXPERTS}
    assert plan(speaking)["kv_cache_tokens"] == plan(DENSE)["kv_cache_tokens"]


def test_a_size_that_is_repeated_for_each_layer_is_one_size(plan):
    listed = configs.EXPERTS | {"num_experts_per_tok": None, "moe_topk": [4] * 10}
    listed["moe_intermediate_size"] = [1024] * 10
    assert plan(listed)["kv_cache_tokens"] == plan(configs.EXPERTS)["kv_cache_tokens"]


def test_load_balancing_adds_its_spare_experts_and_a_buffer_of_one_layer(plan):
    def weights(flags=""):
        planned = plan(configs.EXPERTS, f"-tp 2 --enable-expert-parallel {flags}")
        assert planned["verdict"] == "fits"
        return planned["weights_bytes"]

    expert = 3 * 4096 * 1024 * 2
    balanced = weights("--enable-eplb")
    assert balanced - weights() == 12 * expert
    spare = weights("--enable-eplb --eplb-config.num_redundant_experts 4")
    assert spare - balanced == (9 + 1) * 2 * expert


def test_sliding_layers_can_keep_a_16_bit_cache(plan):
    def request(dtype, flags=""):
        planned = plan(configs.SINKS, f"--kv-cache-dtype {dtype} {flags}")
        return planned["verdict"], planned["request_bytes"]

    skipping = "--kv-cache-dtype-skip-layers sliding_window"
    assert request("fp8") < request("fp8", skipping) < request("auto")
    assert request("nvfp4", skipping)[0] == "unknown"


def test_a_speculator_given_as_the_model_is_planned_with_the_model_that_it_names(plan, folder):
    def head(verifier):
        return {
            "speculators_model_type": "eagle3",
            "transformer_layer_config": configs.EAGLE,
            "speculators_config": {
                "verifier": {"name_or_path": str(verifier)},
                "proposal_methods": [{"speculative_tokens": 3}],
            },
        }

    model = folder(configs.DELTA_EXPERTS)
    stated = plan(model, f"--spec-model {folder(head(model))} --spec-tokens 3")
    assert plan(head(model))["kv_cache_tokens"] == stated["kv_cache_tokens"]
    assert plan(head(model / "missing"))["verdict"] == "unknown"


def test_a_method_of_speculation_is_the_same_however_it_is_spelled(plan, folder):
    def outcome(flags):
        planned = plan(model, f"{flags} --spec-tokens 2")
        return planned["verdict"], planned["kv_cache_tokens"]

    model = folder(configs.LATENT)
    assert outcome("--spec-model ngram") == outcome("--spec-method ngram")
    assert outcome(f"--spec-method mtp --spec-model {model}") == outcome("--spec-method mtp")
    assert "no MTP layers" in plan(DENSE, "--spec-method mtp")["reason"]


def test_a_draft_model_is_quantised_by_its_own_setting(plan, folder):
    drafted = f"--spec-model {folder(DENSE)} --spec-tokens 3"
    flags = ("", "--quantization fp8", "--speculative-config.quantization fp8")
    neither, model, draft = (plan(DENSE, f"{drafted} {own}")["weights_bytes"] for own in flags)
    assert model == draft < neither


def test_ultraquant_pays_for_its_scales_and_spares_two_layers_at_each_end(plan):
    planned = plan(DENSE, "--kv-cache-dtype ultraquant_4bit --max-model-len 8K")
    assert planned["request_bytes"] == 8192 * 4 * (6 * 136 + 4 * 512)
