"""`launch`: what each client is given, and what it is kept from."""

import json
import os
import signal
import subprocess
import tomllib
from pathlib import Path

import pytest

from modelctl.client import Client, Endpoint
from modelctl.router import discovery
from modelctl.servers.definition import store
from modelctl.servers.definition.server import Server
from tests.cli.chat_server import served
from tests.cli.stand_in import MODEL
from tests.memory.configs import DENSE

KEY = "o'urs$(x)\""
AGENTS = ["claude", "codex", "opencode", "aider"]


@pytest.fixture
def launch(cli, home, monkeypatch):
    """Run `launch`, and return its result with the arguments and variables of the client."""
    for agent in AGENTS:
        home.write(f"bin/{agent}", "").chmod(0o755)
    monkeypatch.setenv("PATH", str(home.root / "bin"))
    ran = []
    monkeypatch.setattr(os, "execve", lambda _, argv, env: ran.extend([argv, env]))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *words: (cli("launch", *words, exit=0), *ran)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_key_is_in_the_environment_and_in_private_files_only(launch, agent):
    with served(api_key="sekret") as model:
        result, argv, env = launch(agent, "--", "--print", "-h", "--")
    assert argv[0] == agent and argv[-3:] == ["--print", "-h", "--"]
    assert "sekret" in str(env) and "sekret" not in str(argv) + result.output
    assert f"127.0.0.1:{model.server_port}" in str([argv, env]) and "warning" not in result.stderr
    assert all(os.stat(word).st_mode & 0o077 == 0 for word in argv if word[0] == "/")  # noqa: PTH116


def test_claude_has_one_model_the_true_context_and_no_providers_key(launch, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "real")
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    with served():
        _, argv, env = launch("claude")
    assert {env[f"ANTHROPIC_DEFAULT_{tier}_MODEL"] for tier in ("OPUS", "HAIKU")} == {MODEL}
    assert env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "40960"
    assert env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "10240"
    assert env["ANTHROPIC_AUTH_TOKEN"]
    assert not {"ANTHROPIC_API_KEY", "CLAUDE_CODE_USE_BEDROCK"} & env.keys()
    assert json.loads(Path(argv[2]).read_text())["env"]["ANTHROPIC_API_KEY"] == ""


def test_codex_gets_settings_that_are_toml(launch):
    with served():
        _, argv, env = launch("codex")
    config = tomllib.loads("\n".join(argv[2::2]))
    assert (config["model"], config["model_context_window"]) == (MODEL, 40960)
    assert config["model_providers"][config["model_provider"]]["env_key"] in env


def test_it_says_that_tools_are_off_and_the_context_is_short(launch):
    with served(flags={}) as model:
        model.context = 4096
        said = launch("claude")[0].stderr
    assert "Tools are off" in said and "restart one --max-model-len 32768" in said


def test_a_missing_client_is_named_before_anything_starts(cli, monkeypatch):
    store.save(Server("one", "a/b"))
    monkeypatch.setenv("PATH", "/nowhere")
    assert "npm install -g @openai/codex" in cli("launch", "codex", exit=1).stderr


@pytest.mark.parametrize("client", ["openai", "open-webui"])
def test_what_is_printed_can_be_pasted(cli, client):
    with served(api_key=KEY):
        script = cli("launch", client, "--print", exit=0).stdout + "printenv OPENAI_API_KEY"
    assert subprocess.check_output(["sh", "-c", script], text=True) == f"{KEY}\n"


def test_a_sleeping_server_is_described_at_the_routers_address(cli, monkeypatch):
    store.save(Server("one", "a/b", on_demand=True, flags={"max-model-len": 32768}))
    monkeypatch.setattr(discovery, "client", lambda: Client(Endpoint("127.0.0.1", 1), "routers"))
    script = cli("launch", "claude", "--print", exit=0).stdout
    for setting in ("URL=http://127.0.0.1:1\n", "TOKEN=routers", "MODEL=one", "TOKENS=32768"):
        assert setting in script


def test_a_sleeping_server_with_no_context_given_has_its_models_own(cli, home, monkeypatch):
    config = home.write("model/config.json", json.dumps(DENSE))
    store.save(Server("one", str(config.parent), on_demand=True))
    monkeypatch.setattr(discovery, "client", lambda: Client(Endpoint("127.0.0.1", 1), "routers"))
    script = cli("launch", "claude", "--print", exit=0).stdout
    assert f"CONTEXT_TOKENS={DENSE['max_position_embeddings']}\n" in script


def test_a_patterns_name_is_asked_of_the_router_and_gets_no_restart_line(cli, monkeypatch):
    with served() as model:
        model.context = 4096
        cli("alias", "add", "org-*", "one", exit=0)
        router = Client(Endpoint("127.0.0.1", model.server_port))
        monkeypatch.setattr(discovery, "client", lambda: router)
        monkeypatch.setattr("modelctl.cli.launch._ASSUMED_CONTEXT", 4096)
        printed = cli("launch", "claude", "org-large", "--print", exit=0)
    assert "MODEL=org-large" in printed.stdout
    assert "server behind org-large" in printed.stderr and "restart" not in printed.stderr


def test_claudes_tools_are_cut_to_fit_unless_its_user_names_them(launch):
    with served():
        ours = launch("claude")[1]
        theirs = launch("claude", "--", "--tools", "default")[-2]
    assert ours[3:] == ["--tools=Bash,Edit,Glob,Grep,Read,Write"]
    assert theirs[3:] == ["--tools", "default"]


def test_with_no_name_the_one_server_that_runs_is_meant(launch, cli):
    store.save(Server("earlier", "a/b"))
    with served() as model:
        assert launch("claude")[2]["ANTHROPIC_BASE_URL"].endswith(f":{model.server_port}")
    store.save(Server("later", "a/b"))
    assert "name one" in cli("launch", "claude", exit=2).stderr
