"""Endings and flags from responses that a test spells out."""

import json

import pytest

from modelctl.endings.exchanges import read_body
from modelctl.endings.in_effect import InEffect
from modelctl.endings.judge import judge
from modelctl.endings.request import read_request
from tests.endings.samples import TOOLS, anthropic, calling, chat, completion, responses


def verdicts(response, request=None, **server):
    asked = None if request is None else read_request(request)
    return [judge(choice, asked, InEffect(**server)) for choice in read_body(json.dumps(response))]


def thinking(finish="stop", stop=None, reasoning="Hm", **fields):
    return chat(finish, stop, **{"reasoning": reasoning, "content": None, **fields})


def choices(*finishes, output):
    response = chat(output=output)
    response["choices"] = [chat(f)["choices"][0] | {"index": i} for i, f in enumerate(finishes)]
    return response


@pytest.mark.parametrize(
    ("response", "request_", "server", "ending"),
    [
        (chat(stop=7), {}, {}, "eos"),
        (chat(stop=7), None, {"eos_ids": [2, 7]}, "eos"),
        (chat(stop=151643), None, {}, "eos"),
        (chat(stop=7), {"stop_token_ids": [7]}, {}, "stop-token"),
        (chat(stop=7), None, {"eos_ids": [2]}, "stop-token"),
        (calling("{}", "stop"), None, {}, "tool-call"),
        (calling("{}"), {"max_tokens": 20}, {}, "max-tokens"),
        (calling("{}"), None, {"context": 30}, "context-limit"),
        (chat(), {"max_tokens": 20}, {}, "eos"),
        (chat("length"), None, {}, "length"),
        (chat("length"), {"max_tokens": 20}, {}, "max-tokens"),
        (chat("length"), {"max_tokens": 99, "max_completion_tokens": 20}, {}, "max-tokens"),
        (chat("length"), {"max_tokens": 99}, {}, "length"),
        (chat("length"), {"max_tokens": 99}, {"context": 30}, "context-limit"),
        (chat("length"), {"max_tokens": 20}, {"context": 30}, "context-limit"),
        (chat("length"), None, {"context": 100}, "max-tokens"),
        (chat("length"), {"max_tokens": 50}, {"context": 100}, "length"),
        (chat("length"), None, {"context": 25}, "length"),
        (chat("length"), {}, {"sampling_defaults": {"max_tokens": 20}}, "max-tokens"),
        (responses("incomplete", max_output_tokens=20), None, {}, "length"),
        (responses("incomplete", max_output_tokens=20), None, {"context": 30}, "context-limit"),
        (responses("cancelled"), None, {}, "aborted"),
        (responses("failed"), None, {}, "error"),
        (anthropic("max_tokens"), None, {"context": 30}, "context-limit"),
        (anthropic(None), None, {}, "aborted"),
        (chat("content_filter"), None, {}, "aborted"),
        (chat(None), None, {}, "connection-lost"),
        (chat("novel"), None, {}, "error"),
        ({"object": "error", "message": "no"}, None, {}, "error"),
    ],
)
def test_ending(response, request_, server, ending):
    [verdict] = verdicts(response, request_, **server)
    assert verdict.ending == ending
    assert verdict.evidence


def test_summed_usage_is_not_taken_for_one_choices_count():
    mixed = choices("stop", "length", output=20)
    assert [v.ending for v in verdicts(mixed, None, context=30)] == ["eos", "length"]
    assert verdicts(mixed, {"max_tokens": 15}, context=30)[1].ending == "max-tokens"
    assert verdicts(mixed, {"max_tokens": 25}, context=25)[1].ending == "context-limit"
    both = verdicts(choices("length", "length", output=40), None, context=30)
    assert [v.ending for v in both] == ["context-limit"] * 2


def test_the_fix_names_the_field_that_the_request_used():
    [verdict] = verdicts(chat("length"), {"max_completion_tokens": 20})
    assert verdict.fix == "Raise max_completion_tokens."


