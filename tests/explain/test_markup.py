"""Delimiters that a parser left behind are faults, in every family; quoted ones are not."""

import json

import pytest

from modelctl.explain import markup
from tests.explain.samples import TOOLS, calling, chat, flags

BAR = "\uff5c"
BODY = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
# By vLLM's parser name: what comes before a call's body, and after it.
CALLS = {
    "apertus": ("<|tools_prefix|>[", "]<|tools_suffix|>"),
    "cohere_command4": ("<|START_ACTION|>[", "]<|END_ACTION|>"),
    "deepseek_v3": (f"<{BAR}tool▁calls▁begin{BAR}>", f"<{BAR}tool▁calls▁end{BAR}>"),
    "deepseek_v32": (f"<{BAR}DSML{BAR}function_calls>", f"</{BAR}DSML{BAR}function_calls>"),
    "deepseek_v41": (f"<{BAR}DSML{BAR} calls>", f"</{BAR}DSML{BAR} parameter>"),
    "dots": ("<dots_function_call>", "</dots_function_call>"),
    "functiongemma": ("<start_function_call>", "<end_function_call>"),
    "gemma4": ("<|tool_call>", "<tool_call|>"),
    "gigachat3": ("function call<|role_sep|>\n", ""),
    "glm47": ("<arg_value>", "</arg_value>"),
    "granite": ("<|tool_call|> [", ""),
    "granite-20b-fc": ("<function_call> ", ""),
    "hermes": ("<tool_call>\n", "\n</tool_call>"),
    "hunyuan_a13b": ("<tool_calls>[", "]</tool_calls>"),
    "hy_v4": ("<tool_calls:61c7e>", "</tool_calls:61c7e>"),
    "inkling": ("<|content_invoke_tool_json|>", "<|end_message|>"),
    "internlm": ("<|action_start|><|plugin|>", "<|action_end|>"),
    "k2_horizon": ("<ifm|tool_calls>", "</ifm|arg_value>"),
    "kimi_k2": ("<|tool_calls_section_begin|>", "<|tool_call_end|>"),
    "kimi_k3": ("<|open|>tools<|sep|>", "<|close|>argument<|sep|>"),
    "lfm2": ("<|tool_call_start|>", "<|tool_call_end|>"),
    "llama3_json": ("<|python_tag|>", ""),
    "llama4_pythonic": ("<|python_start|>", "<|python_end|>"),
    "longcat": ("<longcat_tool_call>", "</longcat_tool_call>"),
    "minicpm5": ('<function name="f"><param name="a">', "</param>"),
    "minimax_m2": ("<minimax:tool_call>", "</invoke>"),
    "minimax_m3": ("]<]minimax[>[<tool_call>", "]<]minimax[>[</city>"),
    "mistral": ("[TOOL_CALLS]", ""),
    "muse": ('<atem:invoke name="f">', "</atem:parameter>"),
    "olmo3": ("<function_calls>", "</function_calls>"),
    "openai": ("commentary to=functions.get_weather json", "<|call|>"),
    "phi4_mini_json": ("functools[", ""),
    "plamo3": ("<|plamo:begin_tool_requests:plamo|>", "<|plamo:end_tool_arguments:plamo|>"),
    "qwen3_coder": ("<function=get_weather>", "\n</parameter>\n</function>"),
    "seed_oss": ("<seed:tool_call>", "</seed:tool_call>"),
    "step3": (f"<{BAR}tool_calls_begin{BAR}>", "</steptml:parameter>"),
    "zaya": ("<zyphra_tool_call>", "</zyphra_tool_call>"),
}
THOUGHTS = {
    "cohere_command4": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "gemma4": ("<|channel>thought\n", "<channel|>"),
    "hy_v4": ("<think:61c7e>", "</think:61c7e>"),
    "inkling": ("<|message_model|><|content_thinking|>", "<|end_message|>"),
    "k2_horizon": ("<ifm|think_fast>", "</ifm|think_fast>"),
    "kimi_k3": ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    "minimax_m3": ("<mm:think>", "</mm:think>"),
    "mistral": ("[THINK]", "[/THINK]"),
    "muse": (" to=self<|message|>", "<|eom|>"),
    "openai_gptoss": ("<|channel|>analysis<|message|>", "<|channel|>final"),
    "plamo3": ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    "qwen3": ("<think>", "</think>"),
    "seed_oss": ("<seed:think>", "</seed:think>"),
}
MALFORMED, LEAKED = "malformed-tool-call", "reasoning-leaked"


