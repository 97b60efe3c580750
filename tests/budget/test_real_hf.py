"""The user's `--tool-call-parser hf` on real vLLM, where no other reasoning parser may join it."""

import json

import pytest

from tests.budget.scripted import scripted_qwen
from tests.budget.served import started, thought

pytestmark = pytest.mark.vllm

RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "thinking": {"open": "<think>", "close": "</think>", "content": "text"},
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|im_end|>", "content": "text"},
    },
}


@pytest.fixture(scope="module")
def api(module_home, tiny_model):
    home = module_home()
    model = scripted_qwen(tiny_model, home.root / "model")
    file = model / "tokenizer_config.json"
    config = json.loads(file.read_text()) | {"response_template": RESPONSE_TEMPLATE}
    file.write_text(json.dumps(config))
    home.write(".config/modelctl/profiles/tight.toml", "ceiling = 12\n[efforts]\nlow = 3\n")
    forced = json.dumps({"reasoning_end_str": "</think>"})
    tools = ["--enable-auto-tool-choice", "--tool-call-parser", "hf"]
    with started(home, model, "--profile", "tight", "--reasoning-config", forced, *tools) as api:
        api.home = home
        yield api


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_profile_holds(api, stream):
    assert api.chat(stream=stream, reasoning_effort="low") == (thought(3), "42")
    assert api.chat(stream=stream, thinking_token_budget=99) == (thought(12), "42")
    assert api.responses(stream=stream, reasoning={"effort": "low"}) == (thought(3), "42")


def test_check_proves_the_budget_and_fails_no_layer(api):
    assert "Budgets of 4 and 12 gave 4 and 12" in api.home.run("check", "budget").stdout
