"""Which key opens which server."""

import shlex
import socket
from pathlib import Path

import pytest

from modelctl.servers.definition import personal_keys, store
from tests.router.fleet import CHAT, Fleet

pytestmark = pytest.mark.slow


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def fleet(module_home):
    with Fleet(module_home()) as fleet:
        fleet.route("--api-key", "secret-router")
        fleet.start("locked", "--api-key", "secret-first", "secret-second")
        fleet.start("open", "--root-path", "/v1")
        fleet.add("asleep", "--on-demand", "--api-key", "secret-asleep")
        yield fleet
        assert not fleet.notes("asleep", "starts")


@pytest.mark.parametrize("key", ["secret-router", "secret-first", "secret-second"])
def test_the_router_presents_the_servers_own_key(fleet, key):
    for headers in (bearer(key), {"x-api-key": key}):
        assert fleet.ask("locked", headers=headers).status_code == 200
        seen = fleet.notes("locked", "requests")[-1]["headers"]
        assert (seen["authorization"], seen.get("x-api-key")) == ("Bearer secret-first", None)


def test_the_routers_key_never_reaches_a_server(fleet):
    assert fleet.ask("open", headers=bearer("secret-router")).status_code == 200
    assert "secret" not in str(fleet.notes("open", "requests"))


def test_a_root_path_does_not_eat_the_route(fleet):
    assert fleet.ask("open", headers=bearer("secret-router")).status_code == 200
    assert fleet.notes("open", "requests")[-1]["path"] == "/v1/chat/completions"


@pytest.mark.parametrize("model", ["open", "asleep"])
@pytest.mark.parametrize("headers", [{}, bearer("secret-wrong"), bearer("secret-first")])
def test_any_other_key_is_a_401(fleet, model, headers):
    assert fleet.ask(model, headers=headers).status_code == 401


def test_a_key_learns_only_of_the_servers_that_it_opens(fleet):
    assert fleet.http.get("/v1/models").status_code == 401
    assert fleet.ask("unknown").status_code == 401
    listed = fleet.http.get("/v1/models", headers=bearer("secret-asleep")).json()["data"]
    assert [model["id"] for model in listed] == ["asleep"]
    assert "Models: locked." in fleet.ask("unknown", headers=bearer("secret-first")).text


def test_no_key_or_prompt_is_logged_shown_or_shared(fleet):
    fleet.ask("secret-model", headers=bearer("secret-router"), prompt="secret-prompt")
    with socket.create_connection(("127.0.0.1", fleet.port), 30) as client:
        client.sendall(b"GET / HTTP/1.1\r\nAuthorization Bearer secret-router\r\n\r\n")
        assert b" 400 " in client.recv(99)
    shown = [fleet.home.run("router", *words).output for words in (["logs"], ["status", "--json"])]
    assert "Listening" in shown[0]
    assert "secret" not in str(
        [*shown, (fleet.home.root / ".config/modelctl/router.toml").read_text()]
    )


def test_without_a_key_of_its_own_it_still_asks_for_the_servers(fleet):
    fleet.route("--unset", "api-key")
    try:
        assert fleet.ask("open", headers=bearer("anything")).status_code == 200
        assert fleet.ask("asleep").status_code == 401
        assert fleet.ask("locked", headers=bearer("secret-router")).status_code == 401
        assert fleet.ask("locked", headers=bearer("secret-second")).status_code == 200
    finally:
        fleet.route("--api-key", "secret-router")


def test_a_key_follows_its_pool_and_a_swaps_commands_move_what_it_left(new_fleet):
    fleet = new_fleet()
    home = fleet.home
    for name in "ab":
        fleet.add(name)
    home.json("alias", "add", "team", "a")
    keys = {"team": "tina", "b": "bo"}
    keys = {to: home.json("keys", "add", name, "--servers", to)["key"] for to, name in keys.items()}
    fleet.route()
    home.json("start", "b")
    home.json("alias", "add", "team", "a", "b")
    assert fleet.ask("team", headers=bearer(keys["team"])).status_code == 200

    home.json("alias", "add", "team", "b")
    warnings = fleet.start("c", "--replace", "b")["warnings"]
    assert fleet.ask("c", headers=bearer(keys["b"])).status_code == 404
    moves = [each.partition("To move it: modelctl ")[2] for each in warnings if "only to b" in each]
    assert moves == ["alias add team c", "keys set bo --servers c"]
    for move in moves:
        home.json(*shlex.split(move))
    assert [fleet.ask("team", headers=bearer(key)).status_code for key in keys.values()] == [
        200
    ] * 2


def test_a_personal_key_closes_later_launches_and_names_those_left_open(new_fleet):
    fleet = new_fleet()
    home = fleet.home
    fleet.route()
    fleet.start("early")  # the stand-in has no key check, like an earlier release's plugin
    added = home.json("keys", "add", "al")
    assert added["warnings"][0].endswith("modelctl restart early --wait")
    checks = home.run("doctor", "--json", exit=7).json()["checks"]
    assert [each["level"] for each in checks if each["check"] == "keys"] == ["problem"]
    home.json("restart", "early")
    assert home.json("keys", "add", "bo")["warnings"] == []
    pid, owners = home.json("status", "early")["pid"], personal_keys.owner_key()
    assert f"VLLM_API_KEY={owners}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes()
    assert not store.secrets_path("early").exists()

    with fleet.http.stream(
        "POST", CHAT, json={"model": "early", "chunks": 2, "gap": 600}, headers=bearer(added["key"])
    ):
        assert fleet.notes("early", "requests")[-1]["headers"]["authorization"].endswith(owners)
        assert home.json("status", "early")["requests_by_key"] == {"al": 1}
        assert "1 request from al" in home.run("stop", "early", exit=4).stderr
