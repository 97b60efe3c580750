"""A message-framed model on real vLLM, with no markers spelled out."""

import pytest

from tests.budget.scripted import scripted_muse
from tests.budget.served import started, thought

pytestmark = pytest.mark.vllm


@pytest.fixture(scope="module")
def api(module_home, tiny_model):
    home = module_home()
    model = scripted_muse(tiny_model, home.root / "model")
    with started(home, model, "--profile", "action", "--reasoning-parser", "muse_glimmer") as api:
        yield api


def test_a_model_that_would_think_again_has_to_answer(api):
    text = api.complete(
        "<|start|>assistant",
        thinking_token_budget=4,
        max_tokens=16,
        skip_special_tokens=False,
        spaces_between_special_tokens=False,
    )
    assert text == " to=self<|message|>abca<|eom|><|start|>assistant to=user<|message|>abca"


def test_an_effort_takes_its_budget_from_a_shipped_profile(api):
    reasoning, answer = api.chat(
        reasoning_effort="minimal",
        max_tokens=400,
        stop="to=user<|message|>abc",
        include_stop_str_in_output=True,
    )
    assert (reasoning, answer) == (thought(128), "abc")
