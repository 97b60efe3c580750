"""`pull`, `models` and a start's download, against a stand-in for the Hub on loopback."""

import asyncio
import hashlib
import json
import os
import re
import shutil
from http.server import BaseHTTPRequestHandler
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub import constants

from modelctl.checkpoint.hub import quantised_checkpoints, repository_of
from modelctl.checkpoint.needs import Transfer
from modelctl.cli import narration
from modelctl.errors import ModelctlError
from modelctl.memory.cards import card
from modelctl.router import catalog
from modelctl.router.local import LocalBackend
from modelctl.servers import locks
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from modelctl.servers.launch import downloads, placement, planning
from tests.memory.configs import DENSE
from tests.support.hub import mock_hub

pytestmark = pytest.mark.slow

COMMIT, NEWER = "c" * 40, "d" * 40
HEADER = json.dumps({"w": {"dtype": "U8", "data_offsets": [0, 300_000]}}).encode()
SHARD = len(HEADER).to_bytes(8, "little") + HEADER + bytes(range(250)) * 1200
CONFIG = json.dumps(DENSE).encode()
PLAIN = {"config.json": CONFIG, "tokenizer.json": b"{}", "model.safetensors": SHARD}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.command, self.path, self.headers))
        status, headers, body = self.server.trouble(self) or self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        if self.path.startswith("/api/models?"):
            return 200, {}, b'[{"id": "org/m-AWQ", "tags": ["AWQ"]}]'
        owner, model, _, revision, *name = self.path.removeprefix("/api/models")[1:].split("/")
        commit = revision if len(revision) == 40 else self.server.main
        files = self.server.repos[f"{owner}/{model}"]
        if not name:
            listed = [{"rfilename": name, "size": len(body)} for name, body in files.items()]
            return 200, {}, json.dumps({"siblings": listed or None}).encode()
        if (body := files.get("/".join(name))) is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()}
        if "Range" not in self.headers:
            return 200, headers, body
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        return 206, headers, body[int(first) : int(last or len(body)) + 1]

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch, home):
    monkeypatch.setattr("modelctl.checkpoint.hub.SEARCH_SECONDS", 60)  # the machine may be busy
    with mock_hub(Hub, monkeypatch, home) as server:
        server.repos, server.seen, server.trouble = {"org/m": dict(PLAIN)}, [], lambda _: None
        server.main = COMMIT
        yield server


@pytest.fixture
def snapshot(home):
    return home.root / f"hf/hub/models--org--m/snapshots/{COMMIT}"


def names_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


INDEX = json.dumps({"weight_map": {"w": "a.safetensors"}}).encode()
CLUTTER = ["README.md", "onnx/config.json", "original/a.safetensors", "m.gguf", "train.py"]
HF = {"model.safetensors.index.json": INDEX, "a.safetensors": SHARD}
MISTRAL = {"consolidated.safetensors": SHARD}


@pytest.mark.parametrize(
    ("wanted", "unwanted", "flags"),
    [
        (HF, ["stray.safetensors", "pytorch_model.bin", "pytorch_model.bin.index.json"], []),
        ({"pytorch_model.bin": b"w", "chat_template.jinja": b""}, ["training_args.bin"], []),
        (MISTRAL, ["model.safetensors"], []),
        (HF, MISTRAL, ["--load-format", "hf"]),
        ({"merges.txt": b"m"}, ["model.safetensors"], ["--load-format", "dummy"]),
    ],
)
def test_only_what_vllm_loads_is_downloaded(cli, hub, snapshot, wanted, unwanted, flags):
    wanted = {"config.json": CONFIG, **wanted}
    hub.repos["org/m"] = dict.fromkeys([*CLUTTER, *unwanted], SHARD) | wanted
    cli("pull", "org/m", *flags, exit=0)
    assert names_in(snapshot) == set(wanted)
    assert (snapshot.parents[1] / "refs/main").read_text() == COMMIT


def test_code_that_the_config_names_is_downloaded(cli, hub, snapshot):
    hub.repos["org/m"] |= {"config.json": b'{"auto_map": {}}', "modeling.py": b"pass"}
    cli("pull", "org/m", exit=0)
    assert "modeling.py" in names_in(snapshot)


@pytest.mark.parametrize("kept", [SHARD[:1000], bytes(1000)], ids=["sound", "garbled"])
def test_a_file_is_resumed_where_it_was_cut(cli, hub, snapshot, kept):
    blobs = snapshot.parents[1] / "blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{hashlib.sha256(SHARD).hexdigest()}.incomplete").write_bytes(kept)
    cli("pull", "org/m", exit=0)
    assert "bytes=1000-" in [headers["Range"] for *_, headers in hub.seen]
    assert (snapshot / "model.safetensors").read_bytes() == SHARD


