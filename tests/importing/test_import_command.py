"""`modelctl import` as it is typed."""

import pytest

from modelctl import paths
from modelctl.servers.definition import store
from tests.cli.json_keys import assert_documented

SCRIPT = """\
export HF_TOKEN=hush-token PHRASE=hush-key model=x
curl -H "Authorization: $PHRASE" localhost
vllm serve Org/M \\
  --api-key $PHRASE --hf-overrides '{"a": null}'
"""


@pytest.mark.parametrize("options", [[], ["--json"], ["--dry-run"]])
def test_secrets_go_to_their_file_and_nowhere_else(cli, home, options):
    result = cli("import", home.write("s.sh", SCRIPT), *options)
    assert "hush" not in result.output
    assert "modelctl start m" in result.stdout
    if options == ["--dry-run"]:
        assert not paths.servers_dir().exists()
        return
    assert "hush" not in home.server_file("m").read_text()
    server = store.load("m")
    assert (server.flags["api-key"], server.env["HF_TOKEN"]) == (["hush-key"], "hush-token")


def test_the_json_is_documented(cli, home):
    assert_documented("import", cli("import", home.write("s.sh", SCRIPT), "--json").json())


def test_no_server_is_overwritten(cli, home):
    home.write(home.server_file("m"), 'model = "mine"')
    error = cli("import", home.write("s.sh", SCRIPT), "--json", exit=2).json()["error"]
    assert error["code"] == "name-taken"
    assert store.load("m").model == "mine"
    cli("import", home.root / "s.sh", "--name", "other")


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\nA=1\nvllm serve m \\\n --seed $A\n",
        "[Service]\nEnvironment=A=1\nExecStart=vllm serve m \\\n --seed $A\n",
        "services:\n s:\n  image: vllm/vllm-openai\n  command: |\n   m\n   --seed 1\n",
    ],
)
def test_a_file_from_windows_is_the_same(read, text):
    server = read("\ufeff" + text.replace("\n", "\r\n"), "launch").server
    assert (server, server.flags["seed"]) == (read(text, "launch").server, 1)


@pytest.mark.parametrize(
    ("flag", "typed", "value"),
    [
        ("otlp-traces-endpoint", "https://me:hush@traces", "https://me:hush@traces"),
        ("hf-overrides", '{"token": "hush", "a": null}', {"token": "hush", "a": None}),
    ],
)
def test_a_flag_with_a_secret_inside_is_kept_with_the_secrets(cli, home, flag, typed, value):
    result = cli("import", home.write("s.sh", f"vllm serve m --{flag} '{typed}'"))
    assert "hush" not in result.output + home.server_file("m").read_text()
    assert store.load("m").flags[flag] == value


@pytest.mark.parametrize(
    ("variable", "value", "is_secret"),
    [
        ("TIKTOKEN_ENCODINGS_BASE", "/data/enc", False),
        ("HF_TOKEN_PATH", "/run/hf/token", False),
        ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", False),
        ("MAX_TOKEN_LEN", "8192", False),
        ("SSL_KEY_FILE", "./key.pem", False),
        ("SSL_KEY_FILE", "hush", True),
        ("AWS_SECRET_ACCESS_KEY", "/hush/hush", True),
        ("USER_KEY", "1234", True),
    ],
)
def test_only_a_secret_is_kept_as_one(cli, home, variable, value, is_secret):
    file = home.write("s.sh", f"{variable}={value} vllm serve m")
    result = cli("import", file, "--dry-run", "--json").json()
    expected = ([variable], None) if is_secret else ([], {variable: value})
    assert (result["secrets"], result["settings"].get("env")) == expected
