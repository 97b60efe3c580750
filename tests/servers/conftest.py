import json
from pathlib import Path

import pytest

from tests.support.environments import install_vllm

# About the shape of a 7B model.
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32000,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def model(home):
    """Small enough for the emulator's plan. Its weights are never read."""
    home.write("model/pytorch_model.bin", "")
    return home.write("model/config.json", json.dumps(CONFIG | {"num_hidden_layers": 1})).parent


@pytest.fixture
def seven_b(home, model):
    return home.write(model / "config.json", json.dumps(CONFIG)).parent


@pytest.fixture
def stand_in(home, monkeypatch):
    """Puts stand_in.py on PATH as vLLM 0.36.0, and returns the folder that scripts it."""
    executable = install_vllm(home, Path(__file__).with_name("stand_in.py"))
    (moods := home.root / "moods").mkdir()
    monkeypatch.setenv("PATH", str(executable.parent), prepend=":")
    monkeypatch.setenv("STAND_IN", str(moods))
    return moods
