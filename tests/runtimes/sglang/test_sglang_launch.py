"""What `start --dry-run` would launch."""

import pytest

from modelctl.budget import profiles
from modelctl.memory import gpus
from modelctl.memory.gpus import Gpu
from modelctl.servers.launch import fitting

GIB = 2**30


@pytest.fixture
def dry_run(cli, line):
    return lambda *flags, exit=0: cli(*line, "--dry-run", "--json", *flags, exit=exit)


@pytest.fixture
def plug_in(monkeypatch):
    def plug(*free_gib, unified=False):
        cards = [
            Gpu(index, f"GPU-{index}", "Card", 80 * GIB, free * GIB, unified)
            for index, free in enumerate(free_gib)
        ]

        for module in (fitting, gpus):
            monkeypatch.setattr(module, "survey", lambda: gpus.Survey(None, cards, []))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return plug


def test_a_profile_is_a_default_and_says_so(dry_run):
    launch = dry_run("--profile", "action").json()
    assert launch["env"]["SGLANG_MAX_THINK_TOKENS"] == "512"
    assert "--reasoning-parser qwen3 --enable-strict-thinking" in " ".join(launch["command"])
    assert any("default of 512 thinking tokens, not a ceiling" in w for w in launch["warnings"])
    assert profiles.profile_in(launch["env"], profiles.ROUTED_VARIABLE).name == "action"


def test_the_open_profile_leaves_sampling_alone(dry_run):
    launch = dry_run().json()
    assert "--enable-strict-thinking" not in launch["command"]
    assert "SGLANG_MAX_THINK_TOKENS" not in launch["env"]


@pytest.mark.parametrize(
    "flags",
    ["--grammar-backend llguidance", "--skip-tokenizer-init", "--enable-strict-thinking False"],
)
def test_a_profile_that_could_not_act_is_refused(dry_run, flags):
    assert "unenforceable-profile" in dry_run("--profile", "action", *flags.split(), exit=2).stdout


def test_a_profile_of_efforts_alone_is_refused(home, dry_run):
    home.write(".config/modelctl/profiles/mine.toml", "[efforts]\nlow = 64\n")
    assert "no efforts" in dry_run("--profile", "mine", exit=2).stdout


def test_auto_is_not_trusted_to_find_a_parser(home, dry_run):
    home.write("model/config.json", '{"model_type": "novel"}')
    home.write("model/chat_template.jinja", "{{ enable_thinking }}")
    refused = dry_run("--profile", "action", "--reasoning-parser", "auto", exit=2)
    assert "reasoning format is unknown" in refused.stdout


def test_a_profile_on_a_model_that_does_not_reason_warns(home, dry_run):
    home.write("model/chat_template.jinja", "{{ messages }}")
    assert any("has no effect" in w for w in dry_run("--profile", "action").json()["warnings"])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--emulate", "nothing like it for SGLang"),
        ("--mem-fracton-static 0.5", "Did you mean --mem-fraction-static?"),
        ("--max-model-len 4096", "Did you mean --context-length?"),
        ("--disable-cuda-graph", "no longer has --disable-cuda-graph"),
        ("--base-gpu-id 1", "--gpus"),
        ("--node-rank 1 --nnodes 2", "--dist-init-addr"),
        ("--api-key=-k", "begins with a hyphen"),
    ],
)
def test_refusals(dry_run, flags, said):
    assert said in dry_run(*flags.split(), exit=2).stdout


@pytest.mark.parametrize(
    ("flags", "devices"),
    [
        ("", "2"),
        ("--tp 2", "1,2"),
        ("--tp 2 --dp-size 2", "0,1,2,3"),
        ("--tp 4 --nnodes 2 --dist-init-addr 127.0.0.1:5000", "1,2"),
        ("--gpus 3", "3"),
    ],
)
def test_the_roomiest_gpus_are_picked(dry_run, plug_in, flags, devices):
    plug_in(10, 70, 79, 20)
    launch = dry_run(*flags.split()).json()
    assert (launch["env"]["CUDA_VISIBLE_DEVICES"], launch["plan"]) == (devices, None)


def test_unified_memory_needs_a_fraction(dry_run, plug_in):
    plug_in(70, unified=True)
    assert "needs-memory-limit" in dry_run(exit=2).stdout
    assert "0.4" in dry_run("--mem-fraction-static", "0.4").json()["command"]


@pytest.mark.slow
def test_a_gpu_that_another_server_has_needs_a_fraction(cli, sglang, model, line, plug_in):
    plug_in(70)
    cli(*line, exit=0)
    second = ["start", model, "--runtime", "sglang", "--executable", sglang, "--dry-run"]
    assert "shared with the server s" in cli(*second, exit=2).stderr
    cli(*second, "--mem-fraction-static", "0.4", exit=0)


def test_probes_stay_out_of_the_log_of_an_sglang_that_can_leave_them_out(home, dry_run):
    flag = "--uvicorn-access-log-exclude-prefixes"
    assert flag not in dry_run().json()["command"]
    source = "env/lib/python3/site-packages/sglang/srt/server_args.py"
    home.write(source, "uvicorn_access_log_exclude_prefixes: list")
    assert f"{flag} /own /health /metrics" in " ".join(dry_run(flag, "/own").json()["command"])


def test_a_head_says_which_ranks_it_waits_for(dry_run):
    notes = dry_run("--nnodes", "3", "--dist-init-addr", "127.0.0.1:5000").json()["notes"]
    assert "Before it loads, it waits for ranks 1 to 2 to join on port 5000." in notes
