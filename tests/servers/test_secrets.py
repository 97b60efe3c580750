"""A secret is masked wherever it stands in a flag or a variable, and nothing else is."""

import json

import pytest

from modelctl.runtimes.secrets import masked, masked_command
from modelctl.servers.live import failure, logfile
from tests.cli.stand_in import launch_at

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
    cause = failure.diagnose(launch_at(None, env=env)).cause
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
