"""A plan's speed: worked figures, each mechanism, and what cannot be known."""

import json
import re

import pytest

from modelctl.memory.cards import CARDS, NAMEPLATES, card
from modelctl.memory.gpus import Gpu
from modelctl.memory.speed import rough
from modelctl.memory.speed.hardware import card_speed
from modelctl.memory.speed.steps import Efficiency
from modelctl.memory.units import GIB
from tests.memory import configs
from tests.memory.configs import AWQ, DENSE, EXPERTS, LARGE, LATENT, MAMBA, WINDOWED

EACH, TOTAL, FIRST = "tokens_per_second_each", "tokens_per_second_total", "first_token_seconds"
LAYERS = 10 * 4096 * (5120 + 4096 + 3 * 16384)
"""The values in the layers of DENSE."""
LONG = "--users 16 --prompt-tokens 12000 --output-tokens 4000"
PIECEWISE = '--compilation-config {"cudagraph_mode":"PIECEWISE"}'
FITTED = Efficiency()


@pytest.fixture
def speed(plan):
    return lambda *given, **options: plan(*given, **options)["speed"]


def test_one_user_waits_for_the_weights_and_the_head_but_not_the_embedding(speed):
    reading = 2 * (LAYERS + 64000 * 4096) / (300e9 * FITTED.bandwidth)
    planned = speed(DENSE, "--prompt-tokens 10 --output-tokens 100", gpu="l4")
    assert 1 / planned[EACH] == pytest.approx(reading + 100 * FITTED.kernel, rel=0.01)
    assert planned["bound"] == "bandwidth"
    assert planned[f"{EACH}_range"][1] < 1 / (reading * FITTED.bandwidth)


def test_a_long_prompt_waits_for_arithmetic_with_attentions_square(speed):
    tokens = 40000
    flops = 2 * LAYERS * tokens + 10 * 4 * 4096 * tokens**2 / 2
    planned = speed(DENSE, f"--prompt-tokens {tokens}", gpu="a100")
    assert planned[FIRST] == pytest.approx(flops / (312e12 * FITTED.arithmetic), rel=0.05)


def test_offloaded_weights_cross_pcie_at_every_step(speed):
    planned = speed(LARGE, "--max-model-len 4K --cpu-offload-gb 10")
    assert 1 / planned[EACH] == pytest.approx(10 * GIB / (31.5e9 * FITTED.link), rel=0.03)
    assert planned["bound"] == "offload"


@pytest.mark.parametrize(
    ("slow", "quick", "key", "times"),
    [
        ((DENSE, "", "l4"), (DENSE, "", "rtx4090"), EACH, 3),
        ((DENSE, "", "l4"), (DENSE | {"quantization_config": AWQ}, "", "l4"), EACH, 2.5),
        ((DENSE, "--dtype float32", "l4"), (DENSE, "", "l4"), EACH, 1.9),
        ((DENSE, "", "l4"), (EXPERTS, "", "l4"), EACH, 1.8),
        ((DENSE, LONG, "h100"), (DENSE, f"{LONG} --kv-cache-dtype fp8", "h100"), EACH, 1.15),
        ((DENSE, LONG, "h100"), (WINDOWED, LONG, "h100"), EACH, 1.3),
        ((DENSE, "--enforce-eager", "h200"), (DENSE, "", "h200"), EACH, 2),
        ((DENSE, f"-tp 8 {PIECEWISE}", "h200"), (DENSE, "-tp 8", "h200"), EACH, 1.3),
        ((EXPERTS, "-tp 4 -ep", "l4"), (EXPERTS, "-tp 4", "l4"), EACH, 1.1),
        ((LARGE, "", "h100"), (LARGE, "-tp 2", "h100"), EACH, 1.4),
        ((LARGE, "--users 64", "h100"), (LARGE, "--users 64 -dp 4", "h100"), TOTAL, 1.4),
        ((DENSE, "--users 32 --prompt-tokens 4000 --output-tokens 100", "l4"),
         (DENSE, "--users 32 --prompt-tokens 2000 --output-tokens 4100", "l4"), EACH, 2.5),
    ],
)  # fmt: skip
def test_what_is_quicker(speed, slow, quick, key, times):
    slower, quicker = (speed(config, flags, gpu=gpu)[key] for config, flags, gpu in (slow, quick))
    assert quicker > times * slower


