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
from modelctl.servers.responses.run_report import judge_run
from modelctl.servers.responses.runs import Destination, HarnessRun
from tests.servers.responses.mocks import in_part, mock, whole
from tests.support.processes import free_port

pytestmark = pytest.mark.slow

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
    return httpx.post(url, json={"model": model}, headers=headers, timeout=60, trust_env=False)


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


@pytest.fixture
def graded(monkeypatch):
    """Yield a mock grader's address, what it saw, and the server's address."""
    with mock(whole) as (grader, seen), mock(whole) as (server, _):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{grader}/v1")
        yield grader, seen, server


def ask_in_turn(env, *models, key="any", variable="OPENAI_BASE_URL"):
    for model in models:
        ask(env[variable] + "/chat/completions", model, key)


def test_no_key_of_ours_is_passed_on(graded):
    _, seen, server = graded
    with relay_to(server) as (_, _, env):
        for key in (SERVERS_KEY, env["OPENAI_API_KEY"]):
            ask_in_turn(env, "q", "judge", key=key)
    assert seen == [(CHAT, None, None)] * 2


@pytest.mark.parametrize(
    "models",
    [("llama", "gpt-4o"), ("q", "Org/Q"), ("q", "loaded-later")],
    ids=["nothing-to-grade", "misspelt", "adapter"],
)
def test_what_may_be_the_evaluation_stays_here(monkeypatch, models):
    def only_q(handler):
        handler.wfile.write(b"HTTP/1.0 %d X\r\n\r\n" % (200 if "q" in models else 404))

    with mock(only_q) as (server, at_server), mock(whole) as (grader, at_grader):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{grader}/v1")
        with relay_to(server) as (_, _, env):
            ask_in_turn(env, *models)
    assert (len(at_server), at_grader) == (2, [])


def test_a_name_that_the_server_has_answered_to_is_no_graders(graded):
    """As with an alias `gpt-*`, which the router serves and cannot list."""
    _, seen, server = graded
    with relay_to(server) as (run, _, env):
        ask_in_turn(env, "gpt-5", "gpt-5", "judge", "gpt-5")
    assert (len(seen), [model for model, _ in run.sent_elsewhere]) == (1, ["judge"])


def test_a_model_that_nobody_serves_is_no_pass(monkeypatch):
    with mock(whole) as (server, _):
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
        with relay_to(server) as (run, _, env):
            ask_in_turn(env, "q", "lama")
    run_log.begin(run.path)
    run_log.end(run.path, [Row(1, "eos", 9, 9, 3, False, True, False)])
    report = judge_run(run, 0, tolerate=1)
    assert (report.exit, report.cause.code) == (7, "grader-failed")


def test_each_variable_leads_where_it_led(graded, monkeypatch):
    grader, seen, server = graded
    monkeypatch.setenv("OPENAI_API_BASE", f"{grader}/other")
    with relay_to(server) as (_, _, env):
        ask_in_turn(env, "q", "judge")
        ask_in_turn(env, "judge", variable="OPENAI_API_BASE")
    assert [each[0] for each in seen] == [CHAT, "/other/chat/completions"]


def test_an_address_that_only_some_clients_read_is_not_guessed_at(home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", GRADERS_KEY)
    home.write(".env", "OPENAI_BASE_URL=http://127.0.0.1:9/v1")
    assert not Harness(["true"], []).graders
    home.write(".env", "")
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:9/v1")
    assert list(Harness(["true"], []).graders) == ["OPENAI_API_BASE"]


@pytest.mark.parametrize("own_key", [GRADERS_KEY, None])
def test_the_official_client_reaches_the_server_and_a_grader_at_its_own_address(
    monkeypatch, own_key
):
    openai = pytest.importorskip("openai")
    if own_key:
        monkeypatch.setenv("OPENAI_API_KEY", own_key)
    with (
        mock(whole) as (server, at_server),
        mock(whole) as (grader, at_grader),
        relay_to(server) as (_, _, env),
    ):
        for url, model in ((env["OPENAI_BASE_URL"], "q"), (f"{grader}/v1", "judge")):
            with openai.OpenAI(base_url=url, api_key=env["OPENAI_API_KEY"]) as client:
                client.chat.completions.with_raw_response.create(model=model, messages=[])
    assert [each[1] for each in at_server] == [f"Bearer {SERVERS_KEY}"]
    [(_, sent, _)] = at_grader
    assert sent.startswith(f"Bearer {own_key or 'modelctl-run-'}")


def test_a_dotenv_file_is_not_hidden(home):
    with mock(whole) as (grader, seen), mock(whole) as (server, _):
        home.write(".env", f'ANTHROPIC_BASE_URL={grader}\nexport ANTHROPIC_API_KEY="mine"\r\n')
        with relay_to(server) as (_, _, env):
            ask_in_turn(env, "q")
            url, key = f"{env['ANTHROPIC_BASE_URL']}/v1/messages", env["ANTHROPIC_API_KEY"]
            httpx.post(
                url,
                json={"model": "judge"},
                headers={"X-Api-Key": key},
                timeout=60,
                trust_env=False,
            )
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
    [grader] = set(Harness(["true"], [SERVERS_KEY]).graders.values())
    assert grader.url_of(CHAT) == f"https://api.openai.com{CHAT}"
    names = ["gpt-4o", "qwen", "qwen3", "Qwen3-8B", "Other/Model", "llama", "gpt-oss-20b"]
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
        with httpx.stream("POST", url + CHAT, json={}, timeout=60, trust_env=False) as reply:
            assert next(reply.iter_bytes()) == b"ab"
        assert hung_up.wait(60)
