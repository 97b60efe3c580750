"""Faults that look like clean responses, each beside the clean response that it looks like."""

import json

import pytest

from modelctl.budget.format import ReasoningFormat
from modelctl.explain.exchanges import read_body
from modelctl.explain.judge import judge
from modelctl.explain.request import RequestReader, read_request
from tests.cli.stand_in import launch_at
from tests.explain.samples import (
    TOOLS,
    anthropic,
    calling,
    chat,
    chunk,
    completion,
    flags,
    model_output,
    responses,
    sse,
    verdicts,
)

LEAKED, LOST = {"reasoning-leaked"}, {"output-lost"}
STOPPED = {"stop-in-reasoning", "no-answer"}


def asking(text):
    return {"messages": [{"role": "user", "content": text}]}


def together(*responses, output=20, thought=None):
    choices = [each["choices"][0] | {"index": index} for index, each in enumerate(responses)]
    return chat(output=output, thought=thought) | {"choices": choices}


def flags_of_each(response, request=None):
    return [{each.flag for each in verdict.findings} for verdict in verdicts(response, request)]


def stopped(text):
    response = completion(text)
    response["choices"][0]["stop_reason"] = "\n\n"
    return response


@pytest.mark.parametrize("tag", ["answer", "response"])
def test_a_closing_tag_alone_is_a_leak_unless_it_was_asked_for(tag):
    lone = f"Five.\n</{tag}>"
    assert flags(chat(reasoning="Hm", content=lone)) == LEAKED
    assert flags(chat(reasoning="Hm", content=lone), asking("Add them.")) == LEAKED
    assert flags(chat(model="baidu/ERNIE-4.5", content=lone)) == LEAKED
    assert flags(chat(content=lone)) == set()
    assert flags(chat(reasoning="Hm", content=lone), asking(f"End with </{tag}>.")) == set()
    for content in (f"<{tag}>{lone}", f'<{tag} id="1">{lone}', f"Add `</{tag}>` to it."):
        assert flags(chat(reasoning="Hm", content=content)) == set()


def test_each_request_of_a_batch_asks_for_its_own_tags():
    reader = RequestReader()
    asked = [reader.read(asking(text)).answer_tags for text in ("a", "Use <answer>.", "b")]
    assert asked == [(), ("answer",), ()]


@pytest.mark.parametrize("as_ids", [False, True])
def test_an_echoed_prompt_is_not_the_answer(as_ids):
    prompt = "One?<think>Hm.</think>One. Two?<think>\n"
    request = {"prompt": [1, 2, 3] if as_ids else prompt, "echo": True}
    assert flags(stopped(f"{prompt}First I"), request) == STOPPED
    assert flags(stopped(f"{prompt}Hm.</think>Two."), request) == set()


def test_each_choice_is_judged_by_its_own_prompt():
    request = {"prompt": ["Two?", "Two?<think>\n"], "n": 2}
    assert flags_of_each(together(*[stopped("So")] * 4), request) == [set()] * 2 + [STOPPED] * 2


@pytest.mark.parametrize(
    ("other", "output", "thought", "expected"),
    [
        (chat(), 400, None, LOST),
        (chat(reasoning="Hm"), 400, 390, LOST),
        (chat(), 9, None, set()),
        (chat(content="Five. " * 100), 400, None, set()),
        (chat(), 400, 390, set()),
        (calling('{"city": "Oslo"}'), 60, None, set()),
        (chat(content=None, images=[{"type": "image_url"}]), 1300, None, set()),
    ],
)
def test_an_empty_choice_among_several(other, output, thought, expected):
    response = together(other, chat(content=None), output=output, thought=thought)
    assert flags_of_each(response) == [set(), expected]


HIDDEN = {"include_reasoning": False}
THINKING = {"type": "thinking", "thinking": "In short, add.", "signature": "c2ln"}


def counted(response, *first, **usage):
    """An Anthropic or Responses body that counts 500 tokens, with `first` before its answer."""
    place = "content" if "content" in response else "output"
    return response | {place: [*first, *response[place]], "usage": {"output_tokens": 500} | usage}


def streamed(*deltas):
    usage = {"choices": [], "usage": {"completion_tokens": 500}}
    return sse(*(chunk(**each) for each in deltas), chunk("stop"), usage)


