"""Launches that vLLM refuses, or changes, for reasons other than room."""

import pytest

from tests.memory import configs
from tests.memory.configs import DENSE, GEMMA3

BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
NARROW_EXPERTS = configs.EXPERTS | BLOCKS | {"moe_intermediate_size": 768}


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
