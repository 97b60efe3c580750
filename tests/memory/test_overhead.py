"""What each release and card holds besides weights and cache."""

import pytest

from modelctl.memory.units import MIB
from tests.memory import configs
from tests.memory.configs import DENSE

WORDY = DENSE | {"vocab_size": 151936}
WARM = "--compile-cache warm"


def test_from_033_the_sampler_is_profiled_with_three_copies_in_fp32(plan):
    flags = f"{WARM} --enforce-eager --max-num-batched-tokens 1024 --vllm-version"
    before, after = (plan(WORDY, flags, version, gpu="h100") for version in ("0.32", "0.33"))
    assert after["overhead_bytes"] - before["overhead_bytes"] == 1024 * 151936 * 12


@pytest.mark.parametrize(
    ("config", "version", "counted"),
    [(DENSE, "0.21", True), (DENSE, "0.25", False), (configs.EXPERTS, "0.25", True)],
)
def test_the_v2_runner_did_not_count_its_graphs_at_first(plan, config, version, counted):
    planned = plan(config, f"--vllm-version {version}")
    graphs = planned["overhead_bytes"] - planned["activation_bytes"]
    assert graphs == planned["cuda_graph_bytes"] * counted


def test_graphs_follow_the_model_and_the_card(plan):
    def graphs(config, gpu, version, flags=""):
        return plan(config, f"--vllm-version {version} {flags}", gpu=gpu)["cuda_graph_bytes"]

    usual, wide = "--max-cudagraph-capture-size 512", "--max-cudagraph-capture-size 1024"
    assert graphs(configs.SINKS, "h100", "0.32") == graphs(configs.SINKS, "h100", "0.32", wide)
    assert graphs(DENSE, "h100", "0.32") == graphs(DENSE, "h100", "0.32", usual)
    assert graphs(DENSE, "b200", "0.32") == graphs(DENSE, "b200", "0.32", wide)
    assert graphs(DENSE, "b200", "0.35") > graphs(DENSE, "b200", "0.35", wide)
    assert graphs(DENSE, "h100", "0.32", wide) > graphs(DENSE, "h100", "0.32", usual)


def test_sparse_mla_reserves_padded_queries_and_prefill_buffers(plan):
    def held(flags, tokens=8192):
        planned = plan(configs.SPARSE, f"{flags} --max-num-batched-tokens {tokens}", gpu="h200")
        return planned["weights_bytes"]  # vLLM logs them with the weights.

    assert held("-tp 2") - held("-tp 2", tokens=4096) == 4096 * 64 * 576 * 2
    for tensor, prefilled in ((1, 5 * 8192), (2, 0)):  # 32 heads on a GPU, and then 16.
        fp8 = f"--kv-cache-dtype fp8 -tp {tensor} --max-model-len"
        assert held(f"{fp8} 16K") - held(f"{fp8} 8K") == prefilled * 576 * 2


def test_gated_delta_layers_stage_a_state_for_each_sequence_with_prefix_caching(plan):
    cached, uncached = (
        plan(configs.DELTA, f"--language-model-only --{word}-prefix-caching")["overhead_bytes"]
        for word in ("enable", "no-enable")
    )
    layers = configs.DELTA_LAYERS
    state = layers["linear_num_value_heads"] * layers["linear_value_head_dim"]
    state *= layers["linear_key_head_dim"]
    assert cached - uncached == 256 * state * 4


def test_only_cards_on_nvswitch_pay_for_multicast_buffers(plan):
    slot, switch = (plan(DENSE, "-tp 2", gpu=gpu) for gpu in ("h100-pcie", "h100"))
    assert switch["overhead_bytes"] - slot["overhead_bytes"] > 500 * MIB


MTP = '--speculative-config {"method":"mtp","num_speculative_tokens":3}'


def drafting_cost(plan, flags, config=configs.DELTA, gpu="rtx4090"):
    drafted, plain = (
        plan(config, f"--enforce-eager {flags} {more}", gpu=gpu) for more in (MTP, "")
    )
    return drafted["overhead_bytes"] - plain["overhead_bytes"]


@pytest.mark.parametrize(
    ("version", "copies"), [("0.22", 0), ("0.26", 0), ("0.31", 2), ("0.36", 2)]
)
def test_a_drafter_costs_only_the_buffers_that_the_release_counts(plan, version, copies):
    flags = f"--vllm-version {version} --max-num-seqs 2 --max-num-batched-tokens 4096"
    assert drafting_cost(plan, flags) == copies * 4096 * DENSE["hidden_size"] * 2


@pytest.mark.parametrize(("version", "gpu"), [("0.27", "rtx4090"), ("0.22", "dgx-spark")])
def test_it_costs_more_where_pinned_blocks_or_the_hosts_memory_count(plan, version, gpu):
    assert drafting_cost(plan, f"--vllm-version {version} --max-num-seqs 2", gpu=gpu) > 1024 * MIB


def test_warm_up_checks_a_whole_batch_of_drafts(plan):
    wordy = configs.DELTA | {"text_config": configs.DELTA["text_config"] | {"vocab_size": 151936}}
    flags = "--language-model-only --max-num-seqs 1024 --max-num-batched-tokens 8192"
    words, states = 1024 * 151936, 8192 * DENSE["hidden_size"] * 2
    verifier, sampler = 4 * words * 2 + 1024 * MIB, 14 * words
    assert drafting_cost(plan, flags, wordy, "h100") == verifier - sampler + states
    assert drafting_cost(plan, f"{flags} --vllm-version 0.33", wordy, "h100") == states
