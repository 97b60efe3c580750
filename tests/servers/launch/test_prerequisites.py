"""What is checked before a launch, and before anything that serves is stopped."""

import json
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import free_port

pytestmark = pytest.mark.usefixtures("stand_in")

HEADER = json.dumps({"w": {"dtype": "U8", "shape": [64], "data_offsets": [0, 64]}}).encode()
SHARD = len(HEADER).to_bytes(8, "little") + HEADER + bytes(64)
COMMIT = "c" * 40


@pytest.fixture
def start(cli, model):
    def run(*args, exit, model=model):
        return cli("start", model, "--emulate", "--dry-run", "--json", *args, exit=exit).json()

    return run


@pytest.fixture
def started(home, model):
    return home.json("start", model, "--name", "s", "--emulate", "--port", free_port())


def shard_in(folder, *names):
    (folder / "pytorch_model.bin").unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(SHARD)
    index = {"weight_map": {name: name for name in names}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize("name", ["b.safetensors", "tensors/b.safetensors"])
@pytest.mark.parametrize(
    "content",
    [SHARD[:-1], SHARD[:20], b"", SHARD + b"x", b"version https://git-lfs", b"\xff" * 99, None],
    ids=["cut", "cut header", "empty", "too long", "pointer", "noise", "missing"],
)
@pytest.mark.slow
def test_a_shard_that_is_not_whole_is_named(start, model, name, content):
    shard_in(model, "a.safetensors", name)
    (model / name).unlink() if content is None else (model / name).write_bytes(content)
    assert str(model / name) in start(exit=2)["error"]["message"]
    start("--load-format", "dummy", exit=0)


def test_only_the_files_that_will_be_loaded_count(start, model):
    shard_in(model, "a.safetensors")
    for name in ("left-over.safetensors", "old.bin", "._a.safetensors"):
        (model / name).write_bytes(b"PK")
    start(exit=0)


def test_a_pickle_that_is_cut_short_is_named(start, model):
    with zipfile.ZipFile(path := model / "pytorch_model.bin", "w") as archive:
        archive.writestr("data.pkl", bytes(999))
    start(exit=0)
    path.write_bytes(path.read_bytes()[:500])
    assert "pytorch_model.bin is cut short" in start(exit=2)["error"]["message"]


def test_a_shard_in_the_hubs_cache_is_checked(start, home, model, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(home.root / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    home.write("hub/models--org--m/refs/main", COMMIT)
    config = (model / "config.json").read_text()
    snapshot = home.write(f"hub/models--org--m/snapshots/{COMMIT}/config.json", config).parent
    shard_in(snapshot, "a.safetensors", "b.safetensors")
    start(model="org/m", exit=0)
    (snapshot / "b.safetensors").unlink()
    assert "b.safetensors is missing" in start(model="org/m", exit=2)["error"]["message"]


@pytest.mark.parametrize(
    "words",
    [
        ["--tokenizer", "/absent"],
        ["--chat-template", "absent.jinja"],
        ["--tool-parser-plugin", "absent.py"],
        ["--lora-modules", "a=org/on-the-hub", "b=/absent"],
        ["--lora-modules", '{"name": "a", "path": "/absent"}'],
        ["--speculative-config", '{"model": "/absent", "num_speculative_tokens": 1}'],
        ["--ssl-keyfile", "absent"],
        ["--uds", "/absent/v.sock"],
    ],
    ids=" ".join,
)
def test_a_path_that_does_not_resolve_is_named(start, words):
    message = start(*words, exit=2)["error"]["message"]
    assert words[0] in message and "absent" in message


def test_what_is_no_path_is_left_to_the_runtime(start):
    names = ["--tokenizer", "org/name", "--tool-parser-plugin", "my.module"]
    start(*names, "--chat-template", "/{{ messages }}", "--generation-config", "vllm", exit=0)


@pytest.mark.parametrize("key", ["hush\r", "hush\n", "hush ", "hüsh"])
def test_a_key_that_no_probe_could_send_is_refused(start, monkeypatch, key):
    assert start("--api-key", key, exit=2)["error"]["code"] == "bad-api-key"
    monkeypatch.setenv("VLLM_API_KEY", key)
    assert key.strip() not in start(exit=2)["error"]["message"]


def test_client_certificates_are_refused(start, home):
    tls = ["--ssl-certfile", home.write("a.pem", ""), "--ssl-cert-reqs"]
    assert "--ssl-cert-reqs 2" in start(*tls, 2, exit=2)["error"]["message"]
    start(*tls, 1, exit=0)


@pytest.mark.slow
def test_nothing_is_stopped_for_a_launch_that_cannot_succeed(cli, home, model, started):
    relaunches = [
        ["restart", "s", "--force"],
        ["clear-cache", "s"],
        ["start", model, "--name", "new", "--emulate", "--replace", "s"],
    ]
    package = home.write("env/lib/python3/site-packages/vllm/__init__.py", "import torch_gone")
    for words in relaunches:
        assert "No module named 'torch_gone'" in cli(*words, exit=2).stderr
    package.unlink()

    shard_in(model, "tensors/a.safetensors")
    for words in relaunches:
        cli(*words, "--dry-run", exit=0)
    (model / "tensors/a.safetensors").write_bytes(SHARD[:-9])
    for words in relaunches:
        assert "a.safetensors" in cli(*words, exit=2).stderr

    certificate = home.write("a.pem", "not one")
    assert "a.pem" in cli("restart", "--ssl-certfile", certificate, exit=2).stderr
    assert cli("status", "s", "--json").json()["pid"] == started["pid"]


@pytest.mark.slow
def test_only_its_own_part_of_an_exported_cache_is_deleted(cli, home, model, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(home.root / "scratch"))
    others = home.write("scratch/someones/kernel", "x")
    words = (model, "--name", "s", "--emulate", "--port", free_port())
    folder = Path(home.json("start", *words)["env"]["TRITON_CACHE_DIR"])
    assert folder.is_relative_to(home.root / "scratch")
    monkeypatch.delenv("TRITON_CACHE_DIR")

    own = home.write(folder / "kernel", "12345")
    assert cli("cache", "s", "--json").json()["caches"][-1]["bytes"] == 5
    home.run("clear-cache", "--compiled")
    assert (own.exists(), others.exists()) == (False, True)

    home.write(own, "")
    cli("stop", exit=0)
    cli("remove", "s", exit=0)
    assert (folder.parent.exists(), others.exists()) == (False, True)
