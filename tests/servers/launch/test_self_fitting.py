"""What `start` and `add` change to make a model fit. NVML is simulated, and nothing is launched."""

import json

import pytest

from modelctl.memory.units import GIB
from modelctl.servers.definition import store
from modelctl.servers.launch.prepare import _rehearsed
from tests.memory.configs import THINKING, THINKING_AWQ
from tests.support.processes import free_port

CONTEXT = "max-model-len"


@pytest.fixture
def run(cli, seven_b, stand_in, nvml):
    def run(verb, config, *args, exit=0):
        (seven_b / "config.json").write_text(json.dumps(config))
        parser = ["--reasoning-parser", "qwen3", "--plain"]
        words = [*parser, "--name", "a", "--port", free_port()] if verb != "plan-memory" else []
        return cli(verb, seven_b, *words, *args, "--json", exit=exit).json()

    return run


def test_the_longest_context_that_fits_is_foretold_taken_told_and_saved(run, nvml):
    nvml.add()
    judged = run("plan-memory", THINKING, exit=None)
    context = judged["start_choice"]["max_model_len"]
    assert judged["verdict"] != "fits"
    assert run("plan-memory", THINKING, f"--{CONTEXT}", context + 1024)["verdict"] == "tight"

    launch = run("start", THINKING, "--dry-run")
    assert f"--{CONTEXT} {context}" in " ".join(launch["command"])
    assert launch["plan"]["verdict"] == "fits"
    assert f"{context:,} tokens" in " ".join(launch["notes"])

    run("add", THINKING)
    assert store.load("a").flags == {"reasoning-parser": "qwen3", CONTEXT: context}


def test_a_given_context_changes_only_with_fit(run, nvml):
    nvml.add()
    run("add", THINKING_AWQ, f"--{CONTEXT}", "32K", exit=6)
    run("add", THINKING_AWQ, f"--{CONTEXT}", "32K", "--fit")
    assert 16384 <= store.load("a").flags[CONTEXT] < 32768


def test_reasoning_is_not_cut_under_16k_and_fit_says_what_it_cost(run, nvml):
    nvml.add()
    refusal = run("start", THINKING_AWQ, "--dry-run", exit=6)["error"]
    assert "under 16K" in refusal["message"]
    assert "--kv-cache-dtype fp8" in refusal["hint"]
    assert "accuracy" in " ".join(run("add", THINKING_AWQ, "--fit")["notes"])
    assert store.load("a").flags["kv-cache-dtype"] == "fp8"


def test_a_neighbour_shortens_one_launch_and_the_router_is_told(run, nvml):
    nvml.add(holders=[(1, 2 * GIB)])
    launch = run("start", THINKING, "--dry-run")
    assert 16384 <= launch["plan"]["max_model_len"] < 24576
    assert "not saved" in " ".join(launch["notes"])

    run("add", THINKING)
    assert CONTEXT not in store.load("a").flags
    assert _rehearsed("a", [], evicting=False).plan.squeezed


@pytest.mark.slow
def test_a_budget_is_given_in_seconds_for_the_launch_that_runs(cli, seven_b, stand_in, nvml):
    nvml.add()
    nvml.name = "NVIDIA GeForce RTX 4090"
    (seven_b / "config.json").write_text(json.dumps(THINKING))
    words = ["--name", "a", "--port", free_port(), "--profile", "action"]
    words += ["--reasoning-parser", "qwen3"]
    told = cli("start", seven_b, *words, "--dry-run", exit=0).stdout
    assert "s for the usual budget of 512 tokens, and" in " ".join(told.split())
    started = cli("start", seven_b, *words, "--json", exit=0).json()
    each = started["plan"]["speed"]["tokens_per_second_each"]
    assert started["budget_seconds"] == pytest.approx(512 / each, rel=0.01)

    cli("add", "a", "--quantization", "fp8", "--profile", "corpus", exit=0)
    shown = cli("profiles", "a", "--json", exit=0).json()
    seconds = {row["tokens"]: row["seconds"] for row in shown["seconds"][0]["budgets"]}
    assert (shown["name"], seconds[512]) == ("action", started["budget_seconds"])
    cli("stop", "a", "--force", exit=0)
