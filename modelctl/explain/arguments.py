"""Tell a call's own delimiters, left in an argument, from markup in the text that it carries.

Carried markup is balanced, or amid other text. What a parser leaves dangles at an edge.
"""

import re

from modelctl.explain import delimiters
from modelctl.explain.quoting import follows_a_word, used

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
    value = value.strip()
    found = list(used(value, delimiters.INSIDE_A_CALL)) if delimiters.may_be_in(value) else []
    # A carried thought may well lack its start marker, which belongs to the prompt.
    found = [each for each in found if not delimiters.AROUND_REASONING.match(each[0])] or found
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
    """Alone or after a space, `</think>` is likelier to be what a search or a title is about."""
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
    if opener.start() > 0 and opener.end() == len(value) and delimiters.CALL.match(opener[0]):
        return True
    return bool(_OPENS_AN_ARGUMENT.match(value, opener.start()))
