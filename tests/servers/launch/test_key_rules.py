"""Nothing listens beyond loopback without a key, and no key vanishes. Nothing is launched."""

import getpass
import io
import shlex
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from modelctl import paths
from modelctl.client import Endpoint
from modelctl.router import catalog
from modelctl.servers.definition import keys, store
from tests.cli.stand_in import launch_at

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("stand_in")]

OPEN = ("--host", "0.0.0.0")


@pytest.fixture
def add(cli, model):
    def run(*words, exit=0):
        return cli("add", model, "--name", "s", "--emulate", *words, exit=exit)

    return run


@pytest.fixture
def refusal(cli):
    def run(*words):
        return cli(*words, "--json", exit=2).json()["error"]

    return run


def saved_keys():
    return keys.saved(store.load("s"))


@pytest.mark.parametrize("verb", ["start", "add"])
@pytest.mark.parametrize(
    "words",
    ["--host 0.0.0.0", "--host=::", "--hos 0.0.0.0", "--host ''", "--host box --plain", "--config"],
)
def test_an_open_line_is_refused_and_saves_nothing(refusal, home, model, verb, words):
    config = [home.write("c.yaml", "host: 0.0.0.0")] if words == "--config" else []
    assert (
        refusal(verb, model, "--emulate", *shlex.split(words), *config)["code"]
        == keys.KeyNeeded.code
    )
    assert store.names() == []


@pytest.mark.parametrize("verb", ["start", "add", "restart", "run"])
@pytest.mark.parametrize(
    "text",
    [
        '[vllm]\nhost = "0.0.0.0"',
        'image = "vllm/vllm-openai"\n[vllm]\nhost = "::"',
        'runtime = "sglang"\n[sglang]\nhost = "0.0.0.0"\n[env]\nVLLM_API_KEY = "not-sglangs"',
        '[vllm]\napi-key = ""',
        '[env]\nVLLM_API_KEY = ""',
    ],
)
def test_a_file_that_was_edited_by_hand_is_held_to_the_rule(cli, home, verb, text):
    home.write(home.server_file("s"), f'model = "m"\n{text}')
    assert "s --new-api-key" in cli(verb, "s", exit=2).stderr


@pytest.mark.parametrize("way", range(4))
def test_each_way_out_can_be_pasted_and_is_saved(cli, refusal, home, model, way):
    home.write(home.server_file("s"), f'model = "{model}"\nemulate = true\n[vllm]\nhost = "::"')
    line = refusal("add", "s")["hint"].splitlines()[1 + way]
    cli(*shlex.split(line.partition(": ")[2])[1:], exit=0)
    cli("start", "s", "--dry-run", exit=0)


@pytest.mark.parametrize(
    ("typed", "key", "host"),
    [("\n", "sk-", "::"), ("x\n2\n", "hush", "::"), ("3\n", "", "127.0.0.1"), ("4\n", "", "::")],
)
def test_a_terminal_is_asked(add, monkeypatch, typed, key, host):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
    monkeypatch.setattr(getpass, "getpass", lambda _: "hush")
    add("--host", "::")
    assert ("".join(saved_keys())[:3], store.load("s").flags["host"]) == (key[:3], host)


def test_a_new_key_reaches_no_pipe(add):
    result = add(*OPEN, "--new-api-key", "--json")
    [key] = saved_keys()
    assert len(key) > 40
    assert key not in result.output + store.path_of("s").read_text()
    assert str(store.secrets_path("s")) in result.stderr


def test_leave_to_go_without_lasts_until_a_key_is_given(add, refusal, monkeypatch):
    add(*OPEN, "--no-api-key")
    monkeypatch.setenv("VLLM_API_KEY", "hush")
    assert "hides the exported key" in add(*OPEN, "--seed", "1").stderr
    monkeypatch.delenv("VLLM_API_KEY")
    add(*OPEN, "--api-key", "hush")
    assert refusal("add", "s", "--unset", "api-key")["code"] == "needs-api-key"
    assert saved_keys() == ["hush"]


@pytest.mark.parametrize(
    "words",
    [
        *("--api-key ''", "--api-key '' new", "--env VLLM_API_KEY=", "--api-key a --api_key=b"),
        *("--api-key a --no-api-key", "--api-key a --new-api-key", "--new-api-key --no-api-key"),
    ],
)
def test_a_line_that_would_drop_a_key_is_refused(add, refusal, words):
    add("--api-key", "hush")
    for verb in ("add", "start", "restart"):
        assert refusal(verb, "s", *shlex.split(words))["code"] == "bad-api-key"
    assert saved_keys() == ["hush"]


def test_sglang_is_not_given_the_last_of_two_keys(refusal, model):
    line = ("add", model, "--runtime", "sglang", "--api-key", "a", "--api-key", "b")
    assert refusal(*line)["code"] == "bad-api-key"


