"""What `start` would launch, and what it refuses before touching anything."""

import json
import os
import socket

import pytest

from modelctl.servers.launch import placement
from tests.support.environments import change_vllm_version
from tests.support.processes import free_port

pytestmark = pytest.mark.usefixtures("stand_in")


@pytest.fixture
def dry_run(cli, model):
    def run(*args):
        return cli("start", model, "--emulate", "--dry-run", "--json", *args, exit=0).json()

    return run


def values(command, flag):
    return [command[i + 1] for i, word in enumerate(command) if word == flag]


def files(home):
    kept = [home.root / ".config", home.root / ".local/share"]
    return {p: p.read_bytes() for root in kept for p in root.rglob("*") if p.is_file()}


def test_a_dry_run_listens_on_loopback_and_writes_nothing(dry_run, home):
    assert values(dry_run()["command"], "--host") == ["127.0.0.1"]
    assert not files(home)


def test_the_default_port_skips_one_that_is_taken_or_saved(dry_run, home, monkeypatch):
    monkeypatch.setattr(placement, "FIRST_PORT", free_port())  # other tests listen from 8000 up
    first = int(*values(dry_run()["command"], "--port"))
    home.write(home.server_file("other"), f'model = "m"\nport = {first}')
    second = int(*values(dry_run()["command"], "--port"))
    with socket.create_server(("127.0.0.1", second)):
        assert int(*values(dry_run()["command"], "--port")) > second > first


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_secrets_are_never_printed(cli, model, monkeypatch, as_json):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-1")
    monkeypatch.setenv("https_proxy", "http://me:hush-2@proxy")
    secrets = ["--api-key", "hush-3", "hush-4", "--hf-token=hush-5", "--env", "MY_TOKEN=hush-6"]
    shown = cli("start", model, "--emulate", "--dry-run", *secrets, *as_json, exit=0).output
    assert "hush" not in shown
    assert all(name in shown for name in ("VLLM_API_KEY", "HF_TOKEN", "https_proxy", "MY_TOKEN"))


def test_the_users_own_hooks_are_extended(dry_run, monkeypatch, home):
    monkeypatch.setenv("PYTHONPATH", "/mine")
    monkeypatch.setenv("VLLM_PLUGINS", "mine")
    launch = dry_run("--middleware", "my.Middleware")
    middleware, env = values(launch["command"], "--middleware"), launch["env"]
    assert middleware[0] == "my.Middleware" and "modelctl.plugin.gate.Gate" in middleware
    assert env["PYTHONPATH"].split(":")[1:] == ["/mine"]
    assert {"mine", "modelctl_emulator", "modelctl_recorder"} < set(env["VLLM_PLUGINS"].split(","))
    assert env["PATH"].startswith(f"{home.root}/env/bin:")


def test_only_what_vllm_needs_is_inherited(dry_run, monkeypatch):
    for name in ("NCCL_DEBUG", "SSL_CERT_FILE", "SSH_AUTH_SOCK"):
        monkeypatch.setenv(name, "x")
    assert {"NCCL_DEBUG", "SSL_CERT_FILE", "SSH_AUTH_SOCK"} - set(dry_run()["env"]) == {
        "SSH_AUTH_SOCK"
    }


