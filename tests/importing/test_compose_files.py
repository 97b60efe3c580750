"""Compose files, as the real Compose resolves them."""

import socket

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("compose")]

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
    assert server.engine_args == [
        *("--ulimit=memlock=-1", "--ulimit=stack=1:2"),
        *("--network=llm_default", "--network-alias=vllm", "--expose=8000"),
    ]
    services = {"the service ui", "the service other"}
    assert set(imported.left_out) == services | {"ipc", "restart", "the published port 22:22"}
    assert [w.split()[1] for w in imported.warnings] == ["shares", "has"]  # nothing of the ui's
    stop, *rest = imported.commands
    assert stop.endswith(f"compose -f {home.root}/app/compose.yaml stop vllm")
    assert rest == ["modelctl start m", "modelctl enable m"]


def test_compose_file_in_the_env_file_names_the_files(read, home):
    home.write("app/.env", "COMPOSE_FILE=compose.yaml:big.yaml\n")
    home.write("app/big.yaml", "services: {s: {command: big --api-key hush}}")
    imported = read(service("command: small"), "compose.yaml")
    assert (imported.server.model, imported.server.flags["api-key"]) == ("big", ["hush"])
    assert "big.yaml stop s" in imported.commands[0]
    assert read(service("command: other"), "other.yaml").server.model == "other"


def test_an_override_of_another_stem_counts_only_for_the_file_that_compose_takes(read, home):
    gpu = "gpus: [{device_ids: ['1']}]"
    home.write("app/docker-compose.override.yml", service("command: big", gpu))
    server = read(service("command: small", gpu), "compose.yaml").server
    assert (server.model, server.gpus) == ("big", [1])
    assert read(service("command: older"), "docker-compose.yml").server.model == "older"


def test_an_include_has_its_own_folder_and_variables(read, home):
    home.write("app/llm/.env", "M=m")
    home.write("app/llm/c.yml", service("command: $M", "volumes: [./w:/w]", "profiles: [gpu]"))
    server = read("include: [llm/c.yml]", "compose.yaml").server
    assert (server.model, server.mounts) == ("m", [f"{home.root}/app/llm/w:/w"])


