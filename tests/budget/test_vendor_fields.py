"""Other vendors' fields, and thinking switched off in any spelling."""

from types import SimpleNamespace

import pytest

from modelctl.budget import requests
from modelctl.budget.format import ReasoningFormat, Switch
from modelctl.budget.policy import Profile
from modelctl.budget.profiles import load_profile
from modelctl.budget.requests import NO_CAP, budget_in_parser
from modelctl.budget.vendor_fields import (
    on_chat,
    on_cohere,
    on_completions,
    on_messages,
    on_responses,
    refusal,
)

ON, OFF = ({"chat_template_kwargs": {"enable_thinking": value}} for value in (True, False))


def added(body, switch=None, rewrite=on_chat):
    return {key: value for key, value in rewrite(body, switch).items() if body.get(key) != value}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "low", **ON}),
        ({"reasoning": {"max_tokens": 7}}, {"thinking_token_budget": 7, **ON}),
        ({"reasoning": {"enabled": True}}, ON),
        ({"reasoning": {"enabled": False, "max_tokens": 7}}, OFF),
        ({"reasoning": {"effort": "none"}}, OFF),
        ({"thinking": {"type": "enabled", "budget_tokens": 7}}, {"thinking_token_budget": 7, **ON}),
        ({"thinking": {"type": "disabled"}}, OFF),
        ({"enable_thinking": False}, OFF),
        ({"thinking_budget": 7}, {"thinking_token_budget": 7, **ON}),
        ({"thinking_budget": 0}, OFF),
        (
            {"thinking_budget": 2**70},
            {"thinking_budget": NO_CAP, "thinking_token_budget": NO_CAP, **ON},
        ),
        (
            {"chat_template_kwargs": {"thinking_budget": 2**70}},
            {"chat_template_kwargs": {"thinking_budget": NO_CAP}},
        ),
        ({"reasoning": "high", "thinking": {"type": []}}, {}),
    ],
)
def test_each_spelling(body, expected):
    assert added(body) == expected


@pytest.mark.parametrize(
    "body",
    [
        {"thinking_token_budget": 3, "thinking_budget": 9, **ON},
        {"thinking_token_budget": 3, "enable_thinking": False},
        {"reasoning_effort": "low", "reasoning": {"effort": "high"}, **ON},
        {"reasoning_effort": "none", "reasoning": {"enabled": True}},
        {"thinking": {"type": "disabled"}, **ON},
        {"enable_thinking": True, "chat_template_kwargs": {"thinking": False}},
    ],
)
def test_vllms_own_fields_win(body):
    assert added(body) == {}


def test_the_templates_own_switch_is_moved():
    mode = Switch("thinking_mode", "enabled", "disabled", on_by_default=True)
    off = added({"thinking": {"type": "disabled"}}, mode, on_messages)
    assert off["chat_template_kwargs"]["thinking_mode"] == "disabled"
    effort = Switch("reasoning_effort", "high", "no_think", on_by_default=False)
    assert added({"enable_thinking": True}, effort)["chat_template_kwargs"][effort.name] == "high"
    assert added({"reasoning": {"effort": "low"}}, effort) == {"reasoning_effort": "low", **ON}


@pytest.mark.parametrize("profile", ["open", "action", "corpus"])
@pytest.mark.parametrize(
    "kwargs", [{"enable_thinking": False}, {"thinking": False}, {"reasoning_effort": "none"}]
)
def test_off_is_a_budget_of_0_under_every_profile(profile, kwargs):
    request = SimpleNamespace(model_fields_set=())
    assert budget_in_parser(request, kwargs, load_profile(profile), forced_tokens=1) == 0


