"""`vllm serve` by hand, with vLLM's own kernel. test_real_server.py gives ours these inputs."""

import pytest

from tests.budget.scripted import scripted_qwen
from tests.budget.served import Api, thought
from tests.support.stock_vllm import stock_vllm

pytestmark = pytest.mark.vllm

FLAGS = {
    "reasoning-parser-plugin": "modelctl.plugin.parsers",
    "reasoning-parser": "qwen3_budgeted",
    "reasoning-config": {"reasoning_end_str": "</think> Final answer:"},
}


@pytest.fixture(scope="module")
def api(tiny_model, tmp_path_factory):
    model = scripted_qwen(tiny_model, tmp_path_factory.mktemp("stock") / "model")
    with stock_vllm(model, FLAGS, env={"MODELCTL_PROFILE": "action"}) as server:
        yield Api(server.http)


def test_stock_vllm_drops_the_forced_text_after_the_end_marker(api):
    """Completions never reach a reasoning parser, so nothing of modelctl acts here."""
    assert api.complete("<think>", thinking_token_budget=2) == "ab</think>42"


def test_stock_vllm_forces_its_end_into_a_tool_call(api):
    assert api.complete("<think>x", thinking_token_budget=4) == "y<tool_call>p</think>42"


def test_the_parser_alone_drives_vllms_kernel(api):
    assert api.chat(reasoning_effort="minimal", max_tokens=400) == (thought(128), "42")
    assert api.chat(max_tokens=20) == (thought(20 - 10 - 1), "42")
