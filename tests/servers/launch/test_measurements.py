"""Learning from starts. The stand-in logs the figures of a published launch, on a simulated GPU."""

import json

import pytest

from modelctl import paths
from modelctl.servers.launch import measurements
from modelctl.servers.live import logfile
from tests.memory.configs import DENSE
from tests.support.processes import free_port, wait_until

pytestmark = pytest.mark.slow

GIB = 2**30
QWEN3_8B = DENSE | {
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_key_value_heads": 8,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
}
FLAGS = ["--max-model-len", "16K", "--gpu-memory-utilization", "0.9"]
FLAGS += ["--no-enable-extensible-kv-cache"]  # As the release that logged them sized its cache.
LOADED = "INFO Model loading took 15.27 GiB memory and 3.1 seconds\n"


def log(gib, tokens):
    return (
        f"{LOADED}INFO Available KV cache memory: {gib} GiB\nINFO GPU KV cache size: {tokens:,} "
        f"tokens, Maximum concurrency for 16,384 tokens per request: {tokens / 16384:.2f}x"
    )


@pytest.fixture
def qwen(home, nvml, stand_in):
    # The logged figures predate 0.36, for which less activation memory is planned.
    installed = home.root / "env/lib/python3/site-packages/vllm-0.36.0.dist-info"
    installed.rename(installed.with_name("vllm-0.35.0.dist-info"))
    nvml.add(24)
    nvml.cards[0]["total"] = int(23.52 * GIB)
    return home.write("qwen/config.json", json.dumps(QWEN3_8B)).parent


@pytest.fixture
def start(cli, qwen, stand_in, monkeypatch):
    finish = measurements.MemoryWatch.finish

    def once_logged(watch):
        """Unlike vLLM, the stand-in listens at once, maybe before its lines reach the file."""
        wait_until(lambda: (stand_in / "log").read_text() in logfile.head("a"), what="the log")
        return finish(watch)

    monkeypatch.setattr(measurements.MemoryWatch, "finish", once_logged)

    def run(text, *flags, exit=0):
        (stand_in / "log").write_text(text)
        words = ["--name", "a", "--port", free_port(), *FLAGS, *flags, "--json"]
        return cli("start", qwen, *words, exit=exit).json()

    return run


@pytest.fixture
def plan(cli, qwen):
    return lambda *flags: cli("plan-memory", qwen, *FLAGS, *flags, "--json").json()


def width(plan):
    low, high = plan["kv_cache_tokens_range"]
    return high - low


def surprises(started):
    return [warning for warning in started["warnings"] if "outside the planned range" in warning]


def test_a_start_narrows_later_plans_of_the_same_card_release_and_compile_state(start, plan, cli):
    before = plan()
    assert surprises(start(log(4.01, 29184))) == []

    again = cli("plan-memory", "a", "--json").json()
    assert (again["measured"], before["measured"]) == (True, False)
    assert "measured on this machine" in again["reason"]
    assert again["kv_cache_tokens"] == plan()["kv_cache_tokens"] == 29184
    assert width(again) < width(before) / 10

    higher = plan("--gpu-memory-utilization", "0.95", "--max-model-len", "8K")
    assert higher["kv_cache_bytes"] / GIB == pytest.approx(4.01 + 0.05 * 23.52, rel=0.005)
    assert width(again) < width(higher) < width(before) / 4
    for other in (["--compile-cache", "warm"], ["--vllm-version", "0.34"], ["--gpu", "a5000"]):
        assert not plan(*other)["measured"]


def test_a_start_outside_the_range_says_so_and_other_settings_inherit_the_loss(start, plan):
    before = plan("--max-num-seqs", "64")
    [warning] = surprises(start(log(2.51, 18240)))
    assert "holds 18,240 tokens" in warning
    after = plan("--max-num-seqs", "64")
    assert before["kv_cache_bytes"] - after["kv_cache_bytes"] == pytest.approx(1.5 * GIB, rel=0.1)
    assert width(after) == pytest.approx(width(before), abs=128)


def test_the_extensible_cache_is_learned_from_its_final_size(start, plan):
    on = "--enable-extensible-kv-cache"
    start(log(4.31, 25600), on)
    assert plan(on)["kv_cache_tokens"] == 25600


def test_a_start_that_failed_for_want_of_cache_is_not_planned_to_fit_again(start, plan, stand_in):
    (stand_in / "dying-words").write_text("ValueError: the cache is too small")
    start(f"{LOADED}INFO Available KV cache memory: 1.50 GiB", exit=1)
    assert plan()["verdict"] == "does-not-fit"


@pytest.mark.parametrize("stays", [True, False])
def test_nothing_is_learned_while_a_neighbour_changes(
    start, plan, nvml, stand_in, monkeypatch, stays
):
    read_gpus, looks = measurements.MemoryWatch._read_gpus, []

    def with_a_neighbour_from_the_second_look(watch):
        looks.append(read_gpus(watch))
        if len(looks) == 1:
            nvml.cards[0].update(holders=[(1, GIB)], used=GIB)
        elif len(looks) == 2:
            if not stays:
                nvml.cards[0].update(holders=[], used=0)
            (stand_in / "loading").unlink()
        return looks[-1]

    (stand_in / "loading").touch()
    monkeypatch.setattr(
        measurements.MemoryWatch, "_read_gpus", with_a_neighbour_from_the_second_look
    )
    [warning] = surprises(start(log(3.01, 21888)))
    assert "Another process" in warning
    assert not plan()["measured"]


@pytest.mark.parametrize(
    ("more", "flags"), [("", ["--emulate", "--force"]), ("\nDirectly load AOT compilation", [])]
)
def test_nothing_is_learned_from_the_emulator_or_another_compile_state(start, more, flags):
    start(log(4.01, 29184) + more, *flags)
    assert not measurements.path().exists()


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "starts": [{"model": 1}]}', "[" * 2000])
def test_a_damaged_store_is_ignored_with_a_note(plan, home, text):
    clean = plan()
    home.write(paths.host_state_dir() / "measurements.json", text)
    planned = plan()
    assert "measurements.json is damaged" in planned["warnings"][0]
    assert planned["kv_cache_tokens"] == clean["kv_cache_tokens"]