@pytest.mark.parametrize(
    ("response", "request_"),
    [
        (chat(output=500), None),
        (chat(output=500, thought=0), {}),
        (chat(output=500, reasoning="Hm"), None),
        (chat(output=500, reasoning="Hm", thought=100), None),
        (chat(output=500, thought=100), HIDDEN),
        (chat(output=500, stop="END"), None),
        (calling('{"city": "Oslo"}') | {"usage": {"completion_tokens": 900}}, None),
        (completion(output=500), None),
        (streamed({"content": "Five."}), None),
        (counted(responses()), None),
        (counted(anthropic()), None),
        (counted(anthropic(id="chatcmpl-1"), THINKING), None),
        (together(chat(content="Five or six."), chat(), output=500), None),
    ],
)
def test_an_answer_that_cannot_hold_its_count_has_lost_output(response, request_):
    assert flags_of_each(response, request_)[-1] == LOST


@pytest.mark.parametrize(
    ("response", "request_"),
    [
        (chat(output=500), HIDDEN),
        (chat(output=500), {"reasoning": {"exclude": True}}),
        (chat(output=500, thought=490), None),
        (chat(output=500, thought=490, reasoning="In short, add."), None),
        (chat(output=500, reasoning="Add one. " * 60), None),
        (chat(output=500, reasoning="In short.", thought=3, thinking_blocks=[THINKING]), None),
        (streamed({"reasoning_details": [{"data": "c2ln"}]}, {"content": "Five."}), None),
        (chat(output=500, content="ᬅᬓ᭄ᬱᬭ" * 33), None),
        (chat(output=500, content="🧮" * 124), None),
        (chat(output=500, content="1" * 499), None),
        (chat(output=60), None),
        (calling('{"city": "Oslo"}') | {"usage": {"completion_tokens": 200}}, None),
        (counted(responses(), output_tokens_details={"reasoning_tokens": 490}), None),
        (counted(responses(), {"type": "reasoning", "summary": [{"text": "Add."}]}), None),
        (counted(responses(), {"type": "reasoning", "encrypted_content": "c2ln"}), None),
        (counted(responses(), {"type": "web_search_call"}), None),
        (counted(anthropic(id="msg_1"), THINKING), None),
        (counted(anthropic(), {"type": "redacted_thinking", "data": "c2ln"}), None),
        (counted(anthropic(), output_tokens_details={"thinking_tokens": 490}), None),
        (counted(anthropic()), {"thinking": {"type": "adaptive", "display": "omitted"}}),
        (together(chat(content="Five. " * 90), chat(), output=500), None),
        (together(chat(), chat(), output=500, thought=490), None),
        (together(chat(), chat(), output=500), HIDDEN),
    ],
)
def test_what_is_hidden_or_takes_many_tokens_is_not_lost(response, request_):
    assert not any(verdict.is_problem for verdict in verdicts(response, request_))


@pytest.mark.parametrize(("native", "ending"), [("abort", "aborted"), ("end_turn", "eos")])
@pytest.mark.parametrize("nested", [False, True])
def test_a_native_reason_counts_wherever_it_is_kept(native, ending, nested):
    kept = {"native_finish_reason": native}
    kept = {"provider_specific_fields": kept} if nested else kept
    text, end, late = chunk(content="Fi"), chunk("stop"), chunk()
    end["choices"][0]["native_finish_reason"] = "stop"
    late["choices"][0] |= kept
    streams = [(text, chunk("stop", **kept)), (text, end, late), (text, late, end)]
    for response in (chat(**kept), *(sse(*events) for events in streams)):
        assert [verdict.ending for verdict in verdicts(response)] == [ending]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"audio": {"id": "a", "data": "UklG"}}, set()),
        ({"images": [{"type": "image_url"}]}, set()),
        ({"images": [{"type": "image_url"}], "reasoning": "Hm"}, set()),
        ({"content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}, set()),
        ({"images": [], "audio": None}, LOST),
    ],
)
def test_an_image_or_audio_is_an_answer(fields, expected):
    whole = chat(**{"content": None} | fields, output=90)
    in_parts = sse(chunk(**fields), chunk("stop") | {"usage": whole["usage"]})
    assert flags(whole) == flags(in_parts) == expected


def test_a_harness_log_is_read_the_same_way():
    def logged(*contents):
        choices = [{"message": {"content": each}, "stop_reason": "stop"} for each in contents]
        return {"index": 0, "model_output": model_output() | {"choices": choices}}

    assert flags(logged([{"type": "image", "image": "data:,"}])) == set()
    assert flags_of_each(logged("Five.", "")) == [set(), LOST]


