"""Whether a response gives the expected answer: a number, a choice's letter or a short text."""

import re
import unicodedata

from modelctl.tuning.numbers import NUMBER, final_number, same_number
from modelctl.tuning.statements import (
    ASIDE,
    DENIED,
    boxed,
    declared,
    final,
    marked,
    plain,
    sentences,
)

# "A" and "I" before a word are English, unless that word shows them to be a choice.
_LETTER = re.compile(r"(?<![\w'°])(?:[B-HJ]|[AI](?! (?!is\b|or\b|and\b|because\b)[a-z]))(?![\w'])")
_LEADING_LETTER = re.compile(r"(?:option |choice )?\(?([A-J])(?:[).:]|$)", re.I)
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_TRUTH_WORD = re.compile(r"\b(?:yes|true|false|(?<!there is )(?<!there are )(?<!has )no)\b")
_SIGN_OFF = re.compile(r"\n.*\b(?:hope th|let me know|would you like|feel free).*\Z", re.I)
_CODE_OR_JSON = re.compile(r'```|\{\s*"')


def matches(response: str, expected: str | float, question: str = "") -> bool:
    wanted = plain(str(expected))
    if "\\boxed" in wanted or "####" in wanted:
        wanted = next(iter(marked(str(expected))), wanted)
    if NUMBER.fullmatch(wanted):
        given = final_number(response, question)
        return given is not None and same_number(given, wanted)
    if letter := re.fullmatch(r"\(?([A-J])\)?", wanted, re.I):
        return final(response, _letter_in) == letter[1].upper()
    if wanted.lower() in _TRUTH:
        opening = _truth_in(" ".join(sentences(response)[:1]).partition(" ")[0])
        stated = final(response, _truth_in) if opening is None or marked(response) else opening
        return stated == _TRUTH[wanted.lower()]
    return _says(response, wanted)


def agree(response: str, other: str, question: str = "") -> bool:
    """Whether `response` gives the same final answer as `other`."""
    if _folded(plain(response)) == _folded(plain(other)):
        return True
    for one, another in ((other, response), (response, other)):
        if (answer := _final_answer(one, question)) is not None:
            return matches(another, answer, question)
    return False


def _final_answer(response: str, question: str) -> str | None:
    """A response's answer as a row would give it. None if it cannot be told from the prose."""
    if _CODE_OR_JSON.search(response) and not declared(response):
        return None
    # Two essays do not agree by sharing a heading, or a number somewhere in them.
    ending = _SIGN_OFF.sub("", response.strip()).strip().rpartition("\n\n")[2]
    statements = declared(response) or marked(ending) or _given_first(response, question)
    statement = next(iter(statements), None)
    if letter := _LEADING_LETTER.match(statement or plain(response)):
        return letter[1]
    opening = re.split(r"[,.!]", statement or plain(response))[0]
    if opening.lower() in _TRUTH:
        return opening
    if statement:
        return (NUMBER.search(statement) and final_number(response, question)) or statement
    last = "".join(sentences(ending)[-1:])
    if NUMBER.search(last) and (number := final_number(last, question)):
        return number
    return plain(response) if 0 < len(response.split()) <= 4 else None


def _given_first(response: str, question: str) -> list[str]:
    """What the first line sets apart, unless that is a title or the question's own topic."""
    line = response.strip().partition("\n")[0]
    spans = [] if line.startswith(("#", "**")) else marked(f"{line}\n\n")
    return [span for span in spans if _folded(span) not in _folded(question)]


def _letter_in(span: str) -> str | None:
    if leading := _LEADING_LETTER.match(span):
        return "" if re.search(r" or \(?[A-J]\b", span) else leading[1].upper()
    if re.search(r"\b(?:wrong|incorrect)\b", ASIDE.sub("", span)):
        return None
    bracketed = [letter.upper() for letter in re.findall(r"\(([a-j])\)", span)]
    letters = set(_LETTER.findall(ASIDE.sub("", span)) or _LETTER.findall(span) or bracketed)
    return None if not letters else letters.pop() if len(letters) == 1 else ""


def _truth_in(span: str) -> bool | None:
    word = _TRUTH_WORD.search(span.lower())
    return _TRUTH[word[0]] if word else None


def _says(response: str, wanted: str) -> bool:
    """A text counts where it is marked as the answer or else in the first or last sentence."""
    if (box := boxed(response)) is not None:
        return _squeezed(wanted) in map(_squeezed, (box, box.rpartition("=")[2]))
    prose = sentences(response)
    spans = marked(response)
    target = _folded(wanted)
    # Bold may stress other words too, so the first counts as well as the last.
    spans = spans[:1] if declared(response) else spans[:1] + spans[-1:]
    named = rf"(?<![\w-])(?<! or ){re.escape(target)}(?![\w+#-]| or | is (?:not|wrong|incorrect))"
    return _folded(plain(response)) == target or any(
        _squeezed(span) == _squeezed(wanted) or re.search(named, _folded(DENIED.sub("", span)))
        for span in spans or prose[:1] + prose[-1:]
    )


def _squeezed(text: str) -> str:
    return _folded(text.strip()).replace(" ", "")


def _folded(text: str) -> str:
    """Without case, accents or an opening article."""
    letters_and_accents = unicodedata.normalize("NFD", text.casefold())
    return re.sub(r"^(?:the|an?) |[\u0300-\u0328]", "", letters_and_accents)
