"""Find the delimiters of reasoning and tool calls that a parser should have consumed.

The patterns cover each family that vLLM has a parser for. The `hf` and `beam` parsers take theirs
from the checkpoint, so they have none to list. A delimiter that a text only quotes is passed over.
"""

import re
from collections.abc import Iterator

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
    """Whether the text could hold a delimiter, which is much quicker than finding one."""
    return "<" in text or "[" in text or "to=" in text or "assistantfinal" in text


_QUOTATION = re.compile(
    r"(?P<fence>`{3,9}|~{3,9})[^`<\n]{0,80}\n"
    r"|(?<!`)(?P<ticks>`{1,3})(?!`)(?:[^\n]{1,500}?|<[^`]{1,500})(?<!`)(?P=ticks)(?!`)"
    r"|<code>(?s:.{1,500}?)</code>"
    r"|:\n\n(?:(?: {4}|\t).*\n?)+"
    r"""|(?<![^\s(\[{:=,])r?(?:"[^"\n]{1,200}"|'[^'\n]{1,200}'|“[^”\n]{1,200}”)(?!\w)"""
    r"|(?<=\w )<[^<>\s]{1,40}> ?(?:\.\.\.|…) ?<[^<>\s]{1,40}>"
)
"""A fence's first line, inline code, HTML code, indented code, a string, or `<a>...</a>`."""
_WRAPPERS = ("**", "()")
_MID_SENTENCE = re.compile(r"[\w,] ")
_SENTENCE_GOES_ON = re.compile(r" [a-z]+\s|(?: [a-z]+)?[.,;:?!)](?:\s|\Z)")
_NAMES_IT = re.compile(r" (?:is|tags?|tokens?|markers?)\b")


