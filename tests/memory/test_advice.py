"""The changes that a plan offers."""

import random

import pytest

from modelctl.memory.cards import CARDS
from modelctl.memory.gpus import Gpu
from modelctl.memory.units import GIB
from tests.memory import configs
from tests.memory.configs import LARGE

HUGE = LARGE | {"num_hidden_layers": 56}  # 26 GiB of weights.
FOUR_BITS = LARGE | {"num_hidden_layers": 128, "quantization_config": configs.AWQ}
GIVING_UP = ("--tensor-parallel-size", "--max-model-len")


def offers(plan):
    return [change["flags"] for change in plan["changes"]]


def test_what_keeps_the_card_and_the_context_comes_first_and_a_higher_fraction_last_of_those(plan):
    flags = "--gpu-memory-utilization 0.85 --vllm-version 0.35"
    context = plan(LARGE, flags)["longest_context"] + 1000
    assert [
        words.split()[0] for words in offers(plan(LARGE, f"{flags} --max-model-len {context}"))
    ] == [
        "--kv-cache-dtype",
        "--enforce-eager",
        "--gpu-memory-utilization",
        *GIVING_UP,
    ]


def test_changes_are_combined_and_each_is_needed(plan):
    flags = "--gpu-memory 21GiB --max-model-len 40K"
    first = plan(LARGE, flags, exit=6)["changes"][0]
    parts = [f"--{part}" for part in first["flags"].split("--")[1:]]
    assert first["verdict"] == "fits"
    assert len(parts) == len(first["cost"].split("; ")) > 1
    for left_out in parts:
        rest = first["flags"].replace(left_out, "")
        assert plan(LARGE, f"{flags} {rest}")["verdict"] != "fits"


@pytest.mark.parametrize(("version", "method"), [("0.19", "fp8"), ("0.35", "fp8_per_tensor")])
def test_weights_that_are_too_large_are_quantised_or_else_offloaded(plan, version, method):
    first, second, *_ = offers(plan(HUGE, f"--max-model-len 16K --vllm-version {version}"))
    assert first == f"--quantization {method}"
    assert "--cpu-offload-gb" in second
    assert "--quantization" not in second


@pytest.mark.parametrize(
    ("config", "gpu", "flags", "unsupported"),
    [
        (FOUR_BITS, "rtx4080", "", "--quantization"),
        (LARGE, "t4", "", "fp8"),
        (configs.SINKS | {"num_local_experts": 256}, "rtx3090", "", "--kv-cache-dtype"),
        (HUGE, "rtx3090", "--attention-backend TRITON_ATTN", "--kv-cache-dtype"),
        (HUGE, "dgx-spark", "--gpu-memory 32GiB", "--cpu-offload-gb"),
        (HUGE, "rtx4090", "--vllm-version 0.25", "--cpu-offload-gb"),
        (HUGE, "rtx3060", "--quantization fp8_per_tensor", "--cpu-offload-gb"),
    ],
)
def test_nothing_unsupported_is_offered(plan, config, gpu, flags, unsupported):
    offered = offers(plan(config, f"--max-model-len 32K {flags}", gpu=gpu, exit=6))
    assert offered
    assert unsupported not in " ".join(offered)


def test_gpus_and_ram_that_this_machine_lacks_are_not_offered(plan, nvml, monkeypatch):
    nvml.add()
    small_host = Gpu(0, "", "Host RAM", GIB, GIB)
    monkeypatch.setattr("modelctl.memory.advice.host", lambda: small_host)
    assert offers(plan(HUGE, "--max-model-len 16K", gpu=None)) == ["--quantization fp8_per_tensor"]
    nvml.add()
    assert "--tensor-parallel-size 2" in offers(plan(HUGE, "--max-model-len 16K", gpu=None))


@pytest.mark.slow
def test_every_offer_pasted_onto_the_same_command_gives_the_verdict_that_it_claimed(plan, folder):
    dice = random.Random(15)
    shapes = [LARGE, HUGE, FOUR_BITS, configs.DELTA, configs.GEMMA4, configs.MAMBA, configs.SPARSE]
    models, checked = list(map(folder, shapes)), 0
    settings = [
        ["--vllm-version 0.19", "--vllm-version 0.25", "--vllm-version 0.33", ""],
        ["--max-model-len 8K", "--max-model-len 40k", "--max-model-len auto", ""],
        ["--gpu-memory-utilization 0.7", "--gpu-memory-utilization 1", "", ""],
        ["--kv-cache-memory-bytes 100M", "--kv-cache-memory-bytes 40G", "", "", "", ""],
        ["--enable-lora", "-tp 2", "--max-num-seqs 700", "--compile-cache warm", ""],
    ]
    for _ in range(60):
        model, gpu = dice.choice(models), dice.choice(list(CARDS))
        flags = " ".join([f"--gpu-memory {dice.randint(8, 24)}GiB", *map(dice.choice, settings)])
        for change in plan(model, flags, gpu=gpu)["changes"]:
            again = plan(model, f"{flags} {change['flags']}", gpu=gpu, exit=0)
            claimed = change["verdict"], change["kv_cache_tokens"]
            assert (again["verdict"], again["kv_cache_tokens"]) == claimed, (gpu, flags, change)
            checked += 1
    assert checked > 60
