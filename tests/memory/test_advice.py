"""The changes that a plan offers."""

import json
import math
import random

import pytest

from modelctl.checkpoint import Checkpoint, hub
from modelctl.errors import BadInput
from modelctl.memory.cards import CARDS, card, usable_gib
from modelctl.memory.gpus import Gpu
from modelctl.memory.units import GIB
from modelctl.servers.launch import planning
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
    offered = offers(plan(LARGE, f"{flags} --max-model-len {context}"))
    expected = ["--kv-cache-dtype", "--enforce-eager", "--gpu-memory-utilization", *GIVING_UP]
    assert all(flag in words for flag, words in zip(expected, offered, strict=True))


def test_a_shorter_context_is_combined_with_the_savings_that_make_it_useful(plan):
    judged = plan(configs.THINKING_AWQ, exit=6)
    first = judged["changes"][0]
    assert 20_000 < first["max_model_len"] < 22_000
    for words in ("--max-num-seqs 4", "--kv-cache-dtype fp8", "--enforce-eager"):
        assert words in first["flags"]
    assert plan(configs.THINKING_AWQ, first["flags"])["verdict"] == "fits"
    assert min(change["max_model_len"] for change in judged["changes"]) >= 16384
    assert (judged["start_choice"], judged["quantizations"]) == (None, [])


@pytest.mark.parametrize(
    ("gpu", "formats"),
    [
        ("rtx2080ti", ["AWQ"]),
        ("rtx4090", ["FP8", "AWQ"]),
        ("rtx5070ti", ["NVFP4", "AWQ"]),
        ("rtx2060", []),
    ],
)
def test_quantisations_are_named_that_fit_and_run_on_that_card(plan, gpu, formats):
    model = configs.THINKING | {"num_hidden_layers": 36 if gpu == "rtx2080ti" else 72}
    named = plan(model, gpu=gpu, exit=6)["quantizations"]
    assert [each["formats"][0] for each in named] == formats


def test_the_hubs_checkpoints_in_those_formats_are_named(monkeypatch):
    class OnTheHub:
        def read(self, filename, limit):
            config = configs.THINKING | {"num_hidden_layers": 128}
            return json.dumps(config).encode() if filename == "config.json" else None

        def filenames(self):
            return ["config.json"]

    listed = [
        hub.QuantisedCheckpoint("fan/big-AWQ-GGUF", ("gguf",)),
        hub.QuantisedCheckpoint("fan/big-small", ("gptq", "4-bit")),
        hub.QuantisedCheckpoint("lab/big-GPTQ-Int8", ("gptq",)),
        hub.QuantisedCheckpoint("lab/big-FP8", ()),
        hub.QuantisedCheckpoint("lab/big-AWQ", ()),
    ]
    monkeypatch.setattr(hub, "quantised_checkpoints", lambda model, environ: listed)
    monkeypatch.setattr(planning, "open_as_launched", lambda *_: Checkpoint("lab/big", OnTheHub()))
    assumed = planning.PlanOverrides(card("rtx4090", None), release=(0, 36, 0), search_hub=True)
    (fit,) = planning.plan_model("lab/big", {}, assumed).quantizations
    assert fit.checkpoints == ("lab/big-AWQ", "fan/big-small")


@pytest.mark.parametrize(
    ("name", "nameplate", "capability"),
    [
        ("rtx4070", 12, (8, 9)),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 16, (8, 9)),
        ("rtx4060ti", 8, (8, 9)),
        ("rtx4060ti-16gb", 16, (8, 9)),
        ("RTX 3060 12GB", 12, (8, 6)),
        ("2080ti", 11, (7, 5)),
        ("RTX 4000 Ada Generation", 20, (8, 9)),
    ],
)
def test_cards_are_known_by_the_names_that_people_write(name, nameplate, capability):
    gpu = card(name, None)
    assert nameplate - 0.6 < gpu.total_bytes / GIB < nameplate - 0.3
    assert gpu.capability == capability


@pytest.mark.parametrize("key", ["rtx3060", "rtx3090", "rtx4080", "rtx4090", "rtx5080", "rtx5090"])
def test_the_rule_for_a_cards_size_gives_the_reported_ones(key):
    _, gib, capability = CARDS[key]
    assert usable_gib(math.ceil(gib), capability) == pytest.approx(gib, abs=0.05)


@pytest.mark.parametrize("name", ["rtx4050", "rtx4090ti", "v100", "a10", "l40", "gtx1080"])
def test_another_card_is_never_suggested_as_a_spelling(name):
    with pytest.raises(BadInput) as refusal:
        card(name, None)
    assert "Did you mean" not in refusal.value.hint


def test_changes_are_combined_and_each_is_needed(plan):
    flags = "--gpu-memory 21GiB --max-model-len 40K"
    first = plan(LARGE, flags, exit=6)["changes"][0]
    parts = [f"--{part}" for part in first["flags"].split("--")[1:]]
    assert first["verdict"] == "fits"
    assert len(parts) == len(first["cost"].split("; ")[:-1]) > 1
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
    monkeypatch.setattr("modelctl.memory.savings.host", lambda: small_host)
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