@pytest.mark.parametrize(("also", "budget"), [({}, 0), ({"thinking": True}, None)])
def test_off_in_another_spelling_beats_the_servers_default(monkeypatch, also, budget):
    switch = Switch("thinking", True, False, on_by_default=False)
    in_force = ReasoningFormat("<think>", "</think>", "</think>", switch=switch)
    monkeypatch.setattr(requests, "format_in_force", lambda: in_force)
    own = {"enable_thinking": False, **also}
    request = SimpleNamespace(model_fields_set=(), chat_template_kwargs=own)
    merged = {"thinking": True, **own}
    assert budget_in_parser(request, merged, load_profile("open"), forced_tokens=1) == budget


def test_other_efforts_cap_nothing_under_open():
    request = SimpleNamespace(model_fields_set=(), reasoning_effort="minimal")
    assert budget_in_parser(request, {}, load_profile("open"), forced_tokens=1) is None


@pytest.mark.parametrize(
    ("body", "budget"),
    [
        ({}, None),
        ({"thinking_budget": 7}, 7),
        ({"custom_params": {"thinking_budget": 7}}, 7),
        ({"thinking": {"type": "enabled", "budget_tokens": 7}}, 7),
        ({"enable_thinking": False}, 0),
        ({"thinking_token_budget": 3, "thinking_budget": 7}, 3),
        ({"thinking_token_budget": "many"}, "many"),
    ],
)
def test_completions_and_responses_read_other_fields_too(body, budget):
    for rewritten in (on_completions(body, load_profile("action")), on_responses(body)):
        assert rewritten.get("thinking_token_budget") == budget


@pytest.mark.parametrize(
    ("profile", "body", "is_refused"),
    [
        (Profile("open"), {}, False),
        (Profile("open"), {"reasoning_effort": "low"}, False),
        (Profile("open"), {"thinking_token_budget": 9}, True),
        (Profile("open"), {"chat_template_kwargs": {"thinking_budget": 9}}, True),
        (Profile("efforts", efforts={"low": 9}), {"reasoning_effort": "low"}, True),
        (Profile("soft", default=9), {}, True),
        (Profile("soft", default=9), {"thinking_token_budget": -1}, False),
        (Profile("soft", default=9), {"use_beam_search": "false"}, False),
        (Profile("hard", ceiling=9), {"thinking_token_budget": -1}, True),
        (Profile("hard", ceiling=9), {"messages": [], **OFF}, False),
        (Profile("hard", ceiling=9), {"messages": [{"content": "a</think>b"}], **OFF}, False),
        (Profile("hard", ceiling=9), {"messages": [{"content": "/think"}], **OFF}, True),
        (Profile("hard", ceiling=9), {"messages": [], "continue_final_message": True, **OFF}, True),
        (Profile("hard", ceiling=9), {"prompt": "<think>", **OFF}, True),
    ],
)
def test_beam_search_is_refused_only_under_a_cap(profile, body, is_refused):
    switch = Switch("enable_thinking", True, False, on_by_default=True)
    assert bool(refusal({"use_beam_search": True, **body}, profile, switch)) == is_refused


def test_embeddings_are_refused_only_under_a_cap():
    body = {"prompt_embeds": "AAAA"}
    assert refusal(body, load_profile("action"), None).param == "prompt_embeds"
    assert refusal(body, load_profile("open"), None) is None
    assert refusal({"prompt": "Hi", "prompt_embeds": None}, load_profile("action"), None) is None


@pytest.mark.parametrize(
    ("thinking", "from_vllm", "budget"),
    [
        (None, None, 512),
        ({"type": "enabled"}, None, 512),
        ({"type": "enabled", "token_budget": 7}, 7, 7),
        ({"type": "enabled", "token_budget": -1}, None, 2048),
        ({"type": "disabled", "token_budget": 7}, None, 0),
    ],
)
def test_coheres_route_gets_the_default_unless_it_asks(thinking, from_vllm, budget):
    kwargs = on_cohere({"thinking": thinking}, None)["chat_template_kwargs"]
    request = SimpleNamespace(
        model_fields_set={"thinking_token_budget"}, thinking_token_budget=from_vllm
    )
    assert budget_in_parser(request, kwargs, load_profile("action"), forced_tokens=1) == budget
