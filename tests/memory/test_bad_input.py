import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelctl.checkpoint import Checkpoint, open_checkpoint
from modelctl.errors import BadInput
from modelctl.memory.cards import card
from modelctl.memory.settings.conditions import Conditions
from modelctl.servers.launch.planning import PlanInputs, plan_launch
from tests.memory import configs
from tests.memory.configs import DENSE

pytestmark = pytest.mark.slow

WARM = Conditions((0, 35), True, False, {})
GPUS = [card("h100", None)]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"model_type": None}, "model_type is missing"),
        ({"vocab_size": "64000"}, "vocab_size must be a whole number"),
        ({"num_attention_heads": 0}, "num_attention_heads must be"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
        ({"head_dim": True}, "head_dim must be"),
        ({"intermediate_size": float("nan")}, "intermediate_size must be"),
        ({"num_key_value_heads": 5}, "must divide the 32 heads"),
        ({"layer_types": ["full_attention"]}, "1 entries for 10 layers"),
        ({"quantization_config": "awq"}, "quantization_config must be an object"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.bits is missing"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "valid pattern"),
    ],
)
def test_a_bad_field_is_named_but_does_not_block_a_start(plan, folder, changes, named):
    model = folder(DENSE | changes)
    assert named in plan(model, exit=2)["error"]["message"]
    launch = plan_launch(open_checkpoint(str(model)), {}, PlanInputs(GPUS, WARM))
    assert launch.verdict == "unknown"
    assert named in launch.reason


@pytest.mark.parametrize(
    ("filename", "content", "named"),
    [
        ("model.Q4_K_M.gguf", b"GGUF", "GGUF"),
        ("adapter_config.json", b'{"base_model_name_or_path": "org/base"}', "org/base"),
        ("notes.txt", b"", "no config.json"),
        ("config.json", b'{"a": 1,}', "not valid JSON"),
        ("config.json", b"[1]", "JSON object"),
        ("config.json", b"[" * 100_000, "nested too deeply"),
        ("config.json", b"\xff\xfe{\x00", "not UTF-8"),
    ],
    ids=["gguf", "adapter", "empty", "json", "list", "nested", "encoding"],
)
def test_a_folder_that_is_not_a_model(plan, tmp_path, filename, content, named):
    (tmp_path / filename).write_bytes(content)
    assert named in json.dumps(plan(tmp_path, exit=2)["error"])


def test_a_config_can_stand_alone_under_any_name_and_with_a_bom(plan, tmp_path):
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    (tmp_path / "other.json").write_text(json.dumps(DENSE), encoding="utf-8-sig")
    assert plan(tmp_path / "other.json")["weights_bytes"] == plan(DENSE)["weights_bytes"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-tp 3", "does not divide the model's 32 attention heads"),
        ("-pp 11", "more than the model's 10 layers"),
        ("-tp 2 --nnodes 3", "--nnodes 3 does not divide"),
        ("-tp 0", "--tensor-parallel-size must be"),
        ("-ep", "this one is dense"),
        ("--gpu-memory-utilization 90", "from 0 to 1"),
        ("--gpu-memory-utilization 0", "above 0"),
        ("--kv-cache-dtype fp7", "--kv-cache-dtype must be"),
        ("--max-modle-len 8k", "Did you mean --max-model-len?"),
        ("--max-modle-len 8k --vllm-version 0.35", "Did you mean --max-model-len?"),
        ("--gpu rtx490", "Did you mean rtx4090?"),
        ("--gpu=", "does not know a GPU called ''"),
        ("--gpu-memory lots", "24GiB"),
        ("--vllm-version latest", "0.36.0"),
    ],
)
def test_a_bad_flag_is_named(plan, flags, named):
    assert named in " ".join(plan(DENSE, flags, exit=2)["error"].values())


def test_a_missing_path_is_not_looked_for_on_the_hub(plan, tmp_path):
    assert "no folder or file" in plan(tmp_path / "absent", exit=2)["error"]["message"]


class InMemory:
    def __init__(self, config):
        self.content = json.dumps(config).encode()

    def read(self, filename, limit):
        return self.content if filename == "config.json" else None

    def filenames(self):
        return ["config.json"]


def places(value):
    """Every (container, key) in a config."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


MODELS = [
    *(value for value in vars(configs).values() if isinstance(value, dict) and "dtype" in value),
    DENSE | {"quantization_config": configs.AWQ},
    DENSE | {"quantization_config": configs.FP8_CHANNELS},
]
ODD_VALUES = [None, 0, 1, -1, 3, 0.5, 2**24, 10**30, float("inf"), True, "", "x", [], [[]], {}]


@settings(max_examples=300)
@given(st.data())
def test_no_damage_to_a_config_crashes_the_planner(data):
    config = copy.deepcopy(data.draw(st.sampled_from(MODELS)))
    container, key = data.draw(st.sampled_from(list(places(config))))
    container[key] = data.draw(st.sampled_from(ODD_VALUES))
    with suppress(BadInput):
        plan = plan_launch(Checkpoint("m", InMemory(config)), {}, PlanInputs(GPUS, WARM))
        assert plan.reason
        json.dumps(plan.to_json(), allow_nan=False)


def test_a_missing_or_mistyped_server_is_not_looked_for_on_the_hub(cli, home):
    assert "Name a model" in cli("plan-memory", exit=2).stderr
    home.write(home.server_file("qwen"), 'model = "org/model"\n')
    assert "Did you mean qwen?" in cli("plan-memory", "qwen8", exit=2).stderr


def test_real_gpus_cannot_be_picked_for_a_named_card(plan):
    assert "--tensor-parallel-size" in plan(DENSE, "--gpus 0,1", exit=2)["error"]["hint"]


def test_a_shard_stands_for_its_folder(plan, folder):
    shard = folder(DENSE) / "model.safetensors"
    shard.write_text("version https://git-lfs.github.com/spec/v1")
    assert plan(shard, exit=0)["weights_bytes"] == plan(DENSE)["weights_bytes"]