@pytest.mark.parametrize(
    ("response", "request_", "server", "flags"),
    [
        (thinking("length"), None, {}, {"no-answer"}),
        (chat("length", content="", reasoning_content="Hm"), None, {}, {"no-answer"}),
        (thinking("length", reasoning=None, thought=20), None, {}, {"no-answer"}),
        (thinking(thought=19), None, {}, {"no-answer"}),
        (completion("<think>Hm", "length"), None, {}, {"no-answer"}),
        (thinking(stop="END", reasoning="the"), None, {}, {"no-answer", "stop-in-reasoning"}),
        (chat(stop="END", content="the BACK"), None, {}, {"stop-in-word"}),
        (chat(stop="END", content="the BACKEND"), None, {}, {"stop-in-word"}),
        (calling('{"city": "Os'), None, {}, {"malformed-tool-call"}),
        (calling("[]"), None, {}, {"malformed-tool-call"}),
        (calling("{}"), {"tools": TOOLS}, {}, {"malformed-tool-call"}),
        (chat("tool_calls"), None, {}, {"malformed-tool-call"}),
        (chat(content="<tool_call>{"), None, {}, {"malformed-tool-call"}),
        (calling("{}"), {"max_tokens": 20}, {}, {"cut-tool-call"}),
        (calling('{"a', stop="x"), None, {}, {"cut-tool-call"}),
        (chat(content="Hm</think>Five."), None, {}, {"reasoning-leaked"}),
        (chat(content="<think>Hm</think>Five."), None, {}, {"reasoning-leaked"}),
        (thinking(reasoning="Hm</think>Five."), None, {}, {"no-answer", "reasoning-leaked"}),
        (chat(), {"reasoning_effort": "high"}, {}, {"empty-reasoning"}),
        (chat(), None, {"reasoning_parser": "qwen3"}, {"empty-reasoning"}),
        (chat(reasoning="Hm", thought=8), {"thinking_token_budget": 8}, {}, {"budget-reached"}),
        (chat(), {"stop_token_ids": [900]}, {"vocabulary_size": 300}, {"stop-id-out-of-range"}),
        (chat(), {"stop_token_ids": [128009]}, {"eos_ids": [151645]}, {"foreign-stop-id"}),
        (chat(model="Qwen/Qwen3-8B"), {"stop_token_ids": [128009]}, {}, {"foreign-stop-id"}),
        (completion(finish="length", output=16), None, {}, {"default-16-tokens"}),
        (chat(reasoning="Hm"), {"temperature": 0}, {}, {"greedy-decoding"}),
        (chat(reasoning="Hm"), {"extra_body": {"top_k": 1}}, {}, {"greedy-decoding"}),
        (chat(reasoning="Hm"), {}, {"sampling_defaults": {"temperature": 0}}, {"greedy-decoding"}),
    ],
)
def test_flags(response, request_, server, flags):
    [verdict] = verdicts(response, request_, **server)
    assert {finding.flag for finding in verdict.findings} == flags


@pytest.mark.parametrize(
    ("response", "request_"),
    [
        (chat(content="", output=1), None),
        (thinking(thought=15), None),
        (thinking(content="\n\n"), None),
        (chat(stop="END", content="the "), None),
        (chat(stop="END", content="答案"), None),
        (chat(stop="\n\n", content="word"), None),
        (chat(reasoning="Hm", content="It ends in </think>."), None),
        (chat(content="Qwen writes `</think>` and `<tool_call>`."), None),
        (completion("<think>Hm</think>Five."), None),
        (chat(), {"temperature": 0}),
        (chat(thought=9), {"reasoning_effort": "high", "include_reasoning": False}),
        (chat(reasoning="Hm", thought=3), {"thinking_token_budget": 8}),
        (chat(model="Qwen3-8B"), {"stop_token_ids": [151643]}),
        (calling('{"city": "Oslo"}'), {"tools": TOOLS}),
    ],
)
def test_normal_responses_are_left_alone(response, request_):
    [verdict] = verdicts(response, request_)
    assert (verdict.findings, verdict.is_problem) == ([], False)
