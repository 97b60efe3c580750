import pytest

from modelctl.memory.units import GIB
from tests.memory.configs import DELTA, DENSE, LLAMA, MAMBA, WINDOWED

# 15.5 GiB of weights, and 128 KiB of cache for each token.
LARGE = DENSE | {
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 2**18,
}


def first_flags(plan):
    return [change["flags"].split()[0] for change in plan["changes"]]


def test_the_parts_add_up_to_the_gpu(plan):
    [gpu] = plan(DENSE, exit=0)["gpus"]
    parts = ("weights", "overhead", "kv_cache", "cuda_context", "other_processes", "unused")
    assert sum(gpu[f"{part}_bytes"] for part in parts) == gpu["total_bytes"]


def test_the_verdict_follows_the_longest_context(plan):
    longest = plan(LARGE, exit=6)["longest_context"]
    verdicts = [
        plan(LARGE, f"--max-model-len {longest + more}")["verdict"]
        for more in (-8000, -100, 100, 8000)
    ]
    assert verdicts == ["fits", "tight", "tight", "does-not-fit"]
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
