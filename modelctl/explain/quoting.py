"""Tell a delimiter that a text uses from one that it quotes or talks about."""

import re
from collections.abc import Iterator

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
    """The matches that are neither quoted nor a word in a sentence."""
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
