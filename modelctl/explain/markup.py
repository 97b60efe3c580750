"""Find delimiters that a parser should have consumed, and pass over those that are only quoted."""

import re

from modelctl.explain import delimiters
from modelctl.explain.quoting import unquoted, used

REASONING_START = re.compile(
    r"\s*(?:<\|start\|>assistant\s*|<\|message_model\|>)?"
    rf"({delimiters.REASONING_START.pattern}|to=self\b)"
)
# The commonest delimiters as plain text. The functions below know every family's.
REASONING_ENDS = (
    *("</think>", "</seed:think>", "[/THINK]", "<|channel|>final", "assistantfinal"),
    *("<channel|>", "<|eom|>"),
)
TOOL_CALL_STARTS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>")

_NEXT_TURN = re.compile(
    r"<[|\uff5c](?!message\|>)|<end_of_turn>|<seed:eos>|\[/INST\]|\n(?:Assistant|Answer|A):"
)


def reasoning_start(text: str) -> str | None:
    """The marker with which the text begins, if it begins as reasoning."""
    match = REASONING_START.match(text)
    if not match and (match := delimiters.SPOKEN_START.match(text)):
        return match[1] if delimiters.SPOKEN_END.search(text) else None
    return match[1] if match else None


def left_open(prompt_ending: str) -> str | None:
    """The marker with which a template starts the model off thinking, if it does."""
    if not delimiters.may_be_in(prompt_ending):
        return None
    if not (starts := list(used(prompt_ending, delimiters.REASONING_START))):
        return None
    rest = prompt_ending[starts[-1].end() :]
    return None if reasoning_end(rest) or _NEXT_TURN.search(rest) else starts[-1][0]


def reasoning_end(text: str) -> str | None:
    end = _reasoning_end(text)
    return end[0] if end else None


def stray_reasoning(text: str) -> str | None:
    """Any reasoning delimiter that the text does more than mention."""
    return _first_used(text, delimiters.AROUND_REASONING)


def lone_answer_end(text: str, asked_for: tuple[str, ...]) -> str | None:
    """The closing tag of an answer whose opening tag a parser took."""
    if "</" not in text:
        return None
    lone = [tag for tag in delimiters.ANSWER_TAGS if tag not in asked_for and f"<{tag}" not in text]
    return next((end[0] for end in used(text, delimiters.ANSWER_END) if end[1] in lone), None)


def tool_call_start(text: str) -> str | None:
    return _first_used(text, delimiters.CALL)


def split_raw(text: str) -> tuple[str, str]:
    """The reasoning and the answer, in text that no parser has seen."""
    if end := _reasoning_end(text):
        return text[: end.start()], text[end.end() :]
    return (text, "") if reasoning_start(text) else ("", text)


def _first_used(text: str, pattern: re.Pattern[str]) -> str | None:
    match = next(used(text, pattern), None) if delimiters.may_be_in(text) else None
    return match[0] if match else None


def _reasoning_end(text: str) -> re.Match[str] | None:
    if delimiters.SPOKEN_START.match(text):
        return delimiters.SPOKEN_END.search(text)
    if not delimiters.may_be_in(text):
        return None
    return next(unquoted(text, delimiters.REASONING_END), None)
