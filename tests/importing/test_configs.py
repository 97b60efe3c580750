"""The configs of vLLM, SGLang and llama-swap."""

import pytest

from modelctl.router import aliases
from modelctl.servers.definition import store

SWAP = """\
healthCheckTimeout: 500
globalTTL: 600
macros:
  serve: >
    /opt/v/bin/vllm serve --port ${PORT}
    --max-model-len ${context}
  context: 4096
models:
  org/Big:
    cmd: |
      # It's the larger.
      ${serve} --model Org/Big \\
        --served-model-name ${MODEL_ID}
    macros: {context: 8192}
    env: [CUDA_VISIBLE_DEVICES=1, "HF_TOKEN=${env.TOKEN}"]
  vision:
    aliases: [gpt-4-vision, gpt-4.1]
    useModelName: inner
    ttl: 90
    cmdStop: docker stop ${MODEL_ID}
    cmd: >
      docker run --name ${MODEL_ID} --gpus '"device=0"' -p ${PORT}:8000 vllm/vllm-openai
      --model Org/Vision --served-model-name inner
  always:
    ttl: 0
    cmd: python3 -m sglang.launch_server --model-path Org/Small --port 9000
  llama:
    cmd: /app/llama-server --port ${PORT} -m ${undefined}
"""


@pytest.fixture
def swap(home, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-hush")
    return home.write("config.yaml", SWAP)


def test_llama_swaps_models_become_servers_on_demand(cli, swap):
    result = cli("import", swap, "--json").json()
    big, vision, always = (store.load(each["name"]) for each in result["servers"])
    assert [(s.name, s.on_demand, s.idle_stop, s.port) for s in (big, vision, always)] == [
        ("org-big", True, "10m", None),
        ("vision", True, "90s", None),
        ("always", True, None, None),
    ]
    assert big.flags == {"max-model-len": 8192, "served-model-name": ["org/Big"]}
    assert (big.gpus, big.executable, big.env["HF_TOKEN"]) == ([1], "/opt/v/bin/vllm", "hush-hush")
    assert (vision.image, vision.gpus, always.runtime) == ("vllm/vllm-openai", [0], "sglang")
    assert {name: alias.servers for name, alias in aliases.load().items()} == {
        "org/Big": ["org-big"],
        "gpt-4-vision": ["vision"],
        "gpt-4.1": ["vision"],
    }
    left_out = {"the model llama, which runs llama-server", "cmdStop of vision"}
    assert left_out < set(result["left_out"])
    assert "hush" not in str(result)


def test_requests_that_went_to_an_adapter_are_named(read):
    text = "models:\n  a:\n    cmd: vllm serve m --lora-modules sql=/sql\n    useModelName: sql"
    assert "to the adapter sql" in read(text, "config.yaml").warnings[0]


def test_one_of_its_models_can_be_chosen_and_named(cli, swap):
    assert "--launch org/Big" in cli("import", swap, "--name", "v", exit=2).stderr
    cli("import", swap, "--launch", "vision", "--name", "v")
    assert (store.names(), aliases.load()["vision"].servers) == (["v"], ["v"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("  always:", "  mine:", "The server mine already exists"),
        ("gpt-4.1", "always", "always already exists"),
        ("Org/Small", "${small}", "${small} is not defined"),
        ("env.TOKEN", "env.ABSENT", "ABSENT=VALUE"),
        ("ttl: 90", "ttl: 5m", "ttl must be a number of seconds"),
    ],
)
def test_nothing_is_written_unless_all_is(cli, home, swap, old, new, cause):
    home.write(home.server_file("mine"), 'model = "m"')
    swap.write_text(SWAP.replace(old, new))
    assert cause in cli("import", swap, exit=2).stderr
    assert (store.names(), aliases.load()) == (["mine"], {})


def test_a_failed_write_takes_back_the_earlier_ones(cli, swap, monkeypatch):
    def full(*_arguments, **_options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(aliases, "write_atomically", full)
    cli("import", swap, exit=1)
    assert store.names() == []
    assert not store.secrets_path("org-big").exists()


@pytest.mark.parametrize("file", ["chat.yaml", "pasted"])
def test_vllms_own_config(read, file):
    text = "# why\nmodel: Org/M\nport: 81\ntensor_parallel_size: 2\napi-key: hush\n"
    server = read(text, file).server
    assert (server.runtime, server.model, server.port) == ("vllm", "Org/M", 81)
    assert server.flags == {"tensor-parallel-size": 2, "api-key": ["hush"], "host": "0.0.0.0"}


def test_sglangs_own_config(read):
    server = read("model-path: Org/M\ntp-size: 2\n", "chat.yaml").server
    assert (server.runtime, server.model, server.flags["tp-size"]) == ("sglang", "Org/M", 2)


def test_a_config_without_a_model_is_given_one(cli, home):
    file = home.write("chat.yaml", "max-model-len: 99\n")
    assert "FILE -- MODEL" in cli("import", file, exit=2).stderr
    cli("import", file, "--", "Org/M")
    assert store.load("m").flags["max-model-len"] == 99


def test_a_config_that_the_script_writes_is_read_as_it_would_be(read, home):
    home.write("app/c.yaml", "model: stale\n")
    script = "M=fresh\ncat > c.yaml <<END\nmodel: $M\nEND\nvllm serve --config=c.yaml"
    assert read(script).server.model == "fresh"
