"""How the families that vLLM has a parser for delimit reasoning and calls, as patterns.

The `hf` and `beam` parsers take theirs from the checkpoint, so they have none to list.
"""

import re

_BAR = "[|\uff5c]"  # DeepSeek and Step write a full-width one.
_SUFFIX = r"(?::\w+)?"  # Hunyuan adds one for each checkpoint.
_ATTRIBUTES = r"[^<>\n]{0,200}>?"
_THINK = rf"(?:(?:seed:|mm:)?think{_SUFFIX}|ifm\|think\w*)>"


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


REASONING_START = _any_of(
    f"<{_THINK}",
    r"\[THINK\]",  # Mistral
    r"<\|channel\|>analysis",  # gpt-oss
    r"<\|channel>(?:thought)?",  # Gemma
    r"<\|(?:START_THINKING|content_thinking|plamo:begin_think:plamo)\|>",  # Cohere, Inkling, PLaMo
    r"<\|open\|>think<\|sep\|>",  # Kimi K3
    r"to=self(?=<\|message\|>)",  # Muse
)
REASONING_END = _any_of(
    f"</{_THINK}",
    r"\[/THINK\]",
    r"<\|channel\|>final",
    "assistantfinal",  # The line above, once special tokens are skipped.
    r"<channel\|>",
    r"<\|(?:END_THINKING|end_message|plamo:end_think:plamo|eom)\|>",
    r"<\|close\|>think<\|sep\|>",
)
AROUND_REASONING = _any_of(
    REASONING_START.pattern,
    REASONING_END.pattern,
    r"<\|(?:(?:START|END)_(?:RESPONSE|TEXT)|content_text|message_model)\|>",  # Cohere, Inkling
    r"<\|(?:open|close)\|>(?:response|message)<\|sep\|>",  # Kimi K3
    r"<\|start\|>assistant|(?:final|to=user)<\|message\|>",  # gpt-oss, Muse
)
"""All that a reasoning parser strips, from around the answer too."""

ANSWER_TAGS = ("answer", "response")
"""Hunyuan wraps its answer in the first, and Ernie and Granite in the second. Prompts ask for
these too, so only a closing tag with no opening one counts."""
ANSWER_END = re.compile(f"</({'|'.join(ANSWER_TAGS)})>")
WRAPS_ITS_ANSWER = re.compile("hunyuan|ernie|granite", re.IGNORECASE)

# Granite's delimiters are plain English, so they count only as a pair.
SPOKEN_START = re.compile(r"\s*(Here(?: is|'s) my thought process:)")
SPOKEN_END = re.compile(r"Here(?: is|'s) my response:")

CALL = _any_of(
    # Hermes, Qwen, GLM, Hunyuan, Seed, MiniMax, LongCat, ZAYA, K2 Horizon, Granite, OLMo, dots
    rf"</?(?:\w+[:_|])?(?:tool|function)_calls?{_SUFFIX}>",
    rf"</?(?:ifm\|)?(?:arg_(?:key|value|type)|tool_sep){_SUFFIX}>",
    rf"<(?:function|parameter)={_ATTRIBUTES}",
    rf"<(?:invoke name=|(?:atem|steptml):(?:invoke|parameter)\b){_ATTRIBUTES}",
    r"</(?:atem|steptml):(?:invoke|parameter)>",
    r"<function ?name=[^<>\n]{1,200}>(?=\s*(?:<param ?name=|</function>))",  # MiniCPM
    r"</parameter>\s*</(?:function|invoke)>",
    rf"</?{_BAR}{{1,2}}DSML{_BAR}{_ATTRIBUTES}",  # DeepSeek V3.2 and later
    # DeepSeek V3, Step, Kimi K2, LFM, Granite, Apertus
    rf"<{_BAR}tool(?:[_▁](?:call|sep)[\w▁]*|s_prefix|s_suffix){_BAR}>",
    # Llama, InternLM, Cohere, GigaChat, Inkling
    r"<\|(?:python_(?:tag|start|end)|action_(?:start|end)|(?:START|END)_ACTION)\|>",
    r"<\|(?:function_call|content_invoke_tool_\w+)\|>",
    r"function call<\|role_sep\|>",
    r"<\|plamo:(?:begin|end)_tool_\w+:plamo\|>",
    r"<\|(?:open|close)\|>(?:tools|call|argument)\b(?:[^<>\n]{0,200}<\|sep\|>)?",  # Kimi K3
    r'<\|tool_call>|<tool_call\|>|<\|"\|>',  # Gemma
    r"<\|channel\|>commentary|<\|(?:constrain|call)\|>",  # gpt-oss
    r"to=(?:functions\.(?=\w)|browser\.(?:search|open|find)\b)",
    r"to=(?!self<|user<)[\w.-]{1,100}<\|message\|>",  # Muse
    r"\]<\]minimax\[>\[(?:</?\w+>)?",
    r"\[TOOL_CALLS\]|(?<=\w)\[ARGS\]",  # Mistral
    r"functools\[(?=\s*\{)",  # Phi-4
)
INSIDE_A_CALL = _any_of(
    rf"</?(?:function|invoke|parameter|param)\b{_ATTRIBUTES}|<escape>",
    CALL.pattern,
    REASONING_START.pattern,
    REASONING_END.pattern,
)
"""Adds the tags that are too common in ordinary XML to count in an answer."""


def may_be_in(text: str) -> bool:
    """Every delimiter holds one of these, which are much quicker to look for."""
    return "<" in text or "[" in text or "to=" in text or "assistantfinal" in text