def used(text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    """Yield the matches that are neither quoted nor a word in a sentence."""
    for match in unquoted(text, pattern):
        amid_words = follows_a_word(match) and _SENTENCE_GOES_ON.match(text, match.end())
        if not (amid_words or _NAMES_IT.match(text, match.end())):
            yield match


def follows_a_word(match: re.Match[str]) -> bool:
    return match.start() > 1 and bool(_MID_SENTENCE.match(match.string, match.start() - 2))


def unquoted(text: str, pattern: re.Pattern[str]) -> Iterator[re.Match[str]]:
    spans, start, end = _quotations(text), 0, 0
    for match in pattern.finditer(text):
        while end <= match.start():
            start, end = next(spans, (len(text), len(text) + 1))
        around = text[match.start() - 1 : match.start()] + text[match.end() : match.end() + 1]
        if match.start() < start and around not in _WRAPPERS:
            yield match


def _quotations(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while opening := _QUOTATION.search(text, position):
        position = opening.end()
        if fence := opening["fence"]:
            # A fence quotes nothing if it is never closed, or if the next one names a language.
            end = text.find(fence, position) + len(fence)
            if end < position + len(fence) or text[end : end + 1].isalpha():
                continue
            position = end
        yield opening.start(), position


_BEGINS_AS_REASONING = re.compile(
    r"\s*(?:<\|start\|>assistant\s*|<\|message_model\|>)?"
    rf"({REASONING_START.pattern}|to=self\b)"
)
_NEXT_TURN = re.compile(
    r"<[|\uff5c](?!message\|>)|<end_of_turn>|<seed:eos>|\[/INST\]|\n(?:Assistant|Answer|A):"
)


def reasoning_start(text: str) -> str | None:
    """Find the marker with which the text begins, if it begins as reasoning."""
    match = _BEGINS_AS_REASONING.match(text)
    if not match and (match := SPOKEN_START.match(text)):
        return match[1] if SPOKEN_END.search(text) else None
    return match[1] if match else None


def left_open(prompt_ending: str) -> str | None:
    """Find the marker with which a prompt starts the model off thinking, if it does."""
    if not may_be_in(prompt_ending):
        return None
    if not (starts := list(used(prompt_ending, REASONING_START))):
        return None
    rest = prompt_ending[starts[-1].end() :]
    return None if reasoning_end(rest) or _NEXT_TURN.search(rest) else starts[-1][0]


def reasoning_end(text: str) -> str | None:
    end = _reasoning_end(text)
    return end[0] if end else None


def stray_reasoning(text: str) -> str | None:
    """Find any reasoning delimiter that the text does more than mention."""
    return _first_used(text, AROUND_REASONING)


def lone_answer_end(text: str, asked_for: tuple[str, ...]) -> str | None:
    """Find the closing tag of an answer whose opening tag a parser took.

    Prompts often ask for `<answer>` or `<response>` tags, so a pair is no fault. Nor is a tag that
    the request speaks of.
    """
    if "</" not in text:
        return None
    lone = [tag for tag in ANSWER_TAGS if tag not in asked_for and f"<{tag}" not in text]
    return next((end[0] for end in used(text, ANSWER_END) if end[1] in lone), None)


def tool_call_start(text: str) -> str | None:
    return _first_used(text, CALL)


def split_raw(text: str) -> tuple[str, str]:
    """Split text that no parser has seen into its reasoning and its answer."""
    if end := _reasoning_end(text):
        return text[: end.start()], text[end.end() :]
    return (text, "") if reasoning_start(text) else ("", text)


def _first_used(text: str, pattern: re.Pattern[str]) -> str | None:
    match = next(used(text, pattern), None) if may_be_in(text) else None
    return match[0] if match else None


def _reasoning_end(text: str) -> re.Match[str] | None:
    if SPOKEN_START.match(text):
        return SPOKEN_END.search(text)
    if not may_be_in(text):
        return None
    return next(unquoted(text, REASONING_END), None)


# Markup that an argument carries is balanced, or amid other text. What a parser leaves behind
# dangles at an edge.
_CLOSES = re.compile(
    r'[^ =]*?(?:</|\[/|[_▁|:<](?:end|END|close|suffix)|<\w+\|>|<\|(?:call|eom|")\|>|<escape>)'
)
_AROUND_AN_ARGUMENT = re.compile("param|arg|DSML")
_OPENS_AN_ARGUMENT = re.compile(
    r"<(?:(?:ifm\|)?arg_(?:key|value)[:>]|parameter=|.DSML. ?par)"
    r'|\A<parameter name="\w+">'
)
_GEMMA_QUOTE = '<|"|>'


def delimiter_left_in(value: str) -> str | None:
    """Find a call's own delimiter that a parser has left in one of its arguments."""
    value = value.strip()
    found = list(used(value, INSIDE_A_CALL)) if may_be_in(value) else []
    # A carried thought may well lack its start marker, which belongs to the prompt.
    found = [each for each in found if not AROUND_REASONING.match(each[0])] or found
    if not found:
        return None
    first, last = found[0], found[-1]
    closers = sum(bool(_CLOSES.match(each[0])) for each in found)
    if last.end() == len(value) and 2 * closers > len(found):
        return None if _may_be_a_term(last) else last[0]
    if follows_a_word(first):
        return None
    left = _runs_into_the_next(value, found) if closers else _is_left_open(value, first)
    return first[0] if left else None


def _may_be_a_term(closer: re.Match[str]) -> bool:
    """Whether a closing tag stands apart, as `</think>` does in a search or a title about it."""
    stands_apart = closer.start() == 0 or follows_a_word(closer)
    return stands_apart and not _AROUND_AN_ARGUMENT.search(closer[0])


def _runs_into_the_next(value: str, found: list[re.Match[str]]) -> bool:
    """Whether the value was closed, and the call's next delimiter follows."""
    if not _CLOSES.match(found[0][0]):
        return False
    if len(found) == 1:
        return value.startswith(_GEMMA_QUOTE)  # It opens as well as closes.
    return not value[found[0].end() : found[1].start()].strip()


def _is_left_open(value: str, opener: re.Match[str]) -> bool:
    if opener.start() > 0 and opener.end() == len(value) and CALL.match(opener[0]):
        return True
    return bool(_OPENS_AN_ARGUMENT.match(value, opener.start()))
