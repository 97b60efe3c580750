"""A family that no table lists, on real vLLM with no flags: its template says all there is."""

import json

import pytest

from tests.budget.scripted import scripted_unlisted
from tests.budget.served import QUESTION, started, thought

pytestmark = pytest.mark.vllm
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def home(module_home):
    return module_home()


@pytest.fixture(scope="module")
def api(home, tiny_model):
    with started(home, scripted_unlisted(tiny_model, home.root / "model")) as api:
        yield api


def test_start_says_what_it_read(api, home):
    expected = {"start": "<muse>", "end": "</muse>", "forced": "\n</muse>:", "parser": "modelctl"}
    assert home.json("start", "budget")["reasoning"] == expected


@streamed_or_not
def test_reasoning_and_answer_arrive_apart(api, stream):
    assert api.chat(thinking_token_budget=4, stream=stream) == ("abca\n", "42")
    assert api.responses(thinking_token_budget=4, stream=stream) == ("abca\n", "42")


@streamed_or_not
@pytest.mark.parametrize(
    "off",
    [
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"enable_thinking": False},
        {"reasoning": {"enabled": False}},
        {"thinking": {"type": "disabled"}},
    ],
    ids=json.dumps,
)
def test_thinking_is_switched_off_though_the_template_always_opens_it(api, stream, off):
    assert api.chat(stream=stream, **off) == ("", "42")


@streamed_or_not
def test_anthropics_off_switch(api, stream):
    assert api.messages(stream=stream, thinking={"type": "disabled"}) == ("", "42")


@streamed_or_not
def test_a_prompt_that_closed_reasoning_gets_content(api, stream):
    closing = [{"role": "system", "content": "/no_think"}, *QUESTION]
    assert api.chat(messages=closing, stream=stream) == ("", "42")


@pytest.mark.parametrize(
    "asked",
    [
        {"reasoning": {"max_tokens": 5}},
        {"thinking": {"type": "enabled", "budget_tokens": 5}},
        {"enable_thinking": True, "thinking_budget": 5},
        {"thinking_token_budget": 5, "thinking_budget": 9},
    ],
    ids=json.dumps,
)
def test_other_vendors_budgets(api, asked):
    assert api.chat(**asked) == (thought(5) + "\n", "42")


def test_a_grammar_waits_for_the_end_marker(api):
    reasoning, answer = api.chat(thinking_token_budget=2, structured_outputs={"choice": ["yes"]})
    assert (reasoning, answer) == ("ab\n", "yes")


def test_a_budget_beyond_64_bits_is_no_limit(api):
    huge, whole = 2**70, (thought(6), "")
    assert api.chat(thinking_token_budget=huge, max_tokens=6) == whole
    assert api.chat(chat_template_kwargs={"thinking_budget": huge}, max_tokens=6) == whole
    assert api.complete("<muse>", thinking_token_budget=huge, max_tokens=6) == thought(6)
    body = {"model": api.model, "input": "?", "max_output_tokens": 6, "thinking_token_budget": huge}
    assert api.http.post("/v1/responses", json=body).status_code in (200, 400)
