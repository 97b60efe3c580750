import json
from itertools import count

import pytest


@pytest.fixture
def folder(tmp_path):
    """`folder(config)` writes a model's folder."""
    numbers = count()

    def write(config, name=None):
        path = tmp_path / (name or f"model{next(numbers)}")
        path.mkdir()
        (path / "config.json").write_text(json.dumps(config))
        return path

    return write


@pytest.fixture
def plan(cli, folder):
    """`plan(config, "flags")` is the JSON of plan-memory for vLLM 0.36, by default on a 4090."""

    def run(model, flags="", *words, exit=None, gpu="rtx4090"):
        model = folder(model) if isinstance(model, dict) else model
        card = ["--gpu", gpu] if gpu else []
        given = [*card, "--vllm-version", "0.36", *flags.split(), *words]
        return cli("plan-memory", model, "--json", *given, exit=exit).json()

    return run
