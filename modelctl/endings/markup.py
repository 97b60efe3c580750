"""Find delimiters that a parser should have consumed, and pass over those that are only quoted."""

import re
from collections.abc import Iterator

from modelctl.endings import delimiters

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

_CODE = re.compile(
    r"(?P<fence>`{3,9}|~{3,9})[\w+#. -]{0,30}\r?\n"
    r"|(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)"
    r"|<code>[^\n]{1,500}?</code>|\n\n(?:(?: {4}|\t).*\n?)+"
)
_MID_SENTENCE = re.compile(r"[\w,] \Z")
_SEVERAL_WORDS = re.compile(r"(?:\w+,? ){3}\Z")
_OF_REASONING = re.compile(
    f"{delimiters.REASONING_START.pattern}|{delimiters.REASONING_END.pattern}"
)
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:?!)](?:\s|\Z)")
_NEXT_TURN = re.compile(r"<[|\uff5c](?!message\|>)|\n(?:Assistant|Answer):")
_QUOTES = ('""', "''", "“”")


def reasoning_start(text: str) -> str | None:
    """The marker with which the text begins, if it begins as reasoning."""
    match = REASONING_START.match(text)
    if not match and (match := delimiters.SPOKEN_START.match(text)):
        return match[1] if delimiters.SPOKEN_END.search(text) else None
    return match[1] if match else None


def left_open(prompt_ending: str) -> str | None:
    """The marker with which a template starts the model off thinking, if it does."""
    starts = list(used(prompt_ending, delimiters.REASONING_START))
    if not starts:
        return None
    rest = prompt_ending[starts[-1].end() :]
    return None if reasoning_end(rest) or _NEXT_TURN.search(rest) else starts[-1][0]


def reasoning_end(text: str) -> str | None:
    end = _reasoning_end(text)
    return end[0] if end else None


def stray_reasoning(text: str) -> str | None:
    """Any reasoning delimiter that the text does more than mention."""
    if not _has_clue(text):
        return None
    patterns = (delimiters.REASONING_START, delimiters.REASONING_END, delimiters.ANSWER_FRAME)
    return next((match[0] for pattern in patterns for match in used(text, pattern)), None)


def tool_call_start(text: str) -> str | None:
    if not _has_clue(text):
        return None
    return next((match[0] for match in used(text, delimiters.CALL)), None)


def split_raw(text: str) -> tuple[str, str]:
    """The reasoning and the answer, in text that no parser has seen."""
    if end := _reasoning_end(text):
        return text[: end.start()], text[end.end() :]
    return (text, "") if reasoning_start(text) else ("", text)


def left_in_value(value: str) -> str | None:
    """A delimiter of the call itself in an argument, as opposed to markup in text that it carries.

    Carried markup is balanced or amid other text. A parser's leavings dangle at an edge.
    """
    value = value.strip()
    found = list(used(value, delimiters.INSIDE_A_CALL)) if _has_clue(value) else []
    if not found or len(found[0][0]) == len(value):
        return None
    # A carried thought may well lack its start marker, which belongs to the prompt.
    found = [each for each in found if not _OF_REASONING.match(each[0])] or found
    first, last = found[0], found[-1]
    closers = [each for each in found if delimiters.CLOSES.match(each[0])]
    if first.start() == 0 and not closers:
        return first[0] if delimiters.OPENS_AN_ARGUMENT.match(value) else None
    if _SEVERAL_WORDS.search(value[: first.start()][-60:]):
        return None
    is_unmatched = 2 * len(closers) > len(found) if closers else delimiters.CALL.match(last[0])
    if is_unmatched and last.end() == len(value):
        return last[0]
    runs_into_the_next = len(found) > 1 and not value[first.end() : found[1].start()].strip()
    return first[0] if first in closers and runs_into_the_next else None


def used(text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    """The matches that are neither quoted nor a word in a sentence."""
    for match in _unquoted(text, pattern):
        before = text[max(match.start() - 2, 0) : match.start()]
        if not (_MID_SENTENCE.match(before) and _SENTENCE_GOES_ON.match(text, match.end())):
            yield match


def _reasoning_end(text: str) -> re.Match[str] | None:
    if delimiters.SPOKEN_START.match(text):
        return delimiters.SPOKEN_END.search(text)
    return next(_unquoted(text, delimiters.REASONING_END), None) if _has_clue(text) else None


def _unquoted(text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    spans, start, end = _code_spans(text), 0, 0
    for match in pattern.finditer(text):
        while end <= match.start():
            start, end = next(spans, (len(text), len(text)))
        around = text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1]
        if match.start() < start and around not in _QUOTES:
            yield match


def _code_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where Markdown code lies. A fence that is never closed quotes nothing."""
    position = 0
    unclosed: set[str] = set()
    while opening := _CODE.search(text, position):
        position = opening.end()
        if not (fence := opening["fence"]):
            yield opening.span()
        elif fence[0] not in unclosed:
            closing = re.compile(rf"{fence}[ \t\r]*$", re.MULTILINE)
            if closed := closing.search(text, position):
                position = closed.end()
                yield opening.start(), position
            else:
                unclosed.add(fence[0])


def _has_clue(text: str) -> bool:
    """Every delimiter holds one of these, which are much quicker to look for."""
    return "<" in text or "[" in text or "to=functions" in text or "assistantfinal" in text
