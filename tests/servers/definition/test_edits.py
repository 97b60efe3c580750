import pytest

from modelctl.errors import BadInput
from modelctl.servers.definition.edits import Edits, edited, redefined
from modelctl.servers.definition.server import Server, differences, name_for

SERVER = Server(
    "q",
    "m",
    port=8001,
    profile="action",
    flags={"seed": 1, "hf-overrides": {"a": 1}, "api-key": ["old"]},
    env={"HF_HOME": "/hf"},
)


def test_changes_merge_and_show_with_secrets_masked():
    edits = Edits(flags={"hf-overrides": {"b": 2}, "api-key": ["new"]}, unset=["--seed", "HF_HOME"])
    assert list(map(str, differences(SERVER, edited(SERVER, edits)))) == [
        "--seed: 1 -> (unset)",
        '--hf-overrides: {"a": 1} -> {"a": 1, "b": 2}',
        "--api-key: ******** -> ********",
        "env HF_HOME: /hf -> (unset)",
    ]


def test_unsetting_what_is_not_set_is_refused():
    with pytest.raises(BadInput, match="no setting sed") as caught:
        edited(SERVER, Edits(unset=["sed"]))
    assert caught.value.hint == "Did you mean seed?"


def test_a_pasted_line_keeps_the_port_and_key_but_no_old_flag_or_cap():
    server = redefined(SERVER, Edits({"model": "m"}, {"dtype": "half"}))
    assert (server.port, server.profile) == (8001, "open")
    assert server.flags == {"api-key": ["old"], "dtype": "half"}


@pytest.mark.parametrize(
    "flags",
    [
        {"chat-template": "here"},
        {"download-dir": "not-made-yet"},
        {"lora-modules": ["sql=here"]},
        {"lora-modules": ['{"name": "sql", "path": "here"}']},
        {"speculative-config": {"model": "./draft"}},
    ],
)
def test_a_relative_path_pins_the_directory(flags, tmp_path, monkeypatch):
    (tmp_path / "here").touch()
    monkeypatch.chdir(tmp_path)
    assert edited(SERVER, Edits(flags={"dtype": "half"})).directory is None
    assert edited(SERVER, Edits(flags=flags)).directory == str(tmp_path)


def test_relative_paths_from_two_directories_are_refused():
    with pytest.raises(BadInput, match="start from /srv"):
        edited(Server("q", "./m", directory="/srv"), Edits(flags={"chat-template": "./t"}))


@pytest.mark.parametrize(
    ("model", "name"),
    [("Qwen/Qwen3-8B", "qwen3-8b"), ("/models/My Model (2)/", "my-model-2"), (".", "server")],
)
def test_a_name_is_taken_from_the_model(model, name):
    assert name_for(model) == name
