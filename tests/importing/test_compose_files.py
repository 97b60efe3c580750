import pytest

STACK = """\
name: llm
x-gpu: &gpu
  ipc: host
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, device_ids: ["1", "2"], capabilities: [gpu]}
services:
  ui:
    image: ghcr.io/open-webui/open-webui
    env_file: absent.env
    environment: ["KEY=${NEEDED:?by the ui}", "URL=$UNSET"]
  other:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: --model /m.gguf --port 8080
  vllm:
    <<: *gpu
    image: vllm/vllm-openai:${TAG:-latest}
    restart: unless-stopped
    env_file: [vllm.env, {path: absent.env, required: false}]
    environment:
      BOTH: environment
      HF_TOKEN:
      SWITCH: no
      PRICE: $$5
    ports: ["${PORT-1}:8000", 22:22]
    volumes:
      - hf:/root/.cache/huggingface
      - ./models:/models:ro
      - {type: bind, source: ~/t, target: /t, read_only: true}
    ulimits: {memlock: -1, stack: {soft: 1, hard: 2}}
    command: >
      --model ${MODEL:-${FALLBACK}} --served-model-name "a b"
      --hf-overrides '{"a": 1}'
volumes:
  hf:
"""


def service(*lines):
    return "services:\n  s:\n    image: vllm/vllm-openai\n" + "".join(f"    {x}\n" for x in lines)


def test_a_stack(read, home, monkeypatch):
    home.write("app/.env", "TAG=v1\nPORT=1111\nFALLBACK=Org/M # the model\nHF_TOKEN=hush-hush\n")
    home.write("app/vllm.env", "BOTH=file\nONLY=${TAG}\n")
    monkeypatch.setenv("PORT", "9000")
    imported = read(STACK, "compose.yaml")
    server = imported.server
    assert (server.model, server.image) == ("Org/M", "vllm/vllm-openai:v1")
    assert (server.port, server.gpus, server.engine) == (9000, [1, 2], None)
    flags = {"served-model-name": ["a b"], "hf-overrides": {"a": 1}, "host": "0.0.0.0"}
    assert server.flags == flags
    variables = {"BOTH": "environment", "ONLY": "v1", "SWITCH": "no", "PRICE": "$5"}
    assert server.env == variables | {"HF_TOKEN": "hush-hush"}
    assert server.mounts == [
        "llm_hf:/root/.cache/huggingface",
        f"{home.root}/app/models:/models:ro",
        f"{home.root}/t:/t:ro",
    ]
    assert server.engine_args == ["--ulimit=memlock=-1", "--ulimit=stack=1:2"]
    services = {"the service ui", "the service other"}
    assert set(imported.left_out) == services | {"ipc", "restart", "the published port 22:22"}
    assert ["no API key" in warning for warning in imported.warnings] == [True]
    stop = f"docker compose -f {home.root}/app/compose.yaml stop vllm"
    assert imported.commands == [stop, "modelctl start m", "modelctl enable m"]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("V=a b  # c", "a b"),
        ("V=a#b", "a#b"),
        ("export V = 'a $A \\n # b' # c", "a $A \\n # b"),
        ('V="a $A \\$A \\"\\n"', 'a 1 $A "\n'),
        ('V="two\nlines"', "two\nlines"),
        ("V: ${E:-d}${E-d}${N-n}${A:+p}${E:+p}${E+q}", "dnpq"),
        ('V=${N:-{"a": 1}}', '{"a": 1}'),
    ],
)
def test_the_env_format(read, home, line, value):
    home.write("app/e", f"# first\nA=1\nE=\n\n{line}\n")
    assert read(service("command: m", "env_file: e"), "c.yml").server.env["V"] == value


@pytest.mark.parametrize(
    "lines",
    [
        ["command: [m, --seed, 1]"],
        ["command: |", "  m \\", "  --seed 1"],
        [
            "entrypoint: python3 -m vllm.entrypoints.openai.api_server",
            "command: --model m --seed 1",
        ],
        ["entrypoint: [sh, -c]", "environment: [S=1]", "command: ['vllm serve m --seed $$S']"],
    ],
)
def test_the_forms_of_a_command(read, lines):
    server = read(service(*lines), "c.yml").server
    assert (server.model, server.flags) == ("m", {"seed": 1})


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("gpus: all", None),
        ("gpus: [{count: 2}]", [0, 1]),
        ("deploy: {resources: {reservations: {devices: [{count: all}]}}}", None),
        ("devices: [nvidia.com/gpu=1]", [1]),
        ("environment: {CUDA_VISIBLE_DEVICES: 0}", [0]),
    ],
)
def test_gpus(read, line, gpus):
    assert read(service("command: m", line), "c.yml").server.gpus == gpus


def test_extends_and_the_override_file(read, home):
    home.write(
        "app/base.yml", service("command: old", "environment: [A=1, B=1]", "ports: [1:8000]")
    )
    override = (
        "services: {s: {environment: {B: 2}, ports: !override [{target: 8000, published: 2}]}}"
    )
    home.write("app/compose.override.yaml", override)
    text = "services: {s: {extends: {file: base.yml, service: s}, command: m}}"
    server = read(text, "compose.yaml").server
    assert (server.model, server.env, server.port) == ("m", {"A": "1", "B": "2"}, 2)


def test_one_of_several_services_is_chosen(read, refusal):
    text = service("command: m") + "  t: {image: vllm/vllm-openai, command: n}"
    assert "--launch s" in refusal(text, "c.yml")
    assert read(text, "c.yml", "t").server.model == "n"


BOMB = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (service("command: ${M:?choose one}"), "${M:?choose one}"),
        (service("command: m", "env_file: absent"), "absent"),
        (service("command: m 'n"), "never closed"),
        (service("command: m", "ports: [http]"), "not a port"),
        (service("command: m", "environment: text"), "must be a mapping"),
        (service("command: m", "extends: s"), "includes itself"),
        ("services: {vllm: {command: --model m}}", "vllm has no image"),
        (service(), "names no model"),
        (service("command: m\xa0--seed\xa01"), "no-break space"),
        (service("command: >", "  m", "  # --enforce-eager"), "where no comment can be"),
        (service("command: [--model m, --seed 1]"), "as one word"),
        ("services: {s: {image: nvcr.io/nvidia/vllm:25.09}}", "does not say how"),
        ("services:\n\ts: {}", "not valid YAML"),
        pytest.param(BOMB, "the limit", id="aliases"),
    ],
)
def test_a_mistake_is_named(refusal, text, complaint):
    assert complaint in refusal(text, "c.yml")


@pytest.mark.parametrize(
    "other",
    [
        "{image: ghcr.io/berriai/litellm, command: --config /c.yaml --port 4000}",
        "{image: vllm/vllm-router, command: --config /c.yaml}",
        "{image: 'ghcr.io/ggml-org/llama.cpp:server', command: --model m --chat-template x}",
        "{image: nginx, volumes: ['C:/site:/site:ro']}",
        "{image: curlimages/curl, command: [sh, -c, 'curl vllm:8000\\n\\n -s']}",
    ],
)
def test_a_neighbour_is_neither_a_launch_nor_an_obstacle(read, other):
    imported = read(
        service("command: m") + f"  vllm-front: {other}".replace("\\n", "\n   "), "c.yml"
    )
    assert imported.left_out == ["the service vllm-front"]


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"])
def test_gpus_in_quotes(read, variable):
    text = service("command: m", "environment:", f'  - {variable}="0,1"')
    assert read(text, "c.yml").server.gpus == [0, 1]