@pytest.mark.parametrize(
    ("gpu", "flags", "gain"),
    [("l40s", "", 2), ("a40", "", 1), ("l40s", "--linear-backend marlin", 1)],
)
def test_fp8_multiplies_quicker_only_where_the_card_and_the_kernel_can(speed, gpu, flags, gain):
    plain, narrow = (
        speed(DENSE, f"--prompt-tokens 8000 --max-num-batched-tokens 8K {more}", gpu=gpu)[FIRST]
        for more in ("", f"--quantization fp8 {flags}")
    )
    assert plain / narrow == pytest.approx(gain, rel=0.25)


def test_unpacking_weights_holds_back_only_the_cards_with_quick_memory(speed):
    def gain(gpu):
        packed = speed(LARGE | {"quantization_config": AWQ}, gpu=gpu)
        return packed[EACH] / speed(LARGE, gpu=gpu)[EACH]

    assert gain("h200") < 0.75 * gain("rtx4090")


def test_users_who_queue_for_their_prompts_do_not_slow_the_answers(speed):
    flags = "--prompt-tokens 3000 --output-tokens 16 --users"
    some, many = (speed(DENSE, flags, users, gpu="h200") for users in (100, 800))
    assert many[TOTAL] == pytest.approx(some[TOTAL], rel=0.03)
    assert many[FIRST] > 8 * some[FIRST]


def test_a_cache_that_holds_no_request_serves_no_table_of_users(speed):
    planned = speed(LARGE, "--users 3", gpu="rtx3060")
    assert (planned["most_users"], [row["users"] for row in planned["by_users"]]) == (0, [1, 3])


def test_a_figure_has_two_digits():
    assert [rough(n) for n in (0.996, 9.96, 0.0123, 12345)] == ["1.0", "10", "0.012", "12,000"]


def test_a_batch_reads_more_experts_and_the_same_dense_weights(speed):
    def kept(config):
        rows = speed(config, "--prompt-tokens 1 --output-tokens 100 --users 16")["by_users"]
        return next(row[EACH] for row in rows if row["users"] == 16) / rows[0][EACH]

    assert kept(EXPERTS) < 0.6 < 0.9 < kept(DENSE)


def test_the_context_costs_recurrent_and_latent_layers_less(speed):
    def added(config):
        flags = "--users 8 --prompt-tokens 1 --max-num-seqs 8 --output-tokens"
        short, long = (1 / speed(config, flags, n, gpu="h200")[EACH] for n in (2000, 16000))
        return long - short

    assert 0 < added(MAMBA) < added(DENSE) / 2
    assert 0 < added(LATENT) < added(DENSE) * 0.7


def test_a_copied_kv_head_is_read_by_every_gpu(speed):
    def reading(gpus):
        flags = f"-tp {gpus} --users 8 --prompt-tokens 1 --output-tokens"
        short, long = (1 / speed(DENSE, flags, n, gpu="h100")[EACH] for n in (2000, 42000))
        return long - short

    assert reading(2) / reading(4) == pytest.approx(2, rel=0.05)
    assert reading(4) / reading(8) == pytest.approx(1, rel=0.05)


def test_pcie_bounds_a_wide_launch_where_nvlink_does_not(speed):
    flags = "-tp 8 --users 32 --output-tokens 200"
    assert speed(LARGE, flags, gpu="h100-nvl")["bound"] == "link"
    assert speed(LARGE, flags, gpu="h100")["bound"] != "link"


def test_pipeline_stages_serve_more_users_and_no_one_quicker(speed):
    one, two = (speed(LARGE, f"-pp {n} --users 64", gpu="h100") for n in (1, 2))
    assert two["by_users"][0][EACH] == pytest.approx(one["by_users"][0][EACH], rel=0.01)
    assert two[TOTAL] > 1.2 * one[TOTAL]
    one, two = (speed(LARGE, f"-pp {n} --prompt-tokens 30000", gpu="a100") for n in (1, 2))
    assert two[FIRST] == pytest.approx(one[FIRST] / 2, rel=0.1)


