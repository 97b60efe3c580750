"""A secret is masked wherever it stands in a flag or a variable, and nothing else is."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from modelctl.runtimes.secrets import masked, masked_command, secrets_in
from modelctl.runtimes.vllm.arguments import to_config, to_words
from modelctl.servers.live import failure, log_filter, logfile
from tests.cli.stand_in import launch_at
from tests.conftest import require_vllm
from tests.servers.operations.stand_in import StandIn

pytestmark = pytest.mark.slow

HIDING_PLACES = [
    ("--otlp-traces-endpoint", "http://user:hush@collector:4317"),
    ("--otlp-traces-endpoint", "http://user:p@ss/hush@collector"),
    ("--otlp-traces-endpoint", "https://hush@collector/v1"),
    ("--otlp-traces-endpoint", "https://collector/v1?a=1&access_token=hush"),
    ("--lora-modules", "a=https://bucket/a?X-Amz-Signature=hush"),
    ("--lora-modules", '{"name": "a", "path": "s3://me:hush@bucket/a"}'),
    ("--model-loader-extra-config", '{"s3": {"accessKeyId": "hush", "secret": "hush"}}'),
    ("--kv-transfer-config", '{"kv_connector_extra_config": {"url": "redis://:hush@db"}}'),
    ("--additional-config", '{"all": [{"hf_token": "hush"}], "headers": {"X-Mine": "hush"}}'),
    ("--additional-config", json.dumps({"inner": json.dumps({"password": 'a"hush'})})),
    ("--additional-config.auth-token", "hush"),
    ("--env", 'MY_CONFIG={"token": "hush"}'),
    ("--env", "MY_URL=https://host/?api_key=hush"),
    ("--env", "MY_OPTIONS=user=me,password=hush"),
]


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_a_dry_run_and_its_changes_show_none(cli, home, model, stand_in, as_json):
    home.write(home.server_file("s"), f'model = "{model}"\nemulate = true')
    for words in HIDING_PLACES:
        shown = cli("start", "s", "--dry-run", *as_json, *words, exit=0).output
        assert "hush" not in shown and "********" in shown, words


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_an_error_that_quotes_a_flag_shows_none(cli, model, as_json):
    broken = '{"token": "hush", "url": "http://me:hush@host"'
    shown = cli("start", model, *as_json, "--additional-config", broken, exit=2).output
    assert "takes JSON" in shown and "hush" not in shown


def test_the_cause_of_a_failure_shows_none_of_the_launchs_own(home):
    env = {"VLLM_API_KEY": "hush-hush", "HF_TOKEN": "hush-hush-too\r", "USE_AUTH": "1"}
    home.write(logfile.path_of("one"), "ValueError: 401 for hush-hush and b'hush-hush-too\\r'\n")
    cause = failure.diagnose(launch_at(None, env=env)).message
    assert "401 for ******** and b'********\\r'" in cause


def test_a_secret_flag_of_another_release_is_known_by_its_name():
    argv = ["--admin-api-key", "hush", "hush", "--db-password=-hush", "--seed", "1"]
    assert masked_command(argv) == [
        *("--admin-api-key", "********", "********", "--db-password=********", "--seed", "1")
    ]


@pytest.mark.parametrize(
    ("name", "value"), [("GH_PAT", "hush"), ("A", "ghp_" + "a" * 36), ("B", "nvapi-" + "b" * 40)]
)
def test_other_services_tokens_are_known_by_name_or_shape(name, value):
    assert masked({name: value}) == {name: "********"}


def test_what_only_sounds_secret_is_shown():
    argv = [
        *("--max-num-batched-tokens", "8192", "--ssl-keyfile", "/k.pem", "--tokenizer", "a/b"),
        *("--hf-overrides", '{"eos_token_id":2, "eos_token": "</s>", "num_key_value_heads": 8}'),
        *("--otlp-traces-endpoint", "http://collector:4317/v1?a=1"),
    ]
    assert masked_command(argv) == argv
    env = {"PATH": "/bin:/home/me@corp/bin", "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    assert masked(env) == env


@pytest.mark.parametrize("plain", [[], ["--plain"]])
def test_a_flag_that_holds_one_leaves_the_command_line(cli, model, stand_in, plain):
    for flag, value in HIDING_PLACES[:11]:
        line = ("start", model, "--emulate", "--dry-run", "--json", *plain, flag, value)
        command = cli(*line, exit=0).json()["command"]
        assert "--config" in command and flag.partition(".")[0] not in command, flag


@pytest.mark.vllm
def test_vllm_reads_the_same_from_the_file_as_from_the_command_line(tmp_path):
    require_vllm()
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    flags = {
        "additional-config": {"token": "né: 'x' #", "a_b": None, "n": [1.0, True]},
        "lora-modules": ["a=s3://me:hush@bucket/a", '{"name": "b", "path": "/b"}'],
        "middleware": ["a.B", "c.D"],
        "allowed-origins": ["http://me:hush@host"],
        "db-password": "-a_b.c=d",
        "other-password": "no",
        "third-password": "0123",
    }
    parser = FlexibleArgumentParser()
    parser.add_argument("words", nargs=2)
    several = {"lora-modules": {"nargs": "+"}, "middleware": {"action": "append"}}
    for name in flags:
        parser.add_argument(f"--{name}", **several.get(name, {}))
    (config := tmp_path / "flags.yaml").write_text(yaml.safe_dump(to_config(flags)))
    from_file = parser.parse_args(["serve", "m", "--config", str(config)])
    assert from_file == parser.parse_args(["serve", "m", *to_words(flags)])
    assert from_file.db_password == "-a_b.c=d"


@pytest.mark.parametrize(("flag", "value"), HIDING_PLACES)
def test_a_log_that_quotes_a_flag_in_any_way_shows_none(flag, value):
    mask = log_filter.masker(secrets_in(flag, value))
    for quoted in (repr(value), json.dumps(value), repr([json.dumps(value)])):
        assert b"hush" not in mask(quoted.encode())


def test_a_short_secret_does_not_blank_the_words_of_a_log():
    mask = log_filter.masker(["test"])
    assert mask(b"the latest test: key='test'") == b"the latest test: key='********'"


def test_the_filter_masks_across_reads(tmp_path):
    command = [sys.executable, log_filter.__file__, tmp_path / "log"]
    env = os.environ | {log_filter.SECRETS_VARIABLE: '["hush-hush"]'}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=env, **pipes) as process:
        process.stdin.write(b"\xff\nhush-")
        assert process.stdout.readline() == b"\xff\n"
        assert process.communicate(b"hush, unended")[0] == b"********, unended"
    assert (tmp_path / "log").read_bytes() == b"\xff\n********, unended"


@pytest.mark.parametrize("systemd", [False, pytest.param(True, marks=pytest.mark.systemd)])
def test_a_servers_last_words_are_written_without_its_secrets(new_home, systemd):
    server = StandIn(new_home(systemd=systemd))
    server.mood("dying-1", "ValueError: hush-hush was refused")
    login = ("--otlp-traces-endpoint", "http://me:hush-hush@127.0.0.1:1")
    failed = server.start("--seed", 1, *login, exit=None)
    assert "******** was refused" in failed["error"]["message"]
    assert "******** was refused" in (server.state / "server.log").read_text()
    config = Path(server.state, "secret-flags.yaml")
    assert "hush-hush" in config.read_text() and config.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("previous", [False, True])
def test_logs_masks_what_an_older_modelctl_wrote(cli, home, previous):
    home.write(home.server_file("one"), 'model = "m"')
    launch_at(None, env={"HF_TOKEN": "hush-hush"}).save()
    written = "401 for hush-hush\nargs: Share(token='hush'), {'url': 'redis://:hush@db'}\n"
    home.write(logfile.path_of("one", previous=previous), written)
    shown = cli("logs", "one", *["--previous"] * previous, exit=0).stdout
    assert shown == written.replace("hush-hush", "hush").replace(":hush", "hush").replace(
        "hush", "********"
    )