def test_a_damaged_shard_is_fetched_again(cli, snapshot):
    cli("pull", "org/m", exit=0)
    (snapshot / "model.safetensors").write_bytes(SHARD[:999])
    assert not cli("models", "--json").json()["models"][0]["whole"]
    cli("pull", "org/m", exit=0)
    assert (snapshot / "model.safetensors").read_bytes() == SHARD
    assert cli("pull", "org/m", "--json").json()["models"][0]["download_bytes"] == 0


@pytest.mark.parametrize("status", [429, 503])
def test_each_kind_of_request_is_retried(cli, hub, snapshot, monkeypatch, status):
    monkeypatch.setattr("time.sleep", lambda _: None)

    def at_first(request):
        earlier = [seen[:2] for seen in hub.seen].count((request.command, request.path))
        return (status, {}, b"") if earlier == 1 else None

    hub.trouble = at_first
    cli("pull", "org/m", exit=0)
    assert names_in(snapshot) == set(PLAIN)


@pytest.mark.parametrize(
    ("status", "reason", "code"),
    [
        (401, "Invalid credentials in Authorization header", "bad-token"),
        (403, "Access to this resource is disabled.", "disabled-model"),
        (403, "Enable access to gated repositories", "hub-forbidden"),
    ],
)
def test_a_refusal_is_named(cli, hub, status, reason, code):
    hub.trouble = lambda _: (status, {"X-Error-Message": reason}, b"")
    assert cli("pull", "org/m", "--json", exit=2).json()["error"]["code"] == code


def test_a_null_listing_is_no_traceback(cli, hub):
    hub.repos["org/m"] = {}
    assert cli("pull", "org/m", "--json", exit=2).json()["error"]["code"] == "missing-weights"


def test_the_disk_and_the_plan_are_checked_first(cli, home, snapshot, monkeypatch):
    monkeypatch.setattr(planning, "_gpus", lambda *_: [card("rtx4090", "2GiB")])
    cli("pull", "org/m", exit=6)
    usage = shutil.disk_usage("/")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
        assert cli("pull", "org/m", "--force", "--json", exit=2).json()["error"]["code"] == "disk"
    assert not (home.root / "hf").exists()
    cli("pull", "org/m", "--force", exit=0)
    assert names_in(snapshot) == set(PLAIN)


def test_a_server_is_pulled_with_its_own_settings_draft_and_adapter(cli, hub, home, monkeypatch):
    hub.repos |= {"org/draft": PLAIN, "org/lora": {"adapter_model.safetensors": SHARD}}
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = {"speculative-config": {"model": "org/draft"}, "lora-modules": ["x=org/lora"]}
    flags["download-dir"] = str(home.root / "big")
    env = {"HF_TOKEN": "hf_own", "HF_HUB_OFFLINE": "0", "HF_HOME": str(home.root / "own")}
    store.save(Server("s", "org/m", flags=flags, env=env))
    pulled = cli("pull", "s", "--json", exit=0).json()["models"]
    homes = [Path(each["files"][-1]).relative_to(home.root).parts[0] for each in pulled]
    assert homes == ["big", "big", "own"]
    assert {headers["Authorization"] for *_, headers in hub.seen} == {"Bearer hf_own"}
    for model in hub.repos:
        assert (
            cli("models", "--delete", model, "--json", exit=4).json()["error"]["code"] == "in-use"
        )


def test_a_cached_model_is_listed_planned_and_deleted_without_the_hub(cli, hub, snapshot):
    cli("pull", "org/m", exit=0)
    hub.seen.clear()
    cli("plan-memory", "org/m", "--gpu", "h100", exit=0)
    [row] = cli("models", "--gpu", "h100", "--json", exit=0).json()["models"]
    assert row["size_bytes"] == sum(map(len, PLAIN.values())) + len(COMMIT)
    assert (row["whole"], row["verdict"], row["servers"]) == (True, "fits", [])
    assert row["longest_context"] == DENSE["max_position_embeddings"]
    planned = cli("plan-memory", "org/m", "--gpu", "h100", "--json").json()["speed"]
    assert row["tokens_per_second_each_range"] == planned["tokens_per_second_each_range"]
    assert re.search(r"50,000 +\d+ to \d+", cli("models", "--gpu", "h100").stdout)
    cli("models", "--delete", "org/m", exit=0)
    assert not snapshot.parents[1].exists()
    assert hub.seen == []


