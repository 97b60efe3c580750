"""Verdicts and their reasons, with what vLLM refuses or changes whatever the room."""

import pytest

from modelctl.memory.units import GIB, MIB
from tests.memory import configs
from tests.memory.configs import DELTA, DENSE, GEMMA3, LARGE, LLAMA

BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
NARROW_EXPERTS = configs.EXPERTS | BLOCKS | {"moe_intermediate_size": 768}


def first_flags(plan):
    return [change["flags"].split()[0] for change in plan["changes"]]


def test_the_parts_add_up_to_the_gpu(plan):
    [gpu] = plan(DENSE, exit=0)["gpus"]
    parts = ("weights", "overhead", "kv_cache", "cuda_context", "other_processes", "unused")
    assert sum(gpu[f"{part}_bytes"] for part in parts) == gpu["total_bytes"]


def test_auto_takes_the_longest_context(plan):
    longest = plan(LARGE, exit=6)["longest_context"]
    assert plan(LARGE, "--max-model-len auto", exit=0)["max_model_len"] == longest


def test_a_given_pool_is_judged_exactly_with_one_block_held_back(plan):
    request = plan(DENSE)["request_bytes"]
    assert "holds one block" in plan(DENSE, f"--kv-cache-memory-bytes {request}", exit=6)["reason"]
    assert plan(DENSE, f"--kv-cache-memory-bytes {request + 64 * 20480}")["verdict"] == "fits"


@pytest.mark.parametrize(
    ("config", "flags", "cause", "remedy"),
    [
        (LARGE, "", "One request of 262,144 tokens needs 32.00 GiB", "--tensor-parallel-size"),
        (LARGE, "--gpu-memory 12GiB --max-model-len 32K", "nothing", "--tensor-parallel-size"),
        (DELTA, "--max-num-seqs 2048", "block of recurrent state", "--max-num-seqs"),
        (DENSE, "--max-model-len 60k", "positions end at 50,000", "--max-model-len"),
        (DENSE, "--kv-cache-memory-bytes 30G", "is set to 30.00 GiB", "--kv-cache-memory-bytes"),
        (
            DENSE,
            "--vllm-version 0.32 --gpu-memory-utilization 1",
            "find only",
            "--gpu-memory-utilization",
        ),
    ],
)
def test_each_refusal_has_its_cause_and_changes_that_do_fit(plan, config, flags, cause, remedy):
    refused = plan(config, flags, exit=6)
    assert cause in refused["reason"]
    assert remedy in first_flags(refused)
    for change in refused["changes"]:
        again = plan(config, f"{flags} {change['flags']}", exit=0)
        assert again["verdict"] == change["verdict"]
        assert again["kv_cache_tokens"] == change["kv_cache_tokens"]


def test_eager_mode_lifts_a_hybrids_limit_on_sequences(plan):
    eager = plan(DELTA, "--max-num-seqs 2048 --enforce-eager", exit=0)
    assert eager["blocks"] < 2048
    assert eager["cuda_graph_bytes"] == 0
    assert 0 < eager["recurrent_state_bytes"] < eager["request_bytes"]


def test_a_first_launch_needs_more_and_says_so(plan):
    wordy = LARGE | {"vocab_size": 200_000}
    longest = plan(wordy, "--vllm-version 0.35 --compile-cache warm")["longest_context"]
    flags = f"--vllm-version 0.35 --max-model-len {longest - 1000}"
    assert plan(wordy, f"{flags} --compile-cache warm", exit=0)["verdict"] == "tight"
    assert "A first launch compiles" in plan(wordy, flags)["warnings"][0]


def test_a_longer_context_is_allowed_by_yarn_or_by_vllms_variable(plan, monkeypatch):
    yarn = '{"rope_scaling": {"rope_type": "yarn", "factor": 2}}'
    plan(DENSE, "--max-model-len 60k --hf-overrides", yarn, exit=0)
    monkeypatch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
    plan(DENSE, "--max-model-len 60k", exit=0)


def test_little_headroom_draws_a_warning(plan):
    roomy = plan(DENSE, "--vllm-version 0.19", gpu="h100")
    cramped = plan(DENSE, "--vllm-version 0.19 --gpu-memory-utilization 0.97", gpu="h100")
    assert roomy["warnings"] == []
    assert "warm-up" in cramped["warnings"][0]


def test_a_short_context_draws_a_warning_only_for_a_reasoning_model(plan):
    assert "AIME" in plan(DENSE, "--max-model-len 32767")["warnings"][0]
    assert plan(DENSE, "--max-model-len 32768")["warnings"] == []
    assert plan(LLAMA, "--max-model-len 8k")["warnings"] == []


@pytest.mark.parametrize(
    ("config", "flags", "cause", "has_figures"),
    [
        (DENSE | {"model_type": "novel", "ssm_layers": [1]}, "", "has ssm_layers", True),
        (DENSE | {"model_type": "novel", "expert_total": 8}, "", "expert_total", False),
        ({"model_type": "novel"}, "", "'novel' architecture", False),
        (DENSE | {"layer_types": ["holographic"] * 10}, "", "'holographic'", False),
        (DENSE, "--kv-cache-dtype octave_k3v4", "octave_k3v4 cache", False),
        (DENSE, "--spec-method eagle3 --spec-model ./absent --spec-tokens 2", "draft model", True),
        (LARGE, "--offload-group-size 4", "--offload-group-size", True),
    ],
)
def test_what_cannot_be_sized_is_unknown_and_blocks_nothing(
    plan, config, flags, cause, has_figures
):
    planned = plan(config, flags, exit=0)
    assert planned["verdict"] == "unknown"
    assert cause in planned["reason"]
    assert (planned["weights_bytes"] is not None) == has_figures
    assert planned.keys() == plan(DENSE).keys()