def test_the_table_ends_where_the_cache_is_full_and_more_users_wait(plan):
    flags = "--max-model-len 8K --prompt-tokens 3000 --output-tokens 1096"
    planned = plan(LARGE, flags)
    most, rows = planned["speed"]["most_users"], planned["speed"]["by_users"]
    assert {"context": 4096, "requests": most} in planned["requests_at"]
    assert (rows[0]["users"], rows[-1]["users"]) == (1, most)
    for key, rises in ((EACH, False), (TOTAL, True), (FIRST, True)):
        assert [row[key] for row in rows] == sorted((row[key] for row in rows), reverse=not rises)
    some, more = (plan(LARGE, flags, "--users", n * most)["speed"] for n in (2, 4))
    assert (some["bound"], some[TOTAL]) == ("cache", more[TOTAL])
    assert more[FIRST] > 2 * some[FIRST] > 20 * rows[-1][FIRST]


def test_the_batch_limit_bounds_it_too(speed):
    planned = speed(DENSE, "--max-num-seqs 4 --users 9")
    assert (planned["bound"], planned["running"], planned["most_users"]) == ("max-num-seqs", 4, 4)


MODELS = {n: c for n, c in vars(configs).items() if isinstance(c, dict) and "model_type" in c}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_every_kind_of_model_has_ranges_whatever_the_verdict(speed, name):
    planned = speed(MODELS[name], "--users 3 --prompt-tokens 500 --output-tokens 1", gpu="rtx3060")
    for row in (planned, *planned["by_users"]):
        for key in (EACH, TOTAL, FIRST):
            low, high = row[f"{key}_range"]
            assert 0 < low < row[key] < high


@pytest.mark.parametrize(
    ("flags", "gpu", "why"),
    [
        ("--gpu-memory 24GiB", None, "Name the card"),
        ("--emulate", None, "emulator"),
        ("--spec-method ngram --spec-tokens 3", "h100", r"acceptance.*Without the draft.* to "),
        ("-tp 2 --nnodes 2", "h100", "network"),
        ("-tp 16", "h100", "network"),
        ("--quantization bitsandbytes", "h100", "kernels of bitsandbytes"),
        ("--quantization gguf", "h100", "kernels of gguf"),
    ],
)
def test_what_cannot_be_known_has_a_reason_and_no_figure(speed, flags, gpu, why):
    planned = speed(DENSE, flags, gpu=gpu)
    assert re.search(why, planned["unknown_reason"])
    assert {planned[key + end] for key in (EACH, TOTAL, FIRST) for end in ("", "_range")} == {None}
    assert planned["by_users"] == []


@pytest.mark.parametrize(
    ("name", "gib", "bandwidth"),
    [
        ("NVIDIA GeForce RTX 4090", 23.5, 1008),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 15.6, None),
        ("NVIDIA GeForce RTX 3060", 11.6, 360),
        ("NVIDIA GeForce RTX 3060", 7.7, 240),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 15.6, 672),
        ("NVIDIA H100 80GB HBM3", 79.2, 3350),
        ("NVIDIA H100 PCIe", 79.2, 2000),
        ("NVIDIA H100 NVL", 93.1, 3900),
        ("NVIDIA A100-SXM4-40GB", 39.5, 1555),
        ("NVIDIA A100 80GB PCIe", 79.2, 1935),
        ("NVIDIA RTX 6000 Ada Generation", 47.4, 960),
        ("NVIDIA RTX 5000 Ada Generation Laptop GPU", 15.6, None),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 95, 1597),
        ("Quadro RTX 6000", 23.5, 672),
        ("Tesla T4", 14.6, 320),
        ("NVIDIA GB10", 121.6, 273),
    ],
)
def test_a_card_is_known_by_its_whole_name(name, gib, bandwidth):
    found = card_speed(Gpu(0, "GPU-0", name, int(gib * GIB), 0))
    assert (found and found.bandwidth) == bandwidth


def test_every_card_that_can_be_named_has_a_speed():
    sized = (f"{t} {gb}GB" for cards in NAMEPLATES.values() for t in cards for gb in cards[t])
    assert [name for name in (*CARDS, *sized) if not card_speed(card(name, None))] == []