def carrying(value):
    return calling(json.dumps({"city": value}))


@pytest.mark.parametrize("parser", CALLS)
def test_a_call_in_any_family(parser):
    start, end = CALLS[parser]
    call = start + BODY + end
    assert MALFORMED in flags(chat(content=f"Let me look.\n{call}"))
    assert "cut-tool-call" in flags(chat("length", content=start + BODY[:9]))
    assert "missing-tool-call" in flags(chat(content="\n", reasoning=f"Hm.\n{call}"))
    assert flags(chat(reasoning=f"Not this:\n{call}")) == set()
    assert flags(chat(content=f"Like so:\n```\n{call}\n```\nSee?")) == set()
    assert flags(carrying(f"The format:\n{call}\nThat is all.")) == set()
    if end:
        assert flags(carrying(f"Oslo{end}")) == {MALFORMED}
        assert flags(calling("{}", name=f"get_weather{end}")) == {MALFORMED}


@pytest.mark.parametrize("parser", THOUGHTS)
def test_a_thought_in_any_family(parser):
    start, end = THOUGHTS[parser]
    for content in (f"{start}Hm.{end}Five.", f"Hm.{end}Five.", f"{end}Five."):
        assert flags(chat(content=content)) == {LEAKED}
    assert flags(chat(content=f"{start}Hm.")) == {LEAKED, "no-answer"}
    assert flags(chat(reasoning="Hm", content=f"More.{end}\n\nFive.")) == {LEAKED}
    assert flags(chat(content=f"It writes `{start.strip()}Hm.{end}` first.")) == set()
    assert markup.left_open(f"{start}A.{end}B. Next?\n{start}")
    assert not markup.left_open(f"{start}\n\n{end}")


@pytest.mark.parametrize(
    "content",
    [
        *(BODY, f"[{BODY}]", f"Let me look.\n{BODY}"),
        '{"arguments": {"city": "Oslo"}, "name": "get_weather"}',
        '[{"tool_call_id": "0", "tool_name": "get_weather", "parameters": {}}]',
        '[{"get_weather": {"city": "Oslo"}}]',
        *('[get_weather(city="Oslo")]', 'get_weather(city="Oslo")'),
        *("call:get_weather{city:Oslo}", 'functions.get_weather:0{"city": "Oslo"}'),
    ],
)
def test_a_call_with_no_delimiter_is_known_by_the_requests_tools(content):
    assert flags(chat(content=content), {"tools": TOOLS}) == {MALFORMED}
    assert flags(chat(content=content.replace("get_", "the_")), {"tools": TOOLS}) == set()
    assert flags(chat(content=content)) == set()
    assert flags(chat(content=f"Like so:\n```\n{content}\n```"), {"tools": TOOLS}) == set()
    assert flags(chat(content="\n", reasoning=content), {"tools": TOOLS}) == {"missing-tool-call"}


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ("Here is my thought process: hm. Here is my response: five.", LEAKED),
        ("analysisHm.assistantfinalFive.", LEAKED),
        ("<|START_RESPONSE|>Five.<|END_RESPONSE|>", LEAKED),
        ("Sure.\n<think>Hm, no", LEAKED),
        ("```python\nprint(1)\n```\nHm.</think>Five.", LEAKED),
        ("```python\nprint(1\n</think>Five.", LEAKED),
        ("```python\nprint(1\n</think>So:\n```python\nprint(1)\n```", LEAKED),
        ('She said "go"</think>"Five"', LEAKED),
        ("final<|message|>Five.", LEAKED),
        ('assistantanalysis to=browser.search code{"query": "x"}', MALFORMED),
        ("to=get_weather<|message|>{}", MALFORMED),
        ("Oslo\n</parameter>\n</function>", MALFORMED),
        ('Calling <|python_tag|> search.call(query="x")', MALFORMED),
        ("Let me look.\n\n    <tool_call>\n    {}", MALFORMED),
        ("A `tick.\n<tool_call>{}\nAnother ` one.", MALFORMED),
        ("`<tool_call>` begins one:\n<tool_call>{}", MALFORMED),
    ],
)
def test_other_leaks(content, flag):
    assert flags(chat(content=content)) == {flag}