def test_a_key_in_one_form_replaces_one_in_another(add):
    add("--api-key", "old")
    add("--env", "VLLM_API_KEY=new")
    assert saved_keys() == ["new"]


def test_an_exported_key_is_saved_and_replaces_only_another_exported_one(add, monkeypatch):
    for key in ("first", "second"):
        monkeypatch.setenv("VLLM_API_KEY", key)
        add()
        assert saved_keys() == [key]
    monkeypatch.setenv("VLLM_API_KEY", "the-routers-shells")
    assert catalog.read_all()["s"].keys == ["second"]
    assert "VLLM_API_KEY" not in catalog.waking_environ("s")
    add("--api-key", "typed")
    add()
    assert saved_keys() == ["typed"]


@pytest.mark.parametrize("left", [None, "", "[vllm]\napi-key = []", "vllm = 3", "[vllm"])
@pytest.mark.parametrize("given", [("--api-key", "hush"), ("--env", "VLLM_API_KEY=hush")])
def test_a_lost_key_stops_the_start_even_on_loopback(add, refusal, given, left):
    add(*given)
    secrets = store.secrets_path("s")
    shutil.rmtree(secrets.parent) if left is None else secrets.write_text(left)
    assert str(secrets) in refusal("start", "s")["message"]
    add(exit=2)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "# mine\n" + text.replace("# has", "  #has"),
        lambda text: "\n".join(reversed(text.splitlines())),
    ],
)
def test_a_copy_under_another_name_asks_for_its_key(add, refusal, resave):
    add("--api-key", "hush")
    store.path_of("copy").write_text(resave(store.path_of("s").read_text()))
    assert str(store.secrets_path("copy")) in refusal("start", "copy")["message"]


@pytest.mark.parametrize("address", ["s3://me:hush@bucket/m", "az://box/m?sig=hush"])
def test_a_model_whose_address_holds_a_secret_is_refused(cli, home, address):
    home.write(home.server_file("s"), f'model = "{address}"\nemulate = true')
    for words in (["add", address, "--name", "new", "--emulate"], ["start", "s"]):
        said = cli(*words, exit=2).output
        assert "holds a login" in said and "hush" not in said
    assert store.names() == ["s"]


def test_an_earlier_releases_open_launch_is_not_enabled_unasked(cli, refusal, home, monkeypatch):
    systemd = Mock(**{"enable.return_value": []})
    monkeypatch.setattr("modelctl.cli.enable.systemd_for_boot", lambda _: systemd)
    launch_at(Endpoint("0.0.0.0", 8000), "s").save()
    assert "modelctl restart s --new-api-key" in refusal("enable", "s")["hint"]
    systemd.enable.assert_not_called()
    home.write(home.server_file("s"), 'model = "m"\nno_api_key = true')
    cli("enable", "s", exit=0)


def test_any_command_protects_the_secrets_of_an_earlier_release(cli, home, refusal):
    home.write(home.server_file("s"), 'model = "m"  # mine\n')
    home.write(store.secrets_path("s"), '[vllm]\napi-key = ["hush"]')
    home.write(store.secrets_path("_router"), 'api_key = "hush"')
    cli("status", exit=None)
    config = paths.secrets_dir().parent
    subprocess.run(["git", "init", "-q"], cwd=config, check=True)
    added = subprocess.check_output(["git", "add", "--dry-run", "."], cwd=config, text=True)
    assert added.split() == ["add", "'router.toml'", "add", "'servers/s.toml'"]
    assert home.server_file("s").read_text().endswith('model = "m"  # mine\n')
    shutil.rmtree(paths.secrets_dir())
    assert refusal("start", "s")["code"] == refusal("router", "start")["code"] == "needs-api-key"


def test_pasted_lines_in_a_row_lose_no_setting(add, cli, monkeypatch):
    monkeypatch.setattr(store, "BACKUPS", 3)
    add("--api-key", "hush", "--hf-overrides", '{"token": "hush-too"}', "--profile", "action")
    first = store.load("s")
    add("--seed", "1")
    add("--seed", "2")
    add("--seed", "2")  # loses nothing, so it moves no backup
    assert "seed = 1" in store.path_of("s").with_suffix(".toml.bak").read_text()
    for path in (store.path_of("s"), store.secrets_path("s")):
        shutil.copy(f"{path}.bak.1", path)
    assert store.load("s") == first

    for seed in range(4):
        add("--seed", seed)
    assert len(list(paths.servers_dir().glob("s.toml.bak*"))) == 3
    cli("remove", "s", exit=0)
    assert not list(paths.servers_dir().parent.rglob("s.toml*"))
