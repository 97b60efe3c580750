"""Servers on other machines: their commands, and what the router sends them."""

import asyncio

import pytest
from aiohttp.test_utils import make_mocked_request

from modelctl import paths
from modelctl.files import write_atomically
from modelctl.router import aliases, catalog
from modelctl.router import remote as remote_backend
from modelctl.router.api import Refusal
from modelctl.servers.definition import remote
from tests.cli.json_keys import assert_documented
from tests.router.elsewhere import certificate
from tests.router.fleet import CHAT
from tests.support.processes import free_port, wait_until


def await_states(fleet, headers=None, **states):
    def listed():
        models = fleet.http.get("/v1/models", headers=headers).json()["data"]
        return {each["id"]: each["state"] for each in models}

    wait_until(lambda: states.items() <= listed().items(), what=f"the states {states}")


@pytest.fixture
def add(cli):
    def run(url, name, *more, exit=0):
        return cli("add", "--remote", url, "--name", name, *more, exit=exit)

    return run


def test_it_is_added_shown_talked_to_and_removed(cli, add, elsewhere, monkeypatch):
    far = elsewhere("far", key="sesame", base="/team/v1")
    added = add(far.url.removesuffix("/v1"), "far", "--api-key", "sesame", "--json")
    assert_documented("add", added.json())
    assert remote.load("far") == remote.Remote("far", far.url, "org/far", None, "sesame")
    holding = [file for file in paths.config_home().rglob("*.*") if "sesame" in file.read_text()]
    assert holding == [paths.secrets_dir() / "far.toml"]
    [shown] = cli("status", "--json").json()["servers"]
    assert (shown["state"], shown["remote"], shown["max_model_len"]) == ("ready", True, 4096)
    monkeypatch.setattr("sys.stdin", None)
    assert cli("chat", "far", "Who is there?", exit=0).stdout.strip() == "far"
    assert far.url in cli("launch", "openai", "far", "--print", exit=0).stdout
    for line in ("start far", "stop far", "restart far", "logs far", "add org/m --name far"):
        assert "is a remote server" in cli(*line.split(), exit=2).stderr
    cli("remove", "far", exit=0)
    assert not list(paths.config_home().rglob("far.*"))


def test_a_mistake_is_refused_and_a_server_that_is_away_is_saved(cli, add, elsewhere):
    far = elsewhere("far", models=["one", "two"], key="sesame")
    key = ("--api-key", "sesame")
    for url, more, said in [
        (far.url, (), "needs a key"),
        (far.url, key, "lists one, two"),
        (far.url, (*key, "--model", "three"), "not three"),
        (far.url, ("--on-demand",), "does not go with --remote"),
        (far.url, ("--max-model-len", 5), "does not go with --remote"),
        ("gpu2:8080", (), "not an http or https URL"),
        ("http://me:sesame@127.0.0.1/v1", (), "cannot hold a password"),
    ]:
        refusal = add(url, "far", *more, exit=2).stderr
        assert said in refusal
        assert "sesame" not in refusal
    assert remote.find("far") is None
    add(far.url, "far", *key, "--model", "two")
    assert "plain HTTP" in add(far.url.replace("http", "https"), "far").stderr
    assert "cannot be reached" in add(f"http://127.0.0.1:{free_port()}", "far").stderr
    assert remote.load("far").api_key is None  # it was another host's
    assert cli("status", "far", "--json").json()["state"] == "unreachable"


@pytest.mark.slow
def test_it_is_verified_and_gets_its_own_key_and_nothing_of_the_clients(
    fleet, home, add, elsewhere, require
):
    require("openssl")
    own, other = certificate(home.root / "own"), certificate(home.root / "other")
    far = elsewhere("far", key="sesame", tls=own)
    key = ("--api-key", "sesame")
    assert "is not trusted" in add(far.url, "far", *key, exit=2).stderr
    misnamed = far.url.replace("localhost", "127.0.0.1")
    assert "mismatch" in add(misnamed, "far", *key, "--ca-file", own[0], exit=2).stderr
    add(far.url, "far", *key, "--ca-file", own[0])
    fleet.route("--api-key", "ours")
    private = dict.fromkeys(("x-api-key", "api-key", "cookie", "x-modelctl-token"), "ours")
    assert fleet.ask("far", headers=private, priority=-9, seed=1).status_code == 200
    [seen] = far.requests
    assert seen["body"] == {"model": "org/far", "seed": 1}
    assert seen["headers"]["authorization"] == "Bearer sesame"
    assert "ours" not in str(seen["headers"])
    assert "modelctl" not in str(seen["headers"])
    for size in (10**5, 10**7):  # it hangs up as soon as it has written
        assert len(fleet.ask("far", headers=private, size=size).json()["text"]) == size
    add(far.url, "far", "--ca-file", other[0], "--force")
    await_states(fleet, private, far="unreachable")
    refusal = fleet.ask("far", headers=private)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "untrusted")
    assert len(far.requests) == 3


