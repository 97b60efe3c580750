"""The delimiters that a parser should have consumed, as they look in text."""

import re

REASONING_START = re.compile(
    r"\s*(<think>|<seed:think>|\[THINK\]|<\|channel\|>analysis|<\|channel>thought|to=self\b)"
)
REASONING_ENDS = (
    "</think>",
    "</seed:think>",
    "[/THINK]",
    "<|channel|>final",
    "assistantfinal",  # The line above, once special tokens are skipped.
    "<channel|>",
    "<|eom|>",
)
TOOL_CALL_STARTS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>")


def reasoning_start(text: str) -> str | None:
    match = REASONING_START.match(text)
    return match[1] if match else None


def left_open(prompt_ending: str) -> str | None:
    """The marker with which a template starts the model off thinking, if it does."""
    match = REASONING_START.search(prompt_ending)
    return match[1] if match and not reasoning_end(prompt_ending[match.end() :]) else None


def reasoning_end(text: str) -> str | None:
    return _first_unquoted(text, REASONING_ENDS)


def tool_call_start(text: str) -> str | None:
    return _first_unquoted(text, TOOL_CALL_STARTS)


def split_raw(text: str) -> tuple[str, str]:
    """The reasoning and the answer, in text that no parser has seen."""
    if end := reasoning_end(text):
        reasoning, _, answer = text.partition(end)
        return reasoning, answer
    return (text, "") if reasoning_start(text) else ("", text)


def _first_unquoted(text: str, delimiters: tuple[str, ...]) -> str | None:
    """An answer may well talk about a delimiter, and then puts it in backticks."""
    for delimiter in delimiters:
        if delimiter in text and text.count(delimiter) > text.count(f"`{delimiter}"):
            return delimiter
    return None
