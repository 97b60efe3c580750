"""Hub ids, against a stand-in on loopback that answers with the Hub's routes and headers."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from tests.memory.configs import DENSE
from tests.support.hub import mock_hub
from tests.support.processes import free_port

COMMIT = "c" * 40
TOKEN = "hf_secret"
HEADER = json.dumps({"model.layers.0.w": {"dtype": "U8", "data_offsets": [0, 10**9]}}).encode()
FILES = {
    "config.json": json.dumps(DENSE).encode(),
    "model.safetensors": len(HEADER).to_bytes(8, "little") + HEADER + bytes(10**6),
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        if "/gated/" in self.path and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if "/absent/" in self.path:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if self.path.startswith("/api/"):
            return 200, {}, json.dumps({"siblings": [{"rfilename": n} for n in FILES]}).encode()
        *_, revision, filename = self.path.split("/")
        if revision not in ("main", COMMIT):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if filename not in FILES:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        last = int(self.headers.get("Range", "0").rpartition("-")[2])
        return 206, {"X-Repo-Commit": COMMIT}, FILES[filename][: last + 1]

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(monkeypatch, home):
    with mock_hub(Hub, monkeypatch, home) as server:
        server.sent = 0
        yield server


@pytest.fixture
def cached(home):
    home.write("hf/hub/models--org--model/refs/main", COMMIT)
    home.write(f"hf/hub/models--org--model/snapshots/{COMMIT}/config.json", json.dumps(DENSE))


def test_only_the_config_and_headers_are_fetched_and_nothing_is_stored(plan, hub, home):
    assert plan("org/model", exit=0)["weights_source"] == "safetensors"
    assert hub.sent < 140_000
    assert not (home.root / "hf").exists()


@pytest.mark.parametrize(
    ("model", "flags", "code", "named"),
    [
        ("org/gated", "", "gated-model", "is gated"),
        ("org/absent", "", "unknown-model", "no such model"),
        ("org/model", "--revision v9", "unknown-model", "no revision 'v9'"),
        ("org/model/extra", "", "unknown-model", "nor a Hub id"),
    ],
)
def test_each_refusal_is_named(plan, model, flags, code, named):
    error = plan(model, flags, exit=2)["error"]
    assert error["code"] == code
    assert named in error["message"]


def test_a_token_is_taken_from_a_flag_or_a_login_and_never_shown(plan, home):
    assert TOKEN not in json.dumps(plan("org/gated", f"--hf-token {TOKEN}", exit=0))
    home.write("hf/token", f"{TOKEN}\n")
    assert plan("org/gated", exit=0)["verdict"] == "fits"


def test_without_a_network_the_cache_serves(plan, monkeypatch, cached):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    assert plan("org/model", exit=0)["weights_source"] == "config"
    assert plan("org/other", exit=1)["error"]["code"] == "hub-unreachable"


def test_offline_mode_never_asks_the_hub(plan, monkeypatch, hub, cached):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    plan("org/model", exit=0)
    assert "HF_HUB_OFFLINE" in plan("org/other", exit=2)["error"]["message"]
    assert hub.sent == 0


def test_download_dir_holds_the_weights_and_the_usual_cache_the_config(
    plan, monkeypatch, home, cached
):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = f"--download-dir {home.root / 'big'}"
    assert plan("org/model", flags, exit=0)["weights_source"] == "config"

    home.write("big/models--org--model/refs/main", COMMIT)
    snapshot = home.root / f"big/models--org--model/snapshots/{COMMIT}"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(FILES["model.safetensors"])
    assert plan("org/model", flags, exit=0)["weights_source"] == "safetensors"


def test_shards_in_a_subfolder_are_found_through_the_index(plan, folder):
    model = folder(DENSE)
    index = {"weight_map": {"model.layers.0.w": "tensors/a.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert plan(model)["weights_source"] == "config"

    (model / "tensors").mkdir()
    (model / "tensors/a.safetensors").write_bytes(FILES["model.safetensors"])
    assert plan(model)["weights_source"] == "safetensors"
