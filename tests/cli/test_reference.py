import json

import pytest

from modelctl.cli.app import SUMMARIES, command_of
from scripts import reference
from tests.cli.json_keys import assert_documented
from tests.cli.stand_in import stand_in

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}


def test_the_reference_is_up_to_date():
    for path, text in reference.generated().items():
        assert path.read_text() == text, "Run: python scripts/reference.py"


@pytest.mark.parametrize("verb", SUMMARIES)
def test_a_verb_has_documented_keys_if_it_takes_json(verb):
    takes_json = any("--json" in parameter.opts for parameter in command_of(verb).params)
    assert bool(reference.json_keys(verb)) == takes_json


def test_the_keys_of_a_plan(cli, home):
    config = home.write("model/config.json", json.dumps(CONFIG))
    plan = cli("plan-memory", config, "--gpu", "rtx4090", "--json", exit=6).json()
    assert plan["changes"]
    assert_documented("plan-memory", plan)


def test_the_keys_of_profiles(cli):
    assert list(cli("profiles", "--json").json()) == ["profiles"]
    assert_documented("profiles", cli("profiles", "action", "--json").json(), absent="profiles")


def test_the_keys_of_explain(cli, home):
    choice = {"message": {"content": None, "reasoning": "Let me"}, "finish_reason": "length"}
    file = home.write("saved.jsonl", json.dumps({"choices": [choice]}) + "\nnot JSON\n")
    explained = cli("explain", file, "--json", exit=7).json()
    only_for_a_record = "server abandoned rejected rejections ended_while_thinking ended_by_budget"
    assert_documented("explain", explained, absent=only_for_a_record)


def test_the_keys_of_a_servers_verbs(cli, home):
    with stand_in(home, "one"):
        home.write(home.server_file("one"), 'model = "Org/Edited"')
        [status] = cli("status", "--json").json()["servers"]
        assert status["pending_edits"]
        assert_documented("status", status, absent="servers router")
        for verb in ("cache", "stop", "remove"):
            assert_documented(verb, cli(verb, "--json", exit=0).json())


def test_the_keys_of_doctor(cli):
    assert_documented("doctor", cli("doctor", "--executable", "/nowhere", "--json").json())


def test_the_example_error_is_real(cli, home):
    home.write(home.server_file("qwen"), "")
    [page] = reference.generated().values()
    assert json.dumps(cli("stop", "qwn", "--json", exit=2).json()) in page