def test_this_machines_card_is_recognised_or_named_as_unknown(speed, nvml):
    nvml.add()
    assert "NVIDIA Test Card" in speed(DENSE, gpu=None)["unknown_reason"]
    nvml.name = "NVIDIA GeForce RTX 4090"
    assert speed(DENSE, gpu=None)[EACH] == speed(DENSE)[EACH]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--users 0", "--users"),
        ("--users many", "--users"),
        ("--prompt-tokens -1", "--prompt-tokens"),
        ("--output-tokens 0", "--output-tokens"),
        ("--max-model-len 4K --prompt-tokens 4096", "context of 4,096"),
        ("--max-model-len 4K --prompt-tokens 4000 --output-tokens 97", "context of 4,096"),
    ],
)
def test_a_bad_load_is_refused(plan, flags, said):
    assert said in plan(DENSE, flags, exit=2)["error"]["message"]


@pytest.mark.parametrize(
    ("flags", "lengths"),
    [
        ("", (1024, 1024)),
        ("--max-model-len 512", (256, 256)),
        ("--output-tokens 49900", (100, 49900)),
    ],
)
def test_lengths_that_are_not_given_fit_the_context(speed, flags, lengths):
    planned = speed(DENSE, flags)
    assert (planned["prompt_tokens"], planned["output_tokens"]) == lengths


def test_each_piece_of_advice_has_the_speed_of_the_launch_that_it_makes(plan, speed):
    planned = plan(LARGE, "--max-model-len 16K", gpu="rtx3060")
    for change in planned["changes"]:
        assert (
            change[EACH]
            == speed(LARGE, f"--max-model-len 16K {change['flags']}", gpu="rtx3060")[EACH]
        )
        assert "tokens a second" in change["cost"]
    [offloading] = (change for change in planned["changes"] if "offload" in change["flags"])
    assert offloading["cost"].endswith(f"{rough(planned['speed'][EACH] - offloading[EACH])} fewer")
    narrow, narrower = (each[EACH] for each in planned["quantizations"])
    assert planned["speed"][EACH] < narrow < narrower


def test_advice_that_limits_the_batch_costs_many_users_and_not_one(plan):
    planned = plan(configs.THINKING, "--users 64 --prompt-tokens 10 --output-tokens 100", gpu="l4")
    [cost] = (each["cost"] for each in planned["changes"] if each["flags"].endswith("-seqs 8"))
    assert re.search(r"as before; 64 users share .* tokens a second, about \d+ fewer$", cost)


def test_the_text(cli, folder):
    printed = cli("plan-memory", folder(DENSE), "--gpu", "l4", "--users", 3, exit=0).stdout
    assert re.search(r"Speed +\d+ to \d+ tokens a second for one user", printed)
    assert re.search(r"\n +3 +\d+ to \d+ +\d+ to \d+ +\d+ to \d+ ms +bandwidth\n", printed)


@pytest.fixture
def saved(home, folder, nvml):
    nvml.add()
    nvml.name = "NVIDIA L4"
    for name, config in (("small", DENSE), ("large", LARGE)):
        model = json.dumps(str(folder(config)))
        home.write(home.server_file(name), f'model = {model}\nprofile = "action"')


def test_a_profiles_budgets_in_seconds_on_each_server(cli, saved):
    large, small = cli("profiles", "action", "--json", exit=0).json()["seconds"]
    assert [each["tokens"] for each in small["budgets"]] == [128, 256, 512, 1024, 2048]
    each = cli("plan-memory", "small", "--output-tokens", 2048, "--json").json()["speed"][EACH]
    assert small["budgets"][-1]["seconds"] == pytest.approx(2048 / each, rel=0.001)
    assert large["budgets"][-1]["seconds"] > 2.5 * small["budgets"][-1]["seconds"]


def test_a_servers_name_stands_for_its_profile(cli, saved, nvml):
    printed = cli("profiles", "small", "--effort", "high", exit=0).stdout
    assert re.search(r"action: 1,024 thinking.*\n 1,024 +\d+ to \d+ s\n$", printed, re.S)
    nvml.cards.clear()
    assert "The seconds on small are not known." in cli("profiles", "small", exit=0).stderr