def test_each_server_has_its_own_compile_caches(dry_run, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/shared")
    roots = {dry_run("--name", name)["env"]["VLLM_CACHE_ROOT"] for name in "ab"}
    assert len(roots) == 2 and all(root.startswith("/shared/") for root in roots)
    assert dry_run("--env", "VLLM_CACHE_ROOT=/mine")["env"]["VLLM_CACHE_ROOT"] == "/mine"


def test_what_vllms_libraries_read_is_inherited(dry_run, monkeypatch):
    names = ["PYTHONHASHSEED", "MOONCAKE_CONFIG_PATH", "FLASH_ATTENTION_ARCH", "DG_JIT_DEBUG"]
    names += ["CUBLAS_WORKSPACE_CONFIG", "S3_ENDPOINT_URL", "PROMETHEUS_MULTIPROC_DIR"]
    for name in names:
        monkeypatch.setenv(name, "1")
    assert dry_run()["env"].keys() >= set(names)


def test_a_flag_of_another_release_is_passed_on(dry_run, home):
    change_vllm_version(home, "0.40.0")
    assert values(dry_run("--brand-new", "7")["command"], "--brand-new") == ["7"]


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--name", "../up"], "cannot name a server"),
        (["--name", "a b"], "cannot name a server"),
        (["--name", "a%i"], "cannot name a server"),
        (["--max-modle-len", "1"], "Did you mean --max-model-len?"),
        (["--dtype", "fp17"], "bfloat16"),
        (["--profile", "acton"], "action"),
        (["--executable", "/nowhere/vllm"], "--executable"),
        (["--executable", "/bin/sh"], "no Python environment that has vllm"),
        (["--env", "NOT_EXPORTED"], "KEY=VALUE"),
        (["--port", "many"], "--port"),
        (["--runtime", "tgi"], "vllm or sglang"),
        (["--name", "kept"], "already exists"),
        (["--name", "same", "--runtime", "sglang"], "runs on vllm"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(cli, home, model, args, said):
    home.write(home.server_file("kept"), 'model = "other/model"  # mine\n')
    home.write(home.server_file("same"), f'model = "{model}"')
    before = files(home)
    result = cli("start", model, "--emulate", *args, exit=2)
    assert said in result.stderr
    assert result.stderr.count("error:") == 1
    assert files(home) == before


@pytest.mark.parametrize("verb", ["start", "stop", "restart", "status", "logs", "clear-cache"])
def test_a_mistyped_server_is_suggested(cli, home, verb):
    home.write(home.server_file("qwen"), 'model = "m"')
    assert "Did you mean qwen?" in cli(verb, "qwem", exit=2).stderr


def test_an_unknown_model_is_refused_as_json(cli, home):
    error = cli("start", "./absent", "--emulate", "--json", exit=2).json()["error"]
    assert (error["code"], set(error)) == ("unknown-model", {"code", "message", "hint"})
    assert not files(home)


@pytest.mark.parametrize("listening", [True, False], ids=["serving", "still loading"])
def test_a_taken_port_is_refused(cli, model, listening):
    with socket.socket() as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as vLLM binds
        other.bind(("127.0.0.1", port := free_port()))
        if listening:
            other.listen()
        said = cli("start", model, "--emulate", "--port", port, exit=2).stderr
    assert (f"pid {os.getpid()}" if listening else "not listening yet") in said


def test_a_model_that_does_not_fit_is_refused_unless_forced(cli, model, home):
    config = json.loads((model / "config.json").read_text())
    home.write(
        model / "config.json",
        json.dumps(config | {"intermediate_size": 2**20 * 8, "num_hidden_layers": 64}),
    )
    assert "does not fit" in cli("start", model, "--emulate", exit=6).stderr
    assert not files(home)
    cli("start", model, "--emulate", "--force", "--dry-run", exit=0)


def test_a_missing_vllm_is_named(cli, model, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setattr("sys.executable", "/nowhere/python")
    assert "No vllm on PATH" in cli("start", model, "--emulate", exit=2).stderr


def test_start_can_unset_a_saved_flag(cli, home, model):
    home.write(home.server_file("one"), f'model = "{model}"\nemulate = true\n[vllm]\nseed = 3')
    started = cli("start", "one", "--unset", "seed", "--dry-run", "--json", exit=0).json()
    assert started["changes"] == [{"setting": "--seed", "before": "3", "after": None}]
    assert "--seed" not in started["command"]


@pytest.mark.parametrize("verb", ["start", "restart"])
def test_a_name_is_never_taken_for_a_second_key(cli, home, model, verb):
    home.write(home.server_file("one"), f'model = "{model}"\nemulate = true')
    said = cli(verb, "--api-key", "hush", "one", "--dry-run", exit=2).stderr
    assert "name before the flags" in said and "hush" not in said
    cli(verb, "one", "--api-key", "hush", "other", "--dry-run", exit=0)
    cli(verb, "--api-key", "hush", "--dry-run", exit=0)


@pytest.mark.parametrize("name", ["PGPASSWORD", "NGROK_AUTHTOKEN", "S3_SECRETKEY", "HF_TOKEN2"])
def test_secret_names_need_no_underscore(dry_run, name):
    env = dry_run("--env", f"{name}=hush", "--env", "TOKENIZERS_PARALLELISM=false")["env"]
    assert (env[name], env["TOKENIZERS_PARALLELISM"]) == ("********", "false")


def test_a_relative_socket_is_found_from_any_directory(dry_run, home, monkeypatch):
    monkeypatch.chdir(home.root)
    launch = dry_run("--uds", "v.sock")
    assert values(launch["command"], "--uds") == [f"{home.root}/v.sock"]
    assert launch["url"] == f"unix:{home.root}/v.sock"