@pytest.mark.parametrize(
    "content",
    [
        "Here is my thought process: add them up. Five.",
        "Wrap it in a <tool_call> tag.",
        'Split at "</think>" first.',
        "The model closes its thought with </think> and then answers.",
        "<tool_call> is one tag, and **</think>** another (<think>).",
        "It writes <think>...</think> first.",
        '{"template": "<think>a</think> b"}',
        '```xml title="call.xml"\n<tool_call>{}</tool_call>\n```',
        "<pre><code>\n<tool_call>{}</tool_call>\n</code></pre>",
        "Use `<tool_call>\n{}\n</tool_call>` to call.",
        "Use ``a ` and </think>`` there.",
        "Like so:\n\n    <tool_call>\n    {}\n    </tool_call>\n\nOr <code></think></code>.",
        "Usage: tool [OPTIONS] [ARGS]...",
        "~~~\n<think>Hm</think>\n~~~",
        "1. So:\n   ````md\n   ```\n   <tool_call>\n   ```\n   ````\n",
        "<answer>5</answer> <function>f</function> a[0] < b",
    ],
)
def test_talk_of_markup_is_no_fault(content):
    assert flags(chat(content=content)) == set()


@pytest.mark.parametrize(
    ("value", "is_fault"),
    [
        ("Oslo</parameter>\n<parameter=day>\nMonday", True),
        ("<arg_value>Oslo", True),
        ('<|"|>Oslo<|"|>', True),
        ({"near": ["Oslo</think>"]}, True),
        ("Oslo<tool_call>", True),
        ("New York </parameter>", True),
        ("<think>Hm</think></parameter>", True),
        (f"the port of Dover </{BAR}DSML{BAR}parameter>", True),
        ("</parameter>", True),
        ('<|"|>Oslo', True),
        ('<parameter name="city">Oslo', True),
        ("Oslo\n<parameter=day>\nMonday", True),
        ({"<arg_key>city": "Oslo"}, True),
        ("Hermes wraps calls in <tool_call> and </tool_call>", False),
        ("# strip </think>", False),
        ("<|start|>assistant<|channel|>final<|message|>Hi<|end|>", False),
        ("</think>", False),
        ("Hm.</think>\n<tool_call>{}</tool_call>", False),
        ("[TOOL_CALLS][{}]", False),
        ('<parameter name="trip_end">1</parameter>', False),
        ("<think>Hm</think>", False),
        ("<tool_call>\n{}\n</tool_call>\n", False),
        ('<parameter name="a">1</parameter>', False),
        ("Thinking ends with </think>", False),
        ("<tool_call> begins a call", False),
        ("text.split('</think>')", False),
    ],
)
def test_markup_in_an_argument(value, is_fault):
    assert flags(carrying(value)) == ({MALFORMED} if is_fault else set())


def test_part_of_a_delimiter_in_a_name():
    assert flags(calling("{}", name="get_weather</tool_call")) == {MALFORMED}


@pytest.mark.parametrize("next_turn", ["[/INST]", "<end_of_turn>\n<start_of_turn>model", "A:"])
def test_a_marker_in_the_users_turn_opens_no_thought(next_turn):
    assert not markup.left_open(f"Explain:\n<think>\n{next_turn}")


def test_a_call_left_beside_one_that_was_parsed():
    response = carrying("Oslo")
    response["choices"][0]["message"]["content"] = f"<tool_call>{BODY}"
    assert flags(response) == {MALFORMED}
