"""Where `exec` sends a harness's requests and keys. The router and the grader are mocks."""

import json
import os
import sys
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import httpx
import pytest

from modelctl.client import Client, Endpoint
from modelctl.records import run_log
from modelctl.records.record import Row
from modelctl.router import discovery
from modelctl.servers.definition import store
from modelctl.servers.responses.harness import Harness
from modelctl.servers.responses.relay import relaying
from modelctl.servers.responses.runs import Destination, HarnessRun
from tests.servers.responses.mocks import in_part, mock, whole
from tests.support.processes import free_port

SERVERS_KEY, ROUTERS_KEY, GRADERS_KEY = "the-servers-key", "the-routers-key", "the-graders-key"
CHAT = "/v1/chat/completions"


@pytest.fixture(autouse=True)
def _away_from_any_dotenv(home, monkeypatch):
    monkeypatch.chdir(home.root)


def client_of(url, key):
    return Client(Endpoint("127.0.0.1", httpx.URL(url).port), key)


@contextmanager
def relay_to(url):
    """Yield the run, its address and the harness's environment."""
    keys = frozenset([SERVERS_KEY, ROUTERS_KEY])
    run = HarnessRun("q", Destination(client_of(url, SERVERS_KEY), frozenset(["q"]), keys), None)
    run.path.parent.mkdir(parents=True)
    run.path.touch()
    harness = Harness(["true"], keys)
    with relaying(run, harness) as address:
        yield run, address, harness.environ(address)


def ask(url, model, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.post(url, json={"model": model}, headers=headers, trust_env=False)


@pytest.mark.parametrize("own_keys", [[SERVERS_KEY], []], ids=["servers-key", "routers-key"])
def test_each_key_reaches_only_its_owner(cli, home, monkeypatch, own_keys):
    home.write(home.server_file("q"), 'model = "Org/Model"')
    store.save(replace(store.load("q"), flags={"api-key": own_keys} if own_keys else {}))
    program = """
import json, os, urllib.request as http
for model in ("Org/Model", "judge"):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    http.urlopen(http.Request(url, json.dumps({"model": model}).encode(), key)).read()
json.dump({**os.environ}, open("environment", "w"))
"""

    def recorded(handler):
        [log] = home.root.rglob("runs/*")
        run_log.begin(log)
        run_log.end(log, [Row(1, "eos", 9, 9, 3, False, True, False)])
        whole(handler)

    with mock(recorded) as (router, at_router), mock(whole) as (grader, at_grader):
        monkeypatch.setattr(discovery, "client", lambda: client_of(router, ROUTERS_KEY))
        monkeypatch.setenv("OPENAI_BASE_URL", f"{grader}/openai/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", GRADERS_KEY)
        monkeypatch.setenv("TEAM_KEY", ROUTERS_KEY)
        command = ("--", sys.executable, "-c", program)
        result = cli("exec", "--router", "--report", "report", *command, exit=0)
    assert at_grader == [(f"/openai{CHAT}", f"Bearer {GRADERS_KEY}", None)]
    assert [each[1:] for each in at_router] == [(f"Bearer {[*own_keys, ROUTERS_KEY][0]}", None)]
    given, report = ((home.root / name).read_text() for name in ("environment", "report"))
    assert SERVERS_KEY not in given
    assert ROUTERS_KEY not in given
    assert GRADERS_KEY not in result.stderr + report
    host = grader.removeprefix("http://")
    assert json.loads(report)["sent_elsewhere"] == [{"model": "judge", "host": host, "requests": 1}]


def test_the_runs_key_works_only_at_its_address_and_while_it_lasts():
    with mock(whole) as (server, seen):
        with relay_to(server) as (run, url, env):
            ask(url + CHAT, "q", env["OPENAI_API_KEY"])
            ask(url + CHAT, "q", "a-strangers-key")
            elsewhere = url.replace(run.id, "0" * 16)
            assert ask(elsewhere + CHAT, "q", env["OPENAI_API_KEY"]).status_code == 404
        with pytest.raises(httpx.ConnectError):
            ask(url + CHAT, "q", env["OPENAI_API_KEY"])
    assert [each[1] for each in seen] == [f"Bearer {SERVERS_KEY}", None]


def test_a_lasting_key_that_the_harness_found_for_itself_is_not_passed_on(monkeypatch):
    with mock(whole) as (grader, seen):
        monkeypatch.setenv("VLLM_BASE_URL", f"{grader}/v1")
        with relay_to(grader) as (_, _, env):
            ask(env["VLLM_BASE_URL"] + "/chat/completions", "judge", SERVERS_KEY)
    assert seen == [(CHAT, None, None)]


def test_an_adapter_that_was_loaded_later_is_no_grader(monkeypatch):
    with mock(whole) as (server, at_server), mock(whole) as (grader, at_grader):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{grader}/v1")
        with relay_to(server) as (_, _, env):
            ask(env["OPENAI_BASE_URL"] + "/chat/completions", "loaded-later", "any")
    assert (len(at_server), at_grader) == (1, [])


def test_a_dotenv_file_is_not_hidden(home):
    with mock(whole) as (grader, seen):
        home.write(".env", f'ANTHROPIC_BASE_URL={grader}\nexport ANTHROPIC_API_KEY="mine"\r\n')
        with relay_to(grader) as (_, _, env):
            url, key = f"{env['ANTHROPIC_BASE_URL']}/v1/messages", env["ANTHROPIC_API_KEY"]
            httpx.post(url, json={"model": "judge"}, headers={"X-Api-Key": key}, trust_env=False)
    assert seen == [("/v1/messages", None, "mine")]
    assert "ANTHROPIC_AUTH_TOKEN" not in env  # Inspect would prefer it.


def test_a_harness_that_is_given_the_url_keeps_your_own_address(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    env = Harness(["eval", "base_url={url}"], []).environ("http://run")
    assert env["OPENAI_BASE_URL"] == os.environ["OPENAI_BASE_URL"]
    assert env["ANTHROPIC_BASE_URL"] == "http://run"


def test_a_key_alone_means_its_provider_but_not_for_a_mistyped_name(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", GRADERS_KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", SERVERS_KEY)
    [grader] = Harness(["true"], [SERVERS_KEY]).graders.values()
    assert grader.url_of(CHAT) == f"https://api.openai.com{CHAT}"
    names = ["gpt-4o", "qwen", "qwen3", "Qwen3-8B", "Other/Model"]
    assert [name for name in names if grader.takes(name, ["qwen", "Qwen/Qwen3-8B"])] == ["gpt-4o"]


def test_a_server_that_is_down_is_counted():
    with relay_to(f"http://127.0.0.1:{free_port()}") as (run, url, _):
        assert ask(url + CHAT, "q", "any").status_code == 502
    run.catch_up()
    assert run.tally.lost == 1


def test_a_reply_that_breaks_off_does_not_look_whole():
    with mock(in_part) as (server, _), relay_to(server) as (_, url, _):  # noqa: SIM117
        with pytest.raises(httpx.RemoteProtocolError):
            ask(url + CHAT, "q", "any")


def test_a_stream_passes_as_it_comes_and_so_does_hanging_up():
    hung_up = Event()

    def streaming(handler):
        in_part(handler)
        handler.rfile.read()
        hung_up.set()

    with mock(streaming) as (server, _), relay_to(server) as (_, url, _):
        with httpx.stream("POST", url + CHAT, json={}, trust_env=False) as reply:
            assert next(reply.iter_bytes()) == b"ab"
        assert hung_up.wait(20)