@pytest.mark.parametrize("remote", ["http://{}/a.git", "oci://{}/a:1"])
def test_a_remote_include_is_not_fetched(refusal, home, remote):
    home.write("app/.env", "COMPOSE_EXPERIMENTAL_GIT_REMOTE=1\nCOMPOSE_EXPERIMENTAL_OCI_REMOTE=1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = remote.format(f"127.0.0.1:{listener.getsockname()[1]}")
        assert "fetches nothing" in refusal(f"include: ['{address}']", "compose.yaml")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_volumes_keep_their_identity(read):
    part = "{type: volume, source: a, target: /a, read_only: true, volume: {subpath: chat}}"
    text = service("command: m", f"volumes: [{part}, bb:/b, cc:/c]") + (
        "name: Lab_AI\nvolumes:\n  a:\n  bb: {external: true}\n"
        "  cc: {driver_opts: {type: none, o: bind, device: /data}}"
    )
    assert read(text, "c.yml").server.mounts == ["lab_ai_a:/a:ro,subpath=chat", "bb:/b", "/data:/c"]


@pytest.mark.parametrize(
    ("dockerfile", "lines"),
    [
        ("FROM vllm/vllm-openai\nRUN pip install x", ["command: m --seed 1"]),
        ('FROM vllm/vllm-openai\nENTRYPOINT ["vllm", "serve", "--seed=1"]', ["command: m"]),
        (
            "FROM cuda AS a\nENV M=m S=2\nCMD vllm serve $M \\\n --seed $S\nFROM a",
            ["environment: [S=1]"],
        ),
    ],
)
def test_a_built_image_starts_as_its_dockerfile_says(read, home, dockerfile, lines):
    home.write("app/Dockerfile", dockerfile)
    server = read(service(*lines).replace("image: vllm/vllm-openai", "build: ."), "c.yml").server
    assert (server.image, server.model, server.flags) == ("app-s", "m", {"seed": 1})


def test_a_builds_arguments_reach_its_variables(read, refusal, home):
    text = "services: {s: {image: vllm-mine, build: {context: ., args: {A: big}}}}"
    ending = "ENV M=${A}\nCMD vllm serve ${M:-small}"
    home.write("app/Dockerfile", f"FROM cuda\nARG A=middle\n{ending}")
    assert read(text, "c.yml").server.model == "big"
    home.write("app/Dockerfile", f"FROM cuda\n{ending}")
    assert "only the image knows its $M" in refusal(text, "c.yml")


def test_a_config_that_the_file_holds(read):
    text = service("command: --config /c", "configs: [c]") + "configs: {c: {content: 'model: m'}}"
    assert read(text, "c.yml").server.model == "m"


@pytest.mark.parametrize("line", ['KEY="hush-hush', "hush-hush!="])
def test_a_broken_env_file_is_named_and_not_quoted(refusal, home, line):
    home.write("app/.env", line)
    said = refusal(service("command: m"), "compose.yaml")
    assert ".env" in said and "hush" not in said


def test_a_machine_without_compose_is_told_what_to_install(refusal, monkeypatch):
    monkeypatch.setenv("PATH", "/absent")
    assert "Install docker-compose-plugin" in refusal(service("command: m"), "c.yml")


@pytest.mark.parametrize(
    ("rest", "joining"),
    [
        ("  twin: {image: vllm/vllm-openai, command: n}", []),
        ("  db: {image: db, networks: [back]}\nnetworks: {back: }", []),
        ("  ui: {image: ui}", ["--network=app_default", "--network-alias=s"]),
        (
            "    container_name: llm\n    networks: {web: {aliases: [api]}}\n"
            "networks: {web: {external: true}}",
            ["--network=web", *(f"--network-alias={name}" for name in ("s", "llm", "api"))],
        ),
    ],
)
def test_it_joins_only_the_networks_that_it_shared(read, rest, joining):
    server = read(service("command: m --port 81", "ports: [82:81]") + rest, "c.yml", "s").server
    assert (server.port, server.engine_args) == (82, joining + ["--expose=81"] * bool(joining))


def test_a_neighbour_that_cannot_be_kept_is_named(read):
    text = service("command: m") + "  ui: {image: ui}\nnetworks: {default: {internal: true}}"
    imported = read(text, "c.yml")
    assert not imported.server.engine_args and "ui will no longer reach s" in imported.warnings[0]


def test_a_script_and_a_secret_that_the_build_and_compose_put_in(read, home):
    home.write("app/Dockerfile", 'FROM cuda\nWORKDIR /app\nCOPY go.sh .\nENTRYPOINT ["./go.sh"]')
    home.write("app/go.sh", 'vllm serve m --api-key "$(cat /run/secrets/key)"')
    home.write("app/key", "hush\n")
    text = "services: {s: {build: ., secrets: [key]}}\nsecrets: {key: {file: key}}"
    server = read(text, "c.yml").server
    assert (server.model, server.flags["api-key"]) == ("m", ["hush"])
    assert "--entrypoint=" in server.engine_args


def test_what_listened_on_its_own_loopback_stays_closed_to_neighbours(read):
    imported = read(service("command: m --host 127.0.0.1") + "  ui: {image: ui}", "c.yml")
    assert not imported.server.engine_args and "stays off the network" in imported.warnings[0]


@pytest.mark.parametrize(
    "lines",
    [
        ["command: [m, --seed, '1']"],
        ["command: m --seed 1 > log 2>&1"],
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
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", None),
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
    assert [read(text, "c.yml", which).server.model for which in ("t", "2")] == ["n", "n"]


BOMB = "services:\na0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (service("command: ${M:?choose one}"), "needs $M"),
        (service("command: m", "volumes: ['${DIR}:/m']"), "needs $DIR"),
        (service("command: m", "env_file: absent"), "absent"),
        (service("command: m 'n"), "invalid command"),
        (service("command: m", "ports: [http]"), "containerPort"),
        (service("command: m", "environment: text"), "must be a mapping"),
        (service("command: m", "extends: s"), "Circular"),
        ("services: {vllm: {command: --model m}}", "vllm has no image"),
        (service(), "names no model"),
        (service("command: m\xa0--seed\xa01"), "no-break space"),
        (service("command: >", "  m", "  # --enforce-eager"), "where no comment can be"),
        (service("command: [--model m, --seed 1]"), "as one word"),
        ("services: {s: {image: nvcr.io/nvidia/vllm:25.09}}", "does not say how"),
        ("services:\n\ts: {}", "cannot start any token"),
        pytest.param(BOMB, "too much text", id="aliases"),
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
        "{image: nginx, volumes: ['${SITE}:/site:ro']}",
        "{image: curlimages/curl, command: [sh, -c, 'curl vllm:8000\\n\\n -s']}",
    ],
)
def test_a_neighbour_is_neither_a_launch_nor_an_obstacle(read, other):
    imported = read(
        service("command: m", "user: $UID") + f"  vllm-front: {other}".replace("\\n", "\n   "),
        "c.yml",
    )
    assert imported.left_out == ["the service vllm-front"]


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"])
def test_gpus_in_quotes(read, variable):
    text = service("command: m", "environment:", f'  - {variable}="0,1"')
    assert read(text, "c.yml").server.gpus == [0, 1]
