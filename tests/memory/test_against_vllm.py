"""Block counts and weights, held to the installed vLLM's own models and planning code."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from modelctl.memory.cards import card
from modelctl.memory.releases import NEWEST_RELEASE
from modelctl.memory.units import GIB
from modelctl.runtimes.vllm.emulation import ENV
from modelctl.servers.launch.planning import PlanOverrides, plan_model
from tests.conftest import require_vllm
from tests.memory import configs

pytestmark = pytest.mark.slow

COMMON = {"kv-cache-memory-bytes": 13 * GIB + 12345, "max-num-batched-tokens": 1500}
FP8 = {"kv-cache-dtype": "fp8"}
ADAPTERS = {"enable-lora": True, "max-loras": 6, "max-lora-rank": 128}
MTP = {"speculative-config": {"method": "mtp", "num_speculative_tokens": 3}}
MAMBA_BESIDE = configs.like(
    "falcon_h1",
    "FalconH1ForCausalLM",
    mamba_d_ssm=4096,
    mamba_n_heads=32,
    mamba_d_head=128,
    mamba_d_state=256,
    mamba_n_groups=2,
    mamba_d_conv=4,
)
CONVOLUTION = configs.like(
    "lfm2",
    "Lfm2ForCausalLM",
    head_dim=...,
    full_attn_idxs=[2, 5, 8],
    conv_L_cache=3,
    conv_dim=4096,
    block_dim=4096,
    tie_word_embeddings=True,
)
CONVOLUTION_EXPERTS = configs.like(
    "lfm2_moe",
    "Lfm2MoeForCausalLM",
    CONVOLUTION,
    full_attn_idxs=...,
    layer_types=["conv", "conv", "full_attention", "conv", "conv"] * 2,
    num_dense_layers=2,
    num_experts=16,
    num_experts_per_tok=4,
    moe_intermediate_size=1024,
)


def tp(size):
    return {"tensor-parallel-size": size}


def pp(size):
    return {"pipeline-parallel-size": size}


def drafted(method, config):
    return {"speculative-config": {"method": method, "model": config, "num_speculative_tokens": 3}}


def cached(dtype):
    return {"kv-cache-dtype": dtype}


def quantised(settings):
    return configs.DENSE | {"quantization_config": settings}


LAUNCHES = {
    "gqa": (configs.DENSE, {}),
    "mha, tied": (configs.DENSE | {"num_key_value_heads": 32, "tie_word_embeddings": True}, {}),
    "copied heads, fp8": (configs.DENSE, tp(8) | FP8),
    "uneven stages": (configs.DENSE, pp(4)),
    "small blocks, float32": (configs.DENSE, {"block-size": 16, "dtype": "float32"}),
    "longest context that fits": (
        configs.DENSE,
        {"max-model-len": -1, "kv-cache-memory-bytes": GIB // 3},
    ),
    "awq": (quantised(configs.AWQ) | {"dtype": "float16"}, {}),
    "fp8 with exclusions": (quantised(configs.FP8_CHANNELS), {}),
    "experts": (configs.EXPERTS, tp(2)),
    "whole experts": (configs.EXPERTS, tp(4) | {"enable-expert-parallel": True}),
    "mla": (configs.LATENT, tp(2)),
    "mla, mtp, fp8": (configs.LATENT, MTP | FP8),
    "mla, context parallel": (configs.LATENT, tp(4) | {"decode-context-parallel-size": 4}),
    "sparse mla": (configs.SPARSE, {}),
    "sparse mla, fp8": (configs.SPARSE, FP8),
    "all sliding": (configs.WINDOWED, {}),
    "half sliding": (configs.SINKS, {"async-scheduling": False}),
    "chunked": (configs.CHUNKED, {}),
    "padded groups, vision": (configs.GEMMA3, {}),
    "padded groups, stages": (configs.GEMMA3, pp(2) | {"max-model-len": 2000}),
    "no hybrid manager": (configs.GEMMA3, {"disable-hybrid-kv-cache-manager": True}),
    "two head sizes": (configs.GEMMA4, {}),
    "two head sizes, copied": (configs.GEMMA4, tp(4)),
    "shared kv": (configs.GEMMA4_SHARED, {}),
    "gated delta": (configs.DELTA, {}),
    "gated delta, mtp, fp8": (configs.DELTA, MTP | FP8 | tp(2)),
    "gated delta, text only": (configs.DELTA, {"language-model-only": True, "block-size": 16}),
    "gated delta, uncached": (configs.DELTA_EXPERTS, {"enable-prefix-caching": False}),
    "kimi delta": (configs.KIMI_DELTA, {"max-num-seqs": 128}),
    "mamba": (configs.MAMBA, {}),
    "mamba, split": (configs.MAMBA, tp(2) | {"mamba-ssm-cache-dtype": "float16"}),
    "mamba, one group copied": (configs.GRANITE_MAMBA, tp(2)),
    "mamba beside attention": (MAMBA_BESIDE, tp(2)),
    "convolution": (CONVOLUTION, {}),
    "convolution, experts": (CONVOLUTION_EXPERTS, tp(2)),
    "per-token int4": (configs.DENSE, cached("int4_per_token_head")),
    "per-token fp8, gated delta": (configs.DELTA_EXPERTS, cached("fp8_per_token_head")),
    "turboquant": (configs.DENSE, cached("turboquant_k3v4_nc")),
    "nvfp4": (configs.DENSE, cached("nvfp4")),
    "fp8 windows": (configs.SINKS, cached("nvfp4_swa_fp8")),
    "fp8 windows, small blocks": (configs.GEMMA3, cached("nvfp4_swa_fp8") | {"block-size": 16}),
    "fp8 windows, two head sizes": (configs.GEMMA4, cached("nvfp4_4over6_swa_fp8")),
    "fp8 windows, two head sizes, copied": (configs.GEMMA4, cached("nvfp4_swa_fp8") | tp(4)),
    "fp8 windows only": (configs.WINDOWED, cached("nvfp4_swa_fp8")),
    "ergo": (configs.ERGO, tp(2)),
    "lora": (configs.DENSE, ADAPTERS | tp(2)),
    "lora, fully sharded": (configs.DENSE, ADAPTERS | {"fully-sharded-loras": True} | tp(4)),
    "layers kept in 16 bits": (configs.DENSE, FP8 | {"kv-cache-dtype-skip-layers": ["0", "9"]}),
    "draft model": (configs.DENSE, drafted("draft_model", configs.SMALL_DRAFT)),
    "eagle": (configs.LLAMA, drafted("eagle", configs.EAGLE)),
    "eagle3": (configs.DENSE, drafted("eagle3", configs.EAGLE3)),
    "eagle3, gated delta": (configs.DELTA_EXPERTS, drafted("eagle3", configs.EAGLE3)),
    "dflash": (configs.DENSE, drafted("dflash", configs.DFLASH)),
    "compressed": (configs.COMPRESSED, FP8 | {"block-size": 256}),
}


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    def write(config):
        folder = tmp_path_factory.mktemp("model")
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)

    def with_draft(flags):
        asked = flags.get("speculative-config", {})
        draft = {"speculative-config": asked | {"model": write(asked.get("model"))}}
        return flags | draft if "model" in asked else flags

    return {
        name: (write(config), COMMON | with_draft(flags))
        for name, (config, flags) in LAUNCHES.items()
    }


@pytest.fixture(scope="module")
def answers(launches, tmp_path_factory):
    require_vllm()
    path = tmp_path_factory.mktemp("oracle") / "answers.json"
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("vllm_oracle.py"), path],
        input=json.dumps(launches),
        env=os.environ | ENV | {"HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", LAUNCHES)
def test_blocks_are_equal_and_weights_are_within_a_percent(name, launches, answers):
    expected = dict(answers[name])
    assert "error" not in expected, expected["error"]
    weights = expected.pop("weights_bytes")

    planned = plan_model(
        *launches[name], PlanOverrides(card("l40s", None), release=NEWEST_RELEASE)
    ).to_json()

    assert {key: planned[key] for key in expected} == expected
    assert planned["weights_bytes"] == pytest.approx(weights, rel=0.01)
