"""A key that the old launch had is either saved, or asked for at the first start."""

import pytest

from modelctl.servers.definition import keys, store

RUN = "docker run -p 127.0.0.1:8000:8000 {} vllm/vllm-openai m"
COMPOSE = "services:\n  llm:\n    image: vllm/vllm-openai\n    command: --model m\n    {}"
UNIT = "[Service]\nExecStart=/bin/vllm serve m --host 127.0.0.1 $MORE\n{}"


@pytest.fixture
def imported(cli, home, monkeypatch):
    def run(text):
        monkeypatch.chdir(home.write("source/passed.env", "VLLM_API_KEY\n").parent)
        result = cli("import", home.write("source/launch", text), "--name", "s", exit=0)
        return store.load("s"), result.stderr

    return run


@pytest.mark.parametrize(
    "text",
    [
        'vllm serve m --host 127.0.0.1 --api-key "$TEAM_KEY"',
        "vllm serve m ${TEAM_KEY:+--api-key $TEAM_KEY}",
        "VLLM_API_KEY=$TEAM_KEY vllm serve m",
        'vllm serve m --api-key "sk-$TEAM_KEY"',
        "KEY=sk-${TEAM_KEY}; vllm serve m --api-key=$KEY",
        COMPOSE.format("environment: {VLLM_API_KEY: 'sk-${TEAM_KEY}'}"),
        "[Service]\nExecStart=/bin/vllm serve m --api-key sk-${TEAM_KEY}",
        "vllm serve m --api-key '<your key>'",
        RUN.format('-e "VLLM_API_KEY=sk-<KEY>"'),
        "FROM vllm/vllm-openai\nARG KEY\nENV VLLM_API_KEY=$KEY\nCMD vllm serve m",
        "uv run --env-file .env vllm serve m",
        *map(RUN.format, ["-e VLLM_API_KEY", "--env-file passed.env", "--secret llm,type=env"]),
        COMPOSE.format("environment: [VLLM_API_KEY]"),
        COMPOSE.format("environment: {VLLM_API_KEY: '${TEAM_KEY:-}'}"),
        COMPOSE.format("env_file: passed.env"),
        COMPOSE.format("env_file: [{path: gone.env, required: false}]"),
        COMPOSE.format("secrets: [llm_key]"),
        *map(UNIT.format, ["EnvironmentFile=-/gone/env", "PassEnvironment=VLLM_API_KEY"]),
        UNIT.format("LoadCredential=key:/gone/key"),
        RUN.format("-e 'VLLM_*'"),
    ],
)
@pytest.mark.slow
def test_a_key_that_cannot_be_read_is_asked_for(imported, cli, text):
    assert "may have had one" in imported(text)[1]
    assert "meant to have an API key" in cli("start", "s", "--host", "127.0.0.1", exit=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "# --api-key later\nunset VLLM_API_KEY\nvllm serve m",
        COMPOSE.format(
            "secrets: [hf_token]\n  ui:\n    image: ui\n    environment: [VLLM_API_KEY]"
        ),
    ],
)
def test_an_open_launch_is_saved_and_its_first_start_asks(imported, cli, text):
    server, said = imported(text.replace("    secrets", "    ports: [8000:8000]\n    secrets"))
    assert not keys.is_expected(server)
    assert "asks you to choose" in said
    assert "modelctl start s --no-api-key" in cli("start", "s", exit=2).stderr


def test_a_key_that_a_script_inherits_is_saved(imported, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hush")
    assert keys.saved(imported("vllm serve m")[0]) == ["hush"]


def test_a_whole_key_is_saved_though_another_variable_is_unset(imported):
    assert keys.saved(imported("vllm serve m --api-key hush $MORE")[0]) == ["hush"]


def test_of_two_key_flags_the_last_counts_as_it_did(imported):
    server, said = imported("vllm serve m --api-key first --api-key '' last")
    assert keys.saved(server) == server.flags["api-key"] == ["last"]
    assert "given twice" in said
