import json
import sys
from pathlib import Path

import pytest

from tests.support.processes import free_port

THINKING_TEMPLATE = "<|im_start|>{% if enable_thinking %}<think>{% endif %}"


@pytest.fixture
def sglang(home):
    """The stand-in, installed as SGLang 1.0.1 in an environment of its own."""
    script = Path(__file__).with_name("stand_in.py").read_text()
    executable = home.write("env/bin/sglang", f'#!/bin/sh\nexec \'{sys.executable}\' "$0.py" "$@"')
    home.write("env/bin/sglang.py", script)
    executable.chmod(0o755)
    for folder in ("sglang", "sglang-1.0.1.dist-info"):
        (home.root / "env/lib/python3/site-packages" / folder).mkdir(parents=True)
    return executable


@pytest.fixture
def model(home):
    home.write("model/pytorch_model.bin", "")
    home.write("model/chat_template.jinja", THINKING_TEMPLATE)
    return home.write("model/config.json", json.dumps({"model_type": "qwen3"})).parent


@pytest.fixture
def line(sglang, model):
    """The words that start the server `s`."""
    place = ["--name", "s", "--executable", sglang, "--port", free_port()]
    return ["start", "sglang", "serve", "--model-path", model, *place]