def test_the_emulator_plans_in_host_memory(plan):
    tiny = DENSE | {"hidden_size": 256, "intermediate_size": 512, "vocab_size": 1024}
    planned = plan(tiny, "--emulate --max-model-len 1024", gpu=None)
    assert (planned["gpus"][0]["name"], planned["block_size"]) == ("Host RAM", 128)
    assert GIB // 4 - planned["kv_cache_bytes"] < planned["request_bytes"] / 8


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_the_text_fits_the_terminal_and_keeps_its_terms_apart(cli, folder, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.chdir(folder(LARGE, "[bold]model").parent)
    text = cli("plan-memory", "[bold]model", "--gpu", "rtx4090", "-pp", "2", exit=6).stdout
    assert max(map(len, text.splitlines())) <= columns
    assert text.startswith("[bold]model\n")
    assert text.count("Other processes") == 2
    for term in ("Context", "Output limit", "Batch size", "Concurrency", "Does not fit."):
        assert f"\n{term} " in text
    assert "\n  --kv-cache-dtype fp8\n" in text
    assert "(between" in text
    assert "\x1b" not in text


def test_a_model_that_cannot_be_sized_still_lists_its_gpus(plan):
    planned = plan(DENSE, "--kv-cache-dtype octave_k3v4", exit=0)
    [gpu] = planned["gpus"]
    assert (gpu["name"], gpu["verdict"], gpu["kv_cache_bytes"]) == ("RTX 4090", "unknown", None)
    assert gpu.keys() == plan(DENSE)["gpus"][0].keys()


def test_a_context_of_32k_is_told_why_it_falls_short(plan):
    [warning] = plan(DENSE, "--max-model-len 32k --reasoning-parser qwen3")["warnings"]
    assert "32K as 32,768" in warning


def test_the_verdict_and_its_reason_come_from_the_range(plan):
    flags = "--gpu-memory 9GiB --max-model-len"
    config = DENSE | {"max_position_embeddings": 2**20}
    low, high = plan(config, flags, "64K")["kv_cache_tokens_range"]
    plans = [plan(config, flags, n) for n in (low - 64, low, high - 64, high)]
    assert [each["verdict"] for each in plans] == ["fits", "tight", "tight", "does-not-fit"]
    assert f"(between {low * 20480 / MIB:.0f} MiB and" in plans[1]["reason"]


def connector(name):
    return f"--kv-transfer-config.kv_connector {name}"


@pytest.mark.parametrize(
    ("config", "gpu", "flags", "named"),
    [
        (configs.SINKS | {"quantization_config": {"quant_method": "mxfp4"}}, "t4", "", "MXFP4"),
        (DENSE, "t4", "--dtype bfloat16", "bfloat16"),
        (GEMMA3, "h100", "--dtype half", "float16"),
        (configs.MAMBA, "h100", "--disable-hybrid-kv-cache-manager", "hybrid cache manager"),
        (configs.DELTA, "h100", connector("LMCacheConnectorV1"), "hybrid cache manager"),
    ],
)
def test_no_saving_is_offered_for_a_launch_that_vllm_refuses(plan, config, gpu, flags, named):
    planned = plan(config, flags, gpu=gpu, exit=6)
    assert named in planned["reason"]
    assert planned["changes"] == []


def test_a_model_that_cannot_use_float16_runs_in_float32_on_a_card_without_bfloat16(plan):
    def weights(config, gpu):
        return plan(config, gpu=gpu)["weights_bytes"]

    assert weights(GEMMA3, "t4") == pytest.approx(2 * weights(GEMMA3, "l4"), rel=0.01)
    assert weights(DENSE, "t4") == weights(DENSE, "l4")


@pytest.mark.parametrize(
    ("flags", "windows_kept"),
    [
        (connector("LMCacheConnectorV1"), False),
        (connector("NixlConnector"), True),
        (f"{connector('NixlConnector')} --vllm-version 0.21", False),
    ],
)
def test_a_connector_can_make_every_layer_cache_the_whole_context(plan, flags, windows_kept):
    whole = plan(GEMMA3, "--disable-hybrid-kv-cache-manager")["request_bytes"]
    assert (plan(GEMMA3, flags)["request_bytes"] < whole) == windows_kept


def test_experts_are_not_cut_inside_an_fp8_block(plan):
    old = "--vllm-version 0.28 -tp 4"
    assert "--enable-expert-parallel" in plan(NARROW_EXPERTS, old, exit=6)["reason"]
    for flags in (f"{old} --enable-expert-parallel", "--vllm-version 0.29 -tp 4"):
        assert plan(NARROW_EXPERTS, flags)["verdict"] == "fits"


def test_more_gpus_are_offered_in_a_shape_that_keeps_fp8_blocks_whole(plan):
    large = NARROW_EXPERTS | {"num_experts": 600}
    last = plan(large, "--vllm-version 0.28", exit=6)["changes"][-1]
    assert last["flags"] == "--tensor-parallel-size 2 --pipeline-parallel-size 2"
