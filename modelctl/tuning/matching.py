"""Whether a response gives the expected answer: a number, a choice's letter or a short text."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

from modelctl.tuning.statements import marked, plain, sentences

T = TypeVar("T")

_NUMBER = re.compile(
    r"(?<![A-Za-z\d^.])-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})"
    r"(?:e[-+]?\d{1,2}(?!\d)|/[1-9]\d{0,99})?"
)
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty"""
_IN_WORDS = {word: str(value) for value, word in enumerate(_SMALL.split())}
_WORD = re.compile(rf"(?<![\w-])(?:{'|'.join(_IN_WORDS)})(?![\w-]| hundred| thousand)", re.I)
# "A" and "I" before a word are English, unless that word shows them to be a choice.
_LETTER = re.compile(r"(?<![\w'°])(?:[B-HJ]|[AI](?! (?!is\b|or\b|and\b|because\b)[a-z]))(?![\w'])")
_LEADING_LETTER = re.compile(r"(?:option |choice )?\(?([A-J])(?:[).:]|$)", re.I)
_DENIED = re.compile(r"(?:\bnot|n't|\brather than|\binstead of) [^,;]*?(?=[,;]| but\b|$)", re.I)
_TRUTH = {"yes": True, "true": True, "no": False, "false": False}
_FORMULA = re.compile(r"\d ?(?:\^|\\(?:sqrt|pi|times|cdot)|[+*\u00d7\u221a\u03c0])|\\sqrt")
_ASIDE = re.compile(r" \(.*\)$|,? (?:because|since|which)\b.*")


def matches(response: str, expected: str | float, question: str = "") -> bool:
    wanted = plain(str(expected))
    if "\\boxed" in wanted or "####" in wanted:
        wanted = next(iter(marked(str(expected))), wanted)
    if _NUMBER.fullmatch(digits := wanted.rstrip("% ")):
        given = _final_number(response, question)
        return given is not None and _same_number(given, digits)
    if letter := re.fullmatch(r"\(?([A-J])\)?", wanted, re.I):
        return _final(response, _letter_in) == letter[1].upper()
    if wanted.lower() in _TRUTH:
        opening = _truth_in(" ".join(sentences(response)[:1]).partition(" ")[0])
        stated = _final(response, _truth_in) if opening is None or marked(response) else opening
        return stated == _TRUTH[wanted.lower()]
    return _says(response, wanted)


def agree(response: str, other: str, question: str = "") -> bool:
    """Whether `response` gives the same final answer as `other`."""
    if _folded(plain(response)) == _folded(plain(other)):
        return True
    for one, another in ((other, response), (response, other)):
        if (final := _final_answer(one, question)) is not None:
            return matches(another, final, question)
    return False


def _final_answer(response: str, question: str) -> str | None:
    """A response's answer as a row would give it. None if it cannot be told from the prose."""
    statement = next(iter(marked(response)), None)
    if letter := _LEADING_LETTER.match(statement or plain(response)):
        return letter[1]
    opening = re.split(r"[,.!]", statement or plain(response))[0]
    if opening.lower() in _TRUTH:
        return opening
    if statement and not _NUMBER.search(statement):
        return statement
    if _NUMBER.search(response) and (number := _final_number(response, question)):
        return number
    return plain(response) if 0 < len(response.split()) <= 4 else None


def _final(response: str, find: Callable[[str], T | None]) -> T | None:
    """From the surest statement in which `find` finds anything, else from the last sentence."""
    spans = [*marked(response), *reversed(sentences(response))]
    found = (find(_DENIED.sub("", span)) for span in spans)
    return next((each for each in found if each is not None), None)


def _final_number(response: str, question: str) -> str | None:
    given = set(_NUMBER.findall(plain(question)))
    statements = marked(response)

    def number_in(span: str) -> str | None:
        span = _ASIDE.sub("", span)
        if re.search(r"\d\W* or \W*\d", span):
            return ""  # A hedge is no answer.
        _, equals, result = span.rpartition("=")
        if span in statements and _FORMULA.search(result):
            return ""  # The 2 of 2^10 is not its value.
        numbers: list[str] = _NUMBER.findall(result)
        # In "12 apples are left in the 3 baskets", the question has given the 3.
        fresh = [number for number in numbers if number not in given] or numbers
        if not fresh:
            return None
        return numbers[0] if equals else fresh[0 if span in statements else -1]

    found = _final(response, number_in)
    if found is None:
        found = _final(_WORD.sub(lambda word: _IN_WORDS[word[0].lower()], response), number_in)
    return found or None


def _same_number(given: str, wanted: str) -> bool:
    """Equal, or a fraction and its decimals to three places or more."""
    gap = abs(_value(given) - _value(wanted))
    places = max(len(text.partition(".")[2]) for text in (given, wanted))
    return gap == 0 or ("/" in given + wanted and places >= 3 and gap * 10**places <= 0.5)


def _value(number: str) -> Fraction:
    above, _, below = number.replace(",", "").partition("/")
    return Fraction(above) / Fraction(below or 1)


def _letter_in(span: str) -> str | None:
    if leading := _LEADING_LETTER.match(span):
        return "" if re.search(r" or \(?[A-J]\b", span) else leading[1].upper()
    if re.search(r"\b(?:wrong|incorrect)\b", _ASIDE.sub("", span)):
        return None
    bracketed = [letter.upper() for letter in re.findall(r"\(([a-j])\)", span)]
    letters = set(_LETTER.findall(_ASIDE.sub("", span)) or _LETTER.findall(span) or bracketed)
    return None if not letters else letters.pop() if len(letters) == 1 else ""


def _truth_in(span: str) -> bool | None:
    words = [word for word in re.findall(r"\w+", span.lower()) if word in _TRUTH]
    return _TRUTH[words[0]] if words else None


def _says(response: str, wanted: str) -> bool:
    """A text counts where it is marked as the answer or else in the first or last sentence."""
    prose = sentences(response)
    spans = marked(response)
    target = _folded(wanted)
    if "\\boxed" in response and spans:
        return _squeezed(wanted) in map(_squeezed, (spans[0], spans[0].rpartition("=")[2]))
    # Bold may stress other words too, so the first counts as well as the last.
    spans = spans[:1] if "answer" in response.lower() else spans[:1] + spans[-1:]
    named = rf"(?<![\w-])(?<! or ){re.escape(target)}(?![\w+#-]| or | is (?:not|wrong|incorrect))"
    return _folded(plain(response)) == target or any(
        _squeezed(span) == _squeezed(wanted) or re.search(named, _folded(_DENIED.sub("", span)))
        for span in spans or prose[:1] + prose[-1:]
    )


def _squeezed(text: str) -> str:
    return _folded(text.strip()).replace(" ", "")


def _folded(text: str) -> str:
    return re.sub(r"^(?:the|an?) ", "", text.casefold())
