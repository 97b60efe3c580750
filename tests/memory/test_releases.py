"""What changed between vLLM's releases, and how one that the planner has never read is treated."""

import pytest

from modelctl.checkpoint import open_checkpoint
from modelctl.memory.cards import card
from modelctl.memory.settings.conditions import Conditions
from modelctl.servers.launch.planning import PlanInputs, plan_launch
from tests.memory import configs
from tests.memory.configs import DENSE, MAMBA, WINDOWED

WORDY = DENSE | {"vocab_size": 151936}


@pytest.mark.parametrize(
    ("version", "variable", "counts"),
    [("0.35", None, True), ("0.36", None, False), ("0.36", "VLLM_DISABLE_COMPILE_CACHE", True)],
)
def test_whether_a_compile_counts_towards_the_peak(plan, monkeypatch, version, variable, counts):
    if variable:
        monkeypatch.setenv(variable, "1")
    cold, warm = (
        plan(WORDY, f"--vllm-version {version} --compile-cache {state}")["overhead_bytes"]
        for state in ("cold", "warm")
    )
    assert (cold > warm) == counts


def test_fp8_windows_take_half_the_tokens_in_a_page_of_nvfp4s_size(plan):
    flags = "--kv-cache-dtype nvfp4_swa_fp8 --max-model-len 8K --no-async-scheduling"
    page, full, sliding = 64 * 4 * 72, 8192 // 64, (128 + 2048) // 32 + 1
    planned = plan(configs.SINKS, flags, exit=0)
    assert (planned["verdict"], planned["request_bytes"]) == ("fits", 5 * page * (full + sliding))
    assert "cache type" in plan(DENSE, f"{flags} --vllm-version 0.35", exit=2)["error"]["message"]


@pytest.mark.parametrize("dtype", ["int8", "fp8"])
def test_an_8_bit_mamba_state_has_a_scale_for_each_row(plan, dtype):
    flags = f"--mamba-ssm-cache-dtype {dtype} --block-size 1"
    rows, convolution = 128 * 64, (128 * 64 + 2 * 4 * 128) * 3 * 2
    planned = plan(MAMBA, flags, exit=0)
    assert planned["block_size"] == -(-(rows * (128 + 4) + convolution) // 2048)
    assert "--use-replayssm" in planned["warnings"][0]
    plan(MAMBA, f"{flags} --vllm-version 0.35", exit=2)


@pytest.mark.parametrize(("version", "implied"), [("0.35", ""), ("0.36", "--enable-lora")])
def test_lora_on_towers_turns_lora_on(plan, version, implied):
    towers, stated = (
        plan(DENSE, f"--vllm-version {version} {flag}")["weights_bytes"]
        for flag in ("--enable-tower-connector-lora", implied)
    )
    assert towers == stated


def test_a_first_launchs_range_allows_for_a_compile_that_counts_after_all(plan):
    counted = plan(WORDY, "--vllm-version 0.35 --max-num-seqs 8")["kv_cache_tokens"]
    planned = plan(WORDY, "--max-num-seqs 8")
    low, high = planned["kv_cache_tokens_range"]
    assert low <= counted < planned["kv_cache_tokens"]
    assert high - planned["kv_cache_tokens"] < planned["kv_cache_tokens"] - low


def test_qwen4_is_a_hybrid_whose_other_parts_cannot_be_sized(plan):
    planned = plan(configs.EXPERTS | {"model_type": "qwen4_moe"}, exit=0)
    assert (planned["verdict"], planned["recurrent_state_bytes"] > 0) == ("unknown", True)
    assert "n-gram embeddings" in planned["reason"]


@pytest.mark.parametrize(
    ("release", "flags", "named"),
    [
        ((0, 36, 1), {"kv-cache-dtype": "fp6"}, "fp6"),
        ((0, 99, 0), {"dtype": "float8"}, "float8"),
        ((0, 99, 0), {"mamba-cache-dtype": "int4"}, "int4"),
        ((0, 99, 0), {"mamba-ssm-cache-dtype": "int4"}, "int4"),
        ((0, 99, 0), {"max-num-seqs": "auto"}, "auto"),
        ((0, 99, 0), {"gpu-memory-utilization": "auto"}, "auto"),
        ((0, 99, 0), {"tensor-parallel-size": "auto"}, "auto"),
        ((0, 99, 0), {"enable-expert-parallel": True}, "dense"),
        ((0, 99, 0), {"dtype": "bfloat16"}, "T4"),
    ],
)
def test_what_only_a_newer_release_could_accept_is_unknown(folder, release, flags, named):
    checkpoint, gpus = open_checkpoint(str(folder(DENSE))), [card("t4", None)]
    conditions = Conditions(release, True, False, {}, shared=True)
    launch = plan_launch(checkpoint, flags, PlanInputs(gpus, conditions))
    assert launch.verdict == "unknown"
    assert named in launch.reason
    assert "may accept it" in launch.reason


@pytest.mark.parametrize(
    ("version", "gpu", "defaults"),
    [
        ("0.19.0", "rtx4090", (0.90, 16, 256)),
        ("v0.32.0rc1", "H100", (0.92, 16, 1024)),
        ("0.32", "dgx-spark", (0.89, 16, 1024)),
        ("0.33", "dgx-spark", (0.89, 16, 256)),
        ("0.34", "rtx4090", (1.0, 64, 256)),
        ("0.35", "h20", (1.0, 64, 1024)),
        ("0.35", "H100 PCIe", (1.0, 64, 1024)),
        ("0.35", "dgx-spark", (0.89, 64, 256)),
        ("0.35", "a100", (1.0, 64, 256)),
    ],
)
def test_defaults_follow_the_release_and_the_card(plan, version, gpu, defaults):
    planned = plan(DENSE, f"--vllm-version {version}", gpu=gpu)
    keys = ("gpu_memory_utilization", "block_size", "max_num_seqs")
    assert tuple(planned[key] for key in keys) == defaults


def test_rules_of_older_releases(plan):
    old, token_bytes = "--vllm-version 0.19", 10 * 2 * 4 * 128 * 2
    one_batch_blocks = -(-(2999 + 2048) // 16) + 1
    assert plan(WINDOWED, old)["request_bytes"] == one_batch_blocks * 16 * token_bytes
    assert plan(DENSE, old)["overhead_bytes"] == plan(DENSE, old)["activation_bytes"]
    cached, uncached = plan(MAMBA, f"{old} --enable-prefix-caching"), plan(MAMBA, old)
    assert cached["recurrent_state_bytes"] > 20 * uncached["recurrent_state_bytes"]
    assert plan(MAMBA, "--vllm-version 0.12")["block_size"] < 0.6 * uncached["block_size"]


@pytest.mark.parametrize(("version", "warns"), [("0.27", False), ("0.28", True)])
def test_a_release_without_bitsandbytes_says_so(plan, version, warns):
    planned = plan(DENSE, f"--quantization bitsandbytes --vllm-version {version}")
    assert any("plugin" in warning for warning in planned["warnings"]) == warns


def test_the_rope_scaling_flag_of_older_releases_extends_the_context(plan):
    yarn = '{"rope_type":"yarn","factor":4,"original_max_position_embeddings":32768}'
    flags = "--vllm-version 0.10 --max-model-len 128K"
    assert "positions end" in plan(DENSE, flags, exit=6)["reason"]
    assert plan(DENSE, f"{flags} --rope-scaling {yarn}")["verdict"] == "fits"