@pytest.mark.slow
def test_a_pool_of_them(fleet, cli, add, elsewhere):
    a, b = members = elsewhere("a"), elsewhere("b")
    b.models[0]["max_model_len"] = 2048
    for member in members:
        add(member.url, member.name)
    fleet.route()
    cli("alias", "add", "lab", "a", "b", "--set", "reasoning_effort=low", exit=0)
    await_states(fleet, a="ready", b="ready", lab="ready")
    listed = fleet.http.get("/v1/models", headers={"anthropic-version": "1"}).json()["data"]
    assert [each["max_input_tokens"] for each in listed] == [4096, 2048, 2048]

    write_atomically(aliases.path(), '[lab]\nservers = ["a", ')  # the last whole one stays
    made = [fleet.ask("lab", route="/v1/responses", input=text).json() for text in "xy"]
    assert {each["by"] for each in made} == {"a", "b"}
    assert a.requests[0]["body"]["reasoning"] == {"effort": "low"}
    b.responses.add("resp_older")
    for earlier in [*made, *made[::-1], {"id": "resp_older", "by": "b"}]:
        asked = {"input": "x", "previous_response_id": earlier["id"]}
        assert fleet.ask("lab", route="/v1/responses", **asked).json()["by"] == earlier["by"]

    own_refusal = Refusal(503, "stopped", "").headers.items()
    for *error, status in [
        (429, "Slow down.", (), 200),
        (503, "It is stopped.", own_refusal, 200),
        (503, "The request queue is full.", (), 200),
        (503, "Reset before headers.", [("Retry-After", "1")], 503),
        (500, "The request queue is full.", (), 500),
    ]:
        a.error = None
        prompts = (f"{error} {number}" for number in range(9))
        at_a = next(p for p in prompts if fleet.ask("lab", input=p).json()["by"] == "a")
        a.error, before = error, len(b.requests)
        assert fleet.ask("lab", input=at_a).status_code == status
        assert len(b.requests) - before == (status == 200)
    a.error = b.error = (429, "Slow down.", [("Retry-After", "7")])
    assert fleet.ask("lab", input="z").headers["Retry-After"] == "7"
    b.error = None

    a.stop()
    assert [fleet.ask("lab", input=text).json()["by"] for text in "xyz"] == ["b"] * 3
    assert "cannot be reached" in fleet.ask("a").json()["error"]["message"]


@pytest.mark.slow
def test_another_router_wakes_its_own_server_and_two_that_name_each_other_do_not_loop(
    new_home, new_fleet, cli, add, elsewhere
):
    here, there = new_fleet(), new_fleet(new_home())
    there.add("sleepy", "--on-demand")
    there.route()
    here.route()
    spare = elsewhere("spare")
    wait_until(lambda: there.http.get("/models/sleepy").json()["max_model_len"], what="its context")
    add(f"{there.url}/v1", "far")
    add(spare.url, "spare")
    cli("alias", "add", "lab", "far", "spare", exit=0)
    await_states(here, far="asleep", spare="ready")
    assert here.ask("lab").json()["by"] == "spare"
    assert there.ask("sleepy", headers={"Prefer": "wait=0"}).status_code == 503
    assert not there.notes("sleepy", "starts")
    assert here.ask("far").status_code == 200

    add(f"{there.url}/v1", "ping", "--model", "pong", "--force")
    there.home.run("add", "--remote", here.url, "--name", "pong", "--model", "ping")
    assert here.ask("ping").status_code == 508


def test_an_engine_that_stands_still_behind_its_api_is_hung_until_it_turns(
    add, elsewhere, monkeypatch
):
    monkeypatch.setattr(remote_backend, "QUIET_SECONDS", 0)
    monkeypatch.setattr(remote_backend, "_SHORTEST_PAUSE_SECONDS", 0)
    far = elsewhere("far")
    add(far.url, "far")
    far.may_answer.clear()

    async def states():
        backend = remote_backend.RemoteBackend(catalog.read("far"))
        await backend.look()
        sending = asyncio.create_task(backend.send(make_mocked_request("POST", CHAT), b"{}", {}))
        await asyncio.to_thread(wait_until, lambda: far.requests, what="the request")
        seen = []
        for far.engine in (200, 503, 200):
            await backend.look()
            seen.append(backend.reported)
        far.may_answer.set()
        (await sending).close()
        return seen

    assert asyncio.run(states()) == ["ready", "hung", "ready"]
