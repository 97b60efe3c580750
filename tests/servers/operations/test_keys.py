"""A port that asked for a key never comes back without one, unless its owner removed it."""

import pytest

from tests.servers.operations.served import KEY, OTHER_KEY
from tests.servers.operations.stand_in import StandIn

pytestmark = pytest.mark.slow


def opened_by(server):
    return [key for key in (KEY, OTHER_KEY, "any") if server.ask(key=key).status_code == 200]


@pytest.mark.parametrize(
    ("flags", "env", "keys"),
    [(["--api-key", KEY, OTHER_KEY], {}, [KEY, OTHER_KEY]), ([], {"VLLM_API_KEY": KEY}, [KEY])],
)
def test_a_replacement_takes_the_keys_with_the_port(server, flags, env, keys):
    server.start(*flags, env=env)
    new = StandIn(server.home, "b", server.port)
    started = new.start("--replace", "s")
    assert opened_by(new) == keys
    assert "keeps the one that s had" in str(started["warnings"])
    assert "hush" not in str(started) + new.file.read_text()


def test_a_replacement_with_a_key_of_its_own_keeps_that(server):
    server.start("--api-key", KEY)
    new = StandIn(server.home, "b", server.port)
    new.start("--replace", "s", "--api-key", OTHER_KEY)
    assert opened_by(new) == [OTHER_KEY]


def test_an_exported_key_outlasts_its_shell_until_it_is_replaced_or_unset(server):
    server.start(env={"VLLM_API_KEY": KEY})
    server.do("stop")
    server.do("start")
    assert opened_by(server) == [KEY]
    server.do("restart", env={"VLLM_API_KEY": OTHER_KEY})
    assert opened_by(server) == [OTHER_KEY]
    server.do("restart", "--unset", "api-key")
    assert "any" in opened_by(server)


def test_an_empty_key_or_a_lost_secrets_file_opens_nothing(server):
    server.start("--api-key", KEY)
    assert server.do("restart", "--api-key", "", exit=2)["error"]["code"] == "bad-api-key"
    secrets = server.home.root / ".config/modelctl/secrets/s.toml"
    secrets.unlink()
    server.do("restart", env={"VLLM_API_KEY": ""})
    assert opened_by(server) == [KEY]

    secrets.write_text("")
    assert "keeps its last launch's" in str(server.do("restart")["warnings"])
    assert opened_by(server) == [KEY]


def test_a_running_server_is_not_stopped_for_an_open_one(server):
    pid = server.start("--api-key", KEY)["pid"]
    opening = ("--host", "0.0.0.0", "--unset", "api-key")
    assert server.do("restart", *opening, exit=2)["error"]["code"] == "needs-api-key"
    swap = StandIn(server.home, "b", server.port).start("--replace", "s", *opening, exit=2)
    assert swap["error"]["code"] == "needs-api-key"
    assert (server.status()["pid"], opened_by(server)) == (pid, [KEY])


def test_a_removal_that_add_saved_holds_for_the_next_launch(server):
    server.start("--api-key", KEY)
    server.do("add", "--unset", "api-key")
    server.do("restart")
    assert "any" in opened_by(server)


def test_another_server_on_a_stopped_ones_port_is_warned(server):
    server.start("--api-key", KEY, "--no-wait")
    server.do("stop", "--force")
    warnings = StandIn(server.home, "b", server.port).start("--dry-run")["warnings"]
    assert "s asked for an API key on this port" in str(warnings)
