"""What each verb makes of the name of an alias or a remote server."""

import pytest

from modelctl.router import aliases
from modelctl.servers.definition import remote, store
from modelctl.servers.definition.server import Server
from tests.support.processes import free_port

LINES = [
    *(f"{verb} NAME" for verb in ("start", "add", "restart", "stop", "rollback", "run", "logs")),
    *(f"{verb} NAME" for verb in ("enable", "disable", "pull", "plan-memory", "profiles")),
    *(f"{verb} NAME" for verb in ("cache", "clear-cache", "lengths", "check", "bench")),
    *("bench NAME --saved", "bench SERVER --compare NAME", "explain --server NAME"),
    *("exec NAME --router -- COMMAND", "tune NAME FILE"),
]


@pytest.fixture(autouse=True)
def _a_lab(home, monkeypatch):
    monkeypatch.chdir(home.root)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    home.write("FILE", '{"prompt": "1 + 1?", "answer": "2"}\n')
    for name in ("qwen", "llama"):
        store.save(Server(name, "org/model"))
    remote.save(remote.Remote("far", f"http://127.0.0.1:{free_port()}/v1"))
    known = {"quick": ["qwen"], "lab": ["qwen", "far", "llama"], "claude-*": ["llama"]}
    home.write(aliases.path(), "".join(f'["{a}"]\nservers = {s}\n' for a, s in known.items()))


@pytest.mark.parametrize("line", LINES)
def test_a_verb_for_this_machines_servers_says_what_the_name_is(cli, line):
    said = cli(*line.replace("NAME", "quick").split(), exit=2).stderr
    assert "quick is an alias of qwen" in said
    assert f"modelctl {line.replace('NAME', 'qwen')}\n" in said
    assert "far is a remote server" in cli(*line.replace("NAME", "far").split(), exit=2).stderr


def test_a_pool_gets_a_command_for_each_member_here(cli):
    error = cli("stop", "lab", "--json", exit=2).json()["error"]
    assert (error["code"], error["hint"]) == ("alias", "modelctl stop qwen\nmodelctl stop llama")


def test_a_pattern_is_named_but_hides_no_typing_mistake(cli):
    assert "fits claude-*, an alias of llama" in cli("logs", "claude-opus", exit=2).stderr
    cli("alias", "add", "*", "qwen", exit=0)
    assert "Did you mean llama?" in cli("stop", "lama", exit=2).stderr


def test_remove_leaves_the_server_of_an_alias_alone(cli):
    assert "modelctl alias remove 'claude-*'" in cli("remove", "claude-*", exit=2).stderr
    assert store.names() == ["llama", "qwen"]


def test_status_shows_the_servers_of_an_alias(cli):
    assert cli("status", "quick", "--json", exit=0).json()["name"] == "qwen"
    pool = cli("status", "lab", "--json", exit=0)
    assert [each["name"] for each in pool.json()["servers"]] == ["qwen", "llama", "far"]
    assert "lab is an alias of the pool qwen, far, llama" in pool.stderr
    assert cli("status", "claude-opus", "--json", exit=0).json()["name"] == "llama"


def test_chat_takes_a_patterns_name_but_no_pattern_takes_a_model(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    assert "router is not running" in cli("chat", "claude-opus", "Hi", exit=3).stderr
    cli("alias", "add", "*", "qwen", exit=0)
    assert "router" not in cli("chat", "org/other", "Hi", exit=2).stderr


def test_a_server_comes_before_an_alias_and_needs_no_file_of_them(cli, home):
    for text in ('[qwen]\nservers = ["llama"]', "["):
        home.write(aliases.path(), text)
        assert cli("status", "qwen", "--json", exit=0).json()["name"] == "qwen"
        cli("stop", "qwen", exit=0)