def piece(arguments, name=None, **keys):
    return {"function": {"name": name, "arguments": arguments}, **keys}


NAME, HEAD, TAIL = "get_weather", '{"city": "{Os}', '{lo}"}'
WHOLE = HEAD + TAIL


@pytest.mark.parametrize(
    ("pieces", "count"),
    [
        ([piece(HEAD, NAME, index=0), piece(TAIL, NAME, index=0), piece("", NAME, index=0)], 1),
        ([piece("", "get_", index=0), piece(WHOLE, "weather", index=0)], 1),
        ([piece(HEAD, NAME), piece(TAIL, NAME)], 1),
        ([piece(WHOLE, NAME), piece(HEAD, NAME), piece(TAIL)], 2),
        ([piece(HEAD, NAME, id="a"), piece(TAIL), piece(HEAD, NAME, id="b"), piece(TAIL)], 2),
        ([piece(HEAD, NAME, id="a"), piece(WHOLE, NAME, id="b"), piece(TAIL, id="a")], 2),
        ([piece(WHOLE, NAME, id="a", index=0), piece(WHOLE, NAME, id="b", index=0)], 2),
    ],
)
def test_streamed_calls_however_they_are_told_apart(pieces, count):
    stream = sse(*(chunk(tool_calls=[each]) for each in pieces), chunk("tool_calls"))
    [choice] = read_body(stream)
    assert [(call.name, call.arguments) for call in choice.tool_calls] == [(NAME, WHOLE)] * count
    assert flags(stream, {"tools": TOOLS}) == set()


def test_arguments_sent_twice_for_one_call_are_malformed():
    twice = [chunk(tool_calls=[piece(WHOLE, NAME, index=0)])] * 2
    assert flags(sse(*twice, chunk("tool_calls"))) == {"malformed-tool-call"}


WORDS = "That is enough thought, so I will answer now."


@pytest.mark.parametrize(
    ("words", "reasoning", "spent", "expected"),
    [
        (None, f"Hm. {WORDS}", 112, []),
        ("", "Hm.", 101, ["budget-reached"]),
        ("", "Hm.", 112, ["budget-ignored"]),
        (WORDS, f"Hm. {WORDS}\n", 112, ["budget-reached"]),
        (WORDS, "Hm.", 112, ["budget-ignored"]),
        (WORDS, "Hm.", 100, []),
        (WORDS, f"Hm. {WORDS}", 400, ["budget-ignored"]),
    ],
)
def test_the_forced_text_decides_an_overshoot(words, reasoning, spent, expected):
    [choice] = read_body(json.dumps(chat(reasoning=reasoning, thought=spent, output=spent + 9)))
    verdict = judge(choice, read_request({"thinking_token_budget": 100}), closing_words=words)
    assert [each.flag for each in verdict.findings] == expected


@pytest.mark.parametrize(
    ("forced", "flag"),
    [("\n</think>\n\n", "budget-ignored"), (f"\n{WORDS}\n</think>", "budget-reached")],
)
def test_a_server_gives_its_forced_text(home, forced, flag):
    home.write(home.server_file("one"), 'model = "a/b"\n')
    env = ReasoningFormat("<think>", "</think>", forced).as_environment()
    launch_at(None, env=env, flags={"max-model-len": 4096}).save()
    response = chat(reasoning=f"Hm. {WORDS}", thought=112, output=120)
    saved = json.dumps({"request": {"thinking_token_budget": 100}, "response": response})
    report = home.json("explain", home.write("saved.json", saved), "--server", "one")
    assert report["flags"] == {flag: 1}


@pytest.mark.parametrize(("tokens", "spoiled"), [(104, True), (60, False), (900, False)])
def test_an_answer_left_empty_by_a_budget_needs_no_count_of_reasoning(tokens, spoiled):
    blocks = [{"type": "thinking", "thinking": "Let me see"}, {"type": "text", "text": "\n\n"}]
    message = {"content": blocks, "stop_reason": "end_turn", "usage": {"output_tokens": tokens}}
    [choice] = read_body(json.dumps(message))
    request = read_request({"thinking": {"type": "enabled", "budget_tokens": 100}})
    assert judge(choice, request).is_problem == spoiled
