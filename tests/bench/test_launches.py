"""`bench` on servers that are launched in different ways, and what it makes of two launches."""

import json

import pytest

from tests.bench.conftest import SCRIPT, Bed
from tests.runtimes.sglang.conftest import sglang  # noqa: F401 (a fixture)
from tests.servers.launch.container.conftest import podman_in  # noqa: F401 (a fixture)
from tests.support.engines import mount_options, stand_in_files
from tests.support.processes import free_port

pytestmark = pytest.mark.slow


def test_a_result_informs_later_plans_and_is_compared_with_the_next_launch(cli, bed, nvml):
    def bench(words):
        return cli("bench", "s", "--json", *words.split(), exit=0).json()

    def planned():
        load = ["--users", 4, "--prompt-tokens", 1024, "--output-tokens", 64]
        return cli("plan-memory", "s", *load, "--json", exit=0).json()["speed"]

    nvml.add(24)
    nvml.name = "NVIDIA GeForce RTX 4090"
    cli("start", *bed.words(), exit=0)
    before, first, after = planned(), bench("--users 4 --output-tokens 64"), planned()
    expected = pytest.approx(before["tokens_per_second_each_range"], 1e-3)
    assert (first["steps"][0]["planned_each_range"], first["compared"]) == (expected, None)
    assert (after["measured"], after["tokens_per_second_each"]) == (True, pytest.approx(30, 1e-3))

    cli("restart", "s", "--max-num-seqs", "7", exit=0)
    bed.mood("speed", 60)
    assert any("--compare s" in note for note in bench("--users 1")["notes"])
    repeated = bench("--compare s")
    assert (repeated["output_tokens"], repeated["users_served"]) == (64, 0)
    assert repeated["compared"]["users_served"] == 4
    assert repeated["compared"]["changes"] == [
        {"setting": "--max-num-seqs", "before": None, "after": "7"}
    ]
    cli("stop", "s", exit=0)
    shown = " ".join(cli("bench", "--saved", exit=0).stdout.split())
    assert "4 -50% -50% +0%" in shown and "░ planned" in shown
    assert "bench needs it ready" in cli("bench", exit=3).stderr


def test_the_generator_gets_a_socket_a_pinned_tokenizer_and_no_other_key(cli, bed, monkeypatch):
    commit, cache = "c" * 40, bed.home.root / "hub/models--org--model"
    bed.home.write(cache / "refs/v2", commit)
    (cache / "snapshots").mkdir()
    bed.model.parent.rename(snapshot := cache / "snapshots" / commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = ["--emulate", "--revision", "v2", "--uds", bed.home.root / "s.sock"]
    cli("start", *bed.words(*flags, model="org/model"), exit=0)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    bed.mood("reach")
    cli("bench", "--users", "1", exit=0)
    assert "org/model" in (bed.moods / "reached").read_text()
    assert bed.calls()[0]["env"]["OPENAI_API_KEY"] == ""
    assert (bed.given("--tokenizer"), bed.given("--model")) == ([str(snapshot)], ["org/model"])


def test_a_servers_image_runs_the_generator(podman_in, bed):  # noqa: F811
    podman = podman_in()
    podman.make_image("localhost/served:1", files=stand_in_files(SCRIPT.read_text()))
    where = ["--port", free_port(), "--image", "localhost/served:1", "--engine", "podman"]
    own = ["--env", f"STAND_IN={bed.moods}", *mount_options(f"{bed.moods}:{bed.moods}")]
    podman.home.run("start", bed.model.parent, *where, *own, "--emulate", "--api-key", "hush")
    assert podman.home.json("bench", "--users", "2")["users_served"] == 2
    [call] = bed.calls()
    assert (call["env"]["OPENAI_API_KEY"], call["env"]["container"]) == ("hush", "podman")
    assert len(podman.containers()) == 1


def test_sglang_is_measured_with_this_machines_vllm(cli, home, sglang, new_home, monkeypatch):  # noqa: F811
    bed = Bed(new_home())
    model = home.write("model/config.json", json.dumps({"model_type": "llama"})).parent
    home.write("model/pytorch_model.bin", "")
    own = ["--runtime", "sglang", "--executable", sglang, "--port", free_port()]
    cli("start", model, *own, "--api-key", "hush", "--force", exit=0)
    monkeypatch.setenv("PATH", str(bed.executable.parent), prepend=":")
    monkeypatch.setenv("STAND_IN", str(bed.moods))
    assert cli("bench", "--json", "--users", "2", exit=0).json()["users_served"] == 2
    assert bed.calls()[0]["env"]["OPENAI_API_KEY"] == "hush"
