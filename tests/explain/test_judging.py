"""Endings and flags from responses that a test spells out."""

import pytest

from tests.explain.samples import (
    CALL,
    TOOLS,
    anthropic,
    calling,
    chat,
    chunk,
    completion,
    flags,
    responses,
    sse,
    verdicts,
)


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
        (chat(None), None, {}, "no-finish-reason"),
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
    ("response", "request_", "server", "expected"),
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
def test_flags(response, request_, server, expected):
    [verdict] = verdicts(response, request_, **server)
    assert {finding.flag for finding in verdict.findings} == expected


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


NAMED = {"type": "function", "function": {"name": "get_time"}}
THOUGHT = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]}
CALLED = {"type": "function_call", "name": "get_weather", "arguments": "{}"}
SEARCH = {"type": "web_search_call", "status": "completed"}
OPENED = {"prompt": "<|im_start|>assistant\n<think>\n", "stop": "\n\n"}


def with_fields(response, **fields):
    response["choices"][0] |= fields
    return response


@pytest.mark.parametrize(
    ("response", "request_", "expected"),
    [
        (chat(content=None, output=40), None, {"output-lost"}),
        (chat(content="\n", stop="END", output=40), None, {"output-lost"}),
        (chat(content="", stop="\n\nQuestion:", output=6), None, set()),
        (completion("", output=40), None, {"output-lost"}),
        (anthropic(content=[]), None, {"output-lost"}),
        (responses(output=[]), None, {"output-lost"}),
        (responses(output=[]), {"stop": ["The end of the answer"]}, set()),
        (thinking(thought=10, output=400), None, {"output-lost"}),
        (chat(content=None, thought=197, output=200), None, {"output-lost"}),
        (chat(content=None, thought=197, output=200), {"include_reasoning": False}, set()),
        (chat(content="", reasoning="\n\n", output=5), None, set()),
        (chat(content=None, refusal="No."), None, set()),
        (chat(function_call={"name": None, "arguments": None}), None, set()),
        (sse(chunk(content="5", function_call={"name": ""}), chunk("stop")), None, set()),
        (responses(output=[CALLED], tool_choice=NAMED), None, {"missing-tool-call"}),
        (completion(f"{CALL}\n</think>\n"), OPENED, {"missing-tool-call"}),
        (chat(), {"tool_choice": "required"}, {"missing-tool-call"}),
        (anthropic(), {"tool_choice": {"type": "any"}}, {"missing-tool-call"}),
        (responses(tool_choice="required"), None, {"missing-tool-call"}),
        (calling("{}"), {"tool_choice": NAMED}, {"missing-tool-call"}),
        (calling("{}", "stop", name="get_time"), {"tool_choice": NAMED}, set()),
        (anthropic(), {"tool_choice": {"type": "auto"}}, set()),
        (responses(output=[SEARCH, *responses()["output"]], tool_choice="required"), None, set()),
        (calling("{}", name="functions.get_weather"), {"tools": TOOLS}, {"malformed-tool-call"}),
        (
            with_fields(completion("So."), stop_reason="\n\n"),
            OPENED,
            {"stop-in-reasoning", "no-answer"},
        ),
        (completion("So.", "length"), OPENED, {"no-answer"}),
        (completion("So.</think>Five."), OPENED, set()),
        (completion(), {"prompt": "Reason in <think> tags. What is 2 + 3?"}, set()),
        (responses(output=[THOUGHT]), {"stop": ["So"]}, {"stop-in-reasoning", "no-answer"}),
    ],
)
def test_what_should_have_come_back(response, request_, expected):
    assert flags(response, request_) == expected


@pytest.mark.parametrize(
    ("response", "budget", "expected"),
    [
        (chat(reasoning="Hm", thought=104, output=130), 100, {"budget-reached"}),
        (chat(reasoning="Hm", thought=120, output=130), 100, set()),
        (chat("length", reasoning="Hm", thought=100, output=130), 100, {"budget-reached"}),
        (chat(reasoning="Hm", thought=4050, output=4100), 4000, set()),
        (thinking("length", thought=100, output=100), 100, {"no-answer"}),
        (thinking("length", thought=160, output=160), 100, {"no-answer", "budget-ignored"}),
        (thinking("length", output=160), 100, {"no-answer", "budget-ignored"}),
        (chat(reasoning="Hm", thought=160, output=170), 100, {"budget-ignored"}),
        (chat(reasoning="Hm", thought=160, output=170), 0, {"budget-ignored"}),
        (chat(reasoning="Hm", thought=160, output=170), -1, set()),
    ],
)
def test_a_budget_is_reached_only_if_it_closed_the_thinking(response, budget, expected):
    assert flags(response, {"thinking_token_budget": budget}) == expected


@pytest.mark.parametrize(
    "response",
    [
        chat("function_call", content=None, function_call={"name": "f", "arguments": "{}"}),
        chat("tool_calls", content=None, tool_calls=[{"custom": {"name": "sh", "input": "ls"}}]),
        sse(chunk(tool_calls=[{"custom": {"name": "sh", "input": "ls"}}]), chunk("tool_calls")),
        sse(chunk(function_call={"name": "f", "arguments": "{}"}), chunk("function_call")),
        responses(output=[THOUGHT, {"type": "custom_tool_call", "name": "sh", "input": "ls"}]),
        chat("tool_calls", content=None, tool_calls=[{"type": "search", "search": {"q": "a"}}]),
        responses(output=[THOUGHT, SEARCH]),
        responses(output=[THOUGHT, {"type": "mcp_approval_request", "name": "f"}]),
        anthropic("pause_turn", content=[{"type": "server_tool_use", "name": "web_search"}]),
    ],
)
def test_every_kind_of_call_is_a_call(response):
    [verdict] = verdicts(response)
    assert (verdict.ending, verdict.findings) == ("tool-call", [])


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"provider_specific_fields": {"native_finish_reason": "abort"}}, "aborted"),
        ({"native_finish_reason": "MAX_TOKENS"}, "length"),
        ({"native_finish_reason": "network_error"}, "error"),
        ({"native_finish_reason": "end_turn"}, "eos"),
        ({"native_finish_reason": "FINISH_REASON_STOP"}, "eos"),
        ({"native_finish_reason": "RECITATION"}, "aborted"),
        ({"error": {"message": "The provider went away."}}, "error"),
        ({"stop_reason": "repetition_detected"}, "repetition"),
        ({"stop_reason": "NaN happened"}, "error"),
    ],
)
def test_a_stop_that_hides_another_ending(fields, ending):
    streamed = sse(chunk(content="Fi"), with_fields(chunk("stop"), **fields))
    for response in (with_fields(chat(), **fields), streamed):
        assert [verdict.ending for verdict in verdicts(response)] == [ending]


def test_scoring_a_prompt_is_not_a_cut():
    scored = completion(finish="length", output=1)
    assert not verdicts(scored, {"max_tokens": 1, "logprobs": 0, "echo": True})[0].is_problem
    assert verdicts(scored, {"max_tokens": 1})[0].is_problem
