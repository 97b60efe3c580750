"""What earlier releases stored opens whole.

Each folder of `stored/` was written by the commit that names it, over a stand-in for vLLM 0.35 on a
simulated GPU. Only the home folder, the checkout and the host's name were replaced afterwards.
Never write them again: they stand for what lies on users' disks.

The record holds one row for each ending in ENDINGS, where row n has 10 + n prompt tokens and
100 + n output tokens, and one more row under earlier settings.
"""

import json
import os
import shutil
from pathlib import Path

import httpx
import pytest

from modelctl import paths
from modelctl.records import record
from modelctl.router import settings as router_settings
from modelctl.servers.definition.launch import read_record, record_path
from tests.servers.conftest import stand_in  # noqa: F401 (a fixture)
from tests.support.environments import change_vllm_version
from tests.support.processes import free_port
from tests.tuning.conftest import server, write_rows  # noqa: F401 (fixtures)

pytestmark = pytest.mark.slow

STORED = Path(__file__).with_name("stored")
FIRST, SECOND = "22cc17e", "e270988"
ENDINGS = {
    FIRST: [
        *("eos", "stop-string", "stop-token", "tool-call", "max-tokens", "context-limit", "length"),
        *("repetition", "aborted", "error", "connection-lost", "rejected"),
    ]
}
ENDINGS[SECOND] = [*ENDINGS[FIRST], "scored"]

each_release = pytest.mark.parametrize("release", [FIRST, SECOND])


@pytest.fixture
def restore(home, nvml, stand_in):  # noqa: F811
    """Put a release's files in this test's home, on the machine that they describe."""
    nvml.add(24)
    nvml.cards[0]["total"] = int(23.52 * 2**30)
    home.write("model/pytorch_model.bin", "")
    shutil.copy(STORED / "model-config.json", home.root / "model/config.json")
    change_vllm_version(home, "0.35.0")

    def copy(release):
        shutil.copytree(STORED / release / "config", paths.servers_dir().parent, dirs_exist_ok=True)
        shutil.copytree(STORED / release / "state", paths.host_state_dir())
        for file in (home.server_file("qwen"), record_path("qwen")):
            text = file.read_text().replace("/host/", f"/{os.uname().nodename}/")
            file.write_text(text.replace("/home/user", str(home.root)))
        return json.loads(record_path("qwen").read_text())

    return copy


def with_keys_of(stored, opened):
    """Leave out the keys that later releases added."""
    if isinstance(stored, dict):
        return {key: with_keys_of(value, opened[key]) for key, value in stored.items()}
    return opened


@each_release
def test_the_launch_keeps_every_value(restore, cli, release):
    stored = restore(release)
    assert with_keys_of(stored, json.loads(read_record(record_path("qwen")).as_text())) == stored
    status = cli("status", "qwen", "--json", exit=0).json()
    assert (status["state"], status["profile"], status["warnings"]) == ("stopped", "mine", [])


@each_release
def test_the_server_starts_as_it_did_and_its_responses_still_count(restore, cli, release):
    stored, port = restore(release), free_port()
    cli("start", "qwen", "--port", port, exit=0)
    launch = json.loads(record_path("qwen").read_text())
    assert with_keys_of(stored["server"], launch["server"]) == stored["server"] | {"port": port}
    for key in ("settings_id", "api_key", "gpus"):
        assert launch[key] == stored[key]
    status = cli("status", "qwen", "--json", exit=0).json()
    finished = set(ENDINGS[release]) - {"connection-lost", "rejected"}
    assert (status["finished"], status["pending_edits"]) == (len(finished), [])


@each_release
def test_the_profile_keeps_every_value(restore, cli, release):
    restore(release)
    written = {"description": "For the tests", "default": 300, "ceiling": 900, "answer_reserve": 50}
    written["efforts"] = {"low": 100, "high": 800}
    assert with_keys_of(written, cli("profiles", "mine", "--json", exit=0).json()) == written


@each_release
def test_the_record_keeps_every_row(restore, cli, release):
    settings_id = restore(release)["settings_id"]
    rows = record.read(paths.state_dir("qwen") / record.FILE_NAME, settings_id)
    assert [row[:8] for row in rows] == [
        (1_750_000_000 + n, ending, 10 + n, 100 + n)
        + ((20 + n, n == 1, n % 2 == 0, n == 4) if release == SECOND else (None,) * 4)
        for n, ending in enumerate(ENDINGS[release])
    ]
    current = cli("lengths", "qwen", "--json", exit=0).json()
    counted = ("cut_by_context", "cut_by_max_tokens", "abandoned", "rejected")
    assert [current[key] for key in counted] == [1, 1, 1, 1]
    every = cli("lengths", "qwen", "--all-settings", "--json", exit=0).json()
    assert every["responses"] == current["responses"] + 1


def test_plans_still_rest_on_the_measured_start(restore, cli):
    restore(SECOND)
    plan = cli("plan-memory", "qwen", "--json", exit=0).json()
    assert (plan["measured"], plan["kv_cache_tokens"]) == (True, 29184)


def test_the_router_keeps_its_settings_and_its_key(restore, cli):
    restore(SECOND)
    loaded = router_settings.load()
    assert (loaded.port, loaded.max_wait) == (18430, "5m")
    url = cli("router", "start", "--port", free_port(), "--json", exit=0).json()["url"]
    page = {"Origin": "http://localhost:3000"}
    with httpx.Client(base_url=url, headers=page, timeout=60, trust_env=False) as client:
        assert client.get("/v1/models").status_code == 401
        reply = client.get("/v1/models", headers={"Authorization": "Bearer example-router-key"})
    assert [model["id"] for model in reply.json()["data"]][:1] == ["qwen"]
    assert reply.headers["Access-Control-Allow-Origin"] == page["Origin"]


def test_tune_generates_nothing_that_it_had_finished(restore, cli, server, write_rows):  # noqa: F811
    restore(SECOND)
    rows = [{"id": n, "prompt": f"q{n} {t}", "answer": t} for n, t in enumerate([3, 7, 3, 7])]
    words = [write_rows(rows), "--budgets", "0,4,8", "--json"]
    result = cli("tune", "one", *words, exit=0).json()
    curve = [(point["accuracy"], point["mean_tokens"]) for point in result["budgets"]]
    assert curve == [(0, 12), (0.5, 15), (1, 16), (1, 16)]
    assert result["generated_tokens"] == 0