def test_what_a_server_reaches_by_a_path_is_never_deleted(cli, home, snapshot):
    cli("pull", "org/m", exit=0)
    own = home.root / "own"
    own.mkdir()
    (own / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    for folder in (snapshot, own):
        store.save(Server("s", str(folder)))
        cli("models", "--delete", "org/m", exit=4)
    assert cli("models", "--delete", str(own), "--json").json()["error"]["code"] == "own-folder"
    store.path_of("s").write_text("model = ")
    cli("models", "--delete", "org/m", exit=2)
    assert (own / "model.safetensors").exists()


def test_a_restart_downloads_while_the_old_server_serves_unlocked(
    cli, hub, model, stand_in, snapshot
):
    hub.repos["org/m"]["config.json"] = (model / "config.json").read_bytes()
    old = cli("start", str(model), "--name", "s", "--emulate", "--json", exit=0).json()["pid"]
    during = []

    def watch(request):
        if (
            request.command == "GET"
            and request.path.endswith("tensors")
            and not request.headers["Range"]
        ):
            during.append((Path(f"/proc/{old}").exists(), locks.is_changing("s")))

    hub.trouble = watch
    assert cli("restart", "s", "--model", "org/m", "--json", exit=0).json()["previous_pid"] == old
    assert during == [(True, False)]
    assert names_in(snapshot) == set(PLAIN)


def test_a_launch_keeps_its_commit_when_main_moves(cli, hub, model, stand_in, snapshot):
    def loads(*words):
        done = cli(*words, "--json", exit=0)
        runtime = psutil.Process(done.json()["pid"])
        commit = dict(pairwise(runtime.cmdline())).get("--revision")
        return commit, done.stderr, runtime.environ().get("HF_HUB_OFFLINE")

    hub.repos["org/m"]["config.json"] = (model / "config.json").read_bytes()
    assert loads("start", "org/m", "--name", "s", "--emulate")[0] == COMMIT
    hub.main = NEWER
    assert loads("clear-cache", "s")[0] == COMMIT
    assert f"Loading commit {COMMIT}" in cli("logs", "s", exit=0).stdout
    cli("pull", "org/m", exit=0)
    assert loads("restart", "s", "--api-key", "a-key-that-a-rollback-keeps")[0] == NEWER
    commit, said, offline = loads("rollback", "s")
    assert (commit, offline) == (COMMIT, None) and "To stay there" in said
    assert "revision" not in store.load("s").flags

    squashed = (404, {"X-Error-Code": "RevisionNotFound"}, b"")
    hub.trouble = lambda request: squashed if COMMIT in request.path else None
    commit, _, offline = loads("clear-cache", "s")
    assert (commit, offline) == (COMMIT, "1")
    shutil.rmtree(snapshot)
    assert loads("clear-cache", "s")[0] is None
    assert "cache no longer has" in cli("logs", "s", exit=0).stdout


@pytest.mark.parametrize("flags", [(), ("--revision", "main")])
def test_a_cached_model_is_loaded_offline_only_while_the_hub_is_down(
    cli, hub, model, stand_in, flags
):
    def is_offline(*words):
        pid = cli(*words, "--json", exit=0).json()["pid"]
        return "HF_HUB_OFFLINE" in psutil.Process(pid).environ()

    hub.repos["org/m"]["config.json"] = (model / "config.json").read_bytes()
    assert not is_offline("start", "org/m", "--name", "s", "--emulate", *flags)
    hub.trouble = lambda _: (503, {}, b"")
    assert is_offline("restart", "s")
    assert "from the cache" in cli("logs", "s", exit=0).stdout
    hub.trouble = lambda _: None
    assert not is_offline("clear-cache", "s")


def test_a_main_that_moves_to_a_cached_commit_is_followed(cli, hub):
    for revision in ("main", NEWER):
        cli("pull", "org/m", "--revision", revision, exit=0)
    hub.main, server = NEWER, Server("s", "org/m")
    with pytest.raises(downloads.NotDownloaded) as stale:
        downloads.require_downloaded(server, os.environ, replacing=False)
    stale.value.fetch(print)
    assert downloads.cached_commit(server, os.environ) == NEWER


def test_a_commit_is_given_only_where_it_can_mean_nothing_else(cli, home, snapshot):
    def commit(flags, runtime="vllm"):
        return downloads.cached_commit(Server("s", "org/m", runtime, flags=flags), os.environ)

    cli("pull", "org/m", exit=0)
    assert commit({"speculative-config": {"model": "org/draft"}}) == COMMIT
    assert commit({"tokenizer": str(home.root)}) == commit({}, "sglang") == COMMIT
    for flags in ({"revision": "main"}, {"tokenizer": "org/t"}, {"hf-config-path": "org/c"}):
        assert commit(flags) is None
    assert commit({"speculative-draft-model-path": "org/draft"}, "sglang") is None
    (snapshot / "config.json").write_text('{"speculators_config": {}}')
    assert commit({}) is None


def test_the_bar_gives_bytes_speed_and_time_left(monkeypatch):
    bar = narration.DownloadBar("m")
    for second, mebibytes in ((0, 50), (2, 60)):
        monkeypatch.setattr(narration.time, "monotonic", lambda second=second: second)
        line = bar.line(Transfer("m", mebibytes * 2**20, 100 * 2**20))
    monkeypatch.undo()
    assert line.endswith("60 MiB of 100 MiB, 5 MiB/s, 8s left")


def test_a_search_for_quantisations_never_fails(hub):
    environ = {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    assert quantised_checkpoints("org/m", environ) == [("org/m-AWQ", ("awq",))]
    for reply in ((503, {}, b""), (200, {}, b"<html>"), (200, {}, b"[1]")):
        hub.trouble = lambda _, reply=reply: reply
        assert quantised_checkpoints("org/m", environ) == []


def test_a_running_server_does_not_make_other_models_too_large(cli, nvml, monkeypatch):
    nvml.add(holders=[(os.getpid(), 23 * 2**30)])
    cli("pull", "org/m", exit=6)
    ours = SimpleNamespace(name="ours", gpus=[], in_place_of=None)
    monkeypatch.setattr(placement, "claims", lambda besides: [] if "ours" in besides else [ours])
    monkeypatch.setattr(placement, "pids_of_all", lambda names: {os.getpid() for _ in names})
    cli("pull", "org/m", exit=0)
    assert cli("models", "--json").json()["models"][0]["verdict"] == "fits"


def test_the_hubs_timeouts_are_obeyed(cli, hub, monkeypatch):
    def silent_at_first(request):
        if len(hub.seen) == 1:
            request.rfile.peek()  # until the client hangs up

    hub.trouble = silent_at_first
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    assert cli("pull", "org/m", "--json", exit=1).json()["error"]["code"] == "hub-unreachable"
    assert constants.HF_HUB_ETAG_TIMEOUT == 1


def test_an_empty_file_has_no_range(hub):
    hub.trouble = lambda _: (416, {}, b"")
    assert repository_of("org/m", "main", os.environ).read("chat_template.jinja", 99) == b""


def test_the_token_does_not_follow_a_redirect_to_another_host(cli, hub, snapshot, monkeypatch):
    def elsewhere(request):
        is_content = request.command == "GET" and "/resolve/" in request.path
        if is_content and request.headers["Host"].startswith("127."):
            return 302, {"Location": f"http://localhost:{hub.server_port}{request.path}"}, b""
        return None

    hub.trouble = elsewhere
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    cli("pull", "org/m", exit=0)
    sent = {(headers["Host"].split(":")[0], headers["Authorization"]) for *_, headers in hub.seen}
    assert sent == {("127.0.0.1", "Bearer hf_secret"), ("localhost", None)}
    assert names_in(snapshot) == set(PLAIN)


@pytest.mark.parametrize("name", ["../../../../../out.safetensors", "/out.safetensors"])
def test_a_files_name_cannot_lead_out_of_the_cache(cli, hub, home, name):
    name = name if name[0] == "." else f"{home.root}{name}"
    index = json.dumps({"weight_map": {"w": name}}).encode()
    hub.repos["org/m"] = {"config.json": CONFIG, "model.safetensors.index.json": index, name: SHARD}
    found = (200, {"ETag": "e", "X-Repo-Commit": COMMIT}, SHARD)
    hub.trouble = lambda request: found if request.path.endswith("out.safetensors") else None
    cli("pull", "org/m", "--force", exit=1)
    assert not list(home.root.rglob("out.safetensors"))


def test_a_plan_asks_once_for_each_shard(cli, hub):
    shards = {f"model-{n:05}-of-00020.safetensors": SHARD for n in range(1, 21)}
    hub.repos["org/m"] = {"config.json": CONFIG, **shards}
    cli("plan-memory", "org/m", "--gpu", "h100", exit=0)
    assert len(hub.seen) <= len(shards) + 4


def test_a_model_that_is_too_large_is_offered_its_quantisations(cli, hub):
    hub.repos["org/m"] = {"config.json": CONFIG}
    said = cli("plan-memory", "org/m", "--gpu", "rtx4070", "--gpu-memory", "5GiB", exit=6).stdout
    assert "org/m-AWQ" in said
    assert any("quantized%3Aorg%2Fm" in path for _, path, _ in hub.seen)


def test_the_router_downloads_nothing_that_could_never_fit(hub, snapshot, monkeypatch):
    monkeypatch.setenv("MODELCTL_EMULATED_MEMORY", "1GiB")
    store.save(Server("s", "org/m", emulate=True, on_demand=True))
    with pytest.raises(ModelctlError, match="does not fit"):
        asyncio.run(LocalBackend(catalog.read_all()["s"]).download())
    assert not snapshot.exists()
