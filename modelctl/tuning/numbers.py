"""Finding the number that a response ends on, and comparing two numbers by value."""

import re
from fractions import Fraction

from modelctl.tuning.statements import ASIDE, boxed, final, marked, plain

_SCALES = {"%": "0.01", "percent": "0.01", "thousand": "1e3", "million": "1e6", "billion": "1e9"}
_SCALE = rf" ?({'|'.join(_SCALES)})(?![a-z])"
NUMBER = re.compile(
    r"(?<![A-Za-z\d^.])-?(?:\d{1,99} \d{1,2}/[1-9]\d?(?!\d)"
    r"|(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,99})(?:\.\d{1,99})?|\.\d{1,99})"
    r"(?:[eE][-+]?\d{1,2}(?!\d)|/[1-9]\d{0,99})?)"
    rf"(?: ?(?:{'|'.join(_SCALES)})(?![a-z]))?"
)
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty"""
_IN_WORDS = {word: str(value) for value, word in enumerate(_SMALL.split())}
_WORD = re.compile(rf"(?<![\w-])(?:{'|'.join(_IN_WORDS)})(?![\w-]| hundred)", re.I)
_OPERATOR_BEFORE = re.compile(
    r"(?:[*/^\u00d7\u221a±]|\\(?:pm|times|cdot|sqrt|log|ln|sin|cos|tan)"
    r"|(?:\b[b-z]|[\d)}]) ?[-+]) ?[{(]?$|\d:$"
)
_OPERATOR_AFTER = re.compile(
    r" ?(?:[*^\u00d7\u221a\u03c0]|\\(?:sqrt|pi|times|cdot)|[-+] ?(?:[\d\\(]|[b-z]\b))|:\d|/\\"
)
_TERM_OR_LIST = re.compile(r"#[a-z]\b(?!.*=)|#(?:,| and) ?(?:\w ?= ?)?#")
"""In a box whose numbers are each written as #."""


def final_number(response: str, question: str) -> str | None:
    if (box := boxed(response)) is not None:
        if _TERM_OR_LIST.search(NUMBER.sub("#", box)):
            return None
        return _number_in(_in_digits(box) if box.isalpha() else box, set(), stated=True) or None
    given = set(NUMBER.findall(_in_digits(plain(question))))
    statements = marked(response)

    def number_in(span: str) -> str | None:
        return _number_in(span, given, stated=span in statements)

    found = final(response, number_in)
    if found is None:
        found = final(_in_digits(response), number_in)
    return found or None


def same_number(given: str, wanted: str) -> bool:
    """Equal, or a fraction and its decimals to three places or more."""
    (one, its_scale), (other, other_scale) = _value(given), _value(wanted)
    # The question may have asked for a percentage, or for millions, so 25% is both 25 and 0.25.
    gaps = [abs(one * its_scale - other * other_scale)]
    if 1 in (its_scale, other_scale):
        gaps.append(abs(one - other))
    places = max(map(len, re.findall(r"\.(\d+)", f"{given} {wanted}")), default=0)
    rounded = "/" in given + wanted and places >= 3
    return min(gaps) <= (Fraction(1, 2 * 10**places) if rounded else 0)


def _number_in(span: str, given: set[str], *, stated: bool) -> str | None:
    """None if there is no number, and "" if there is one that is no answer."""
    span = ASIDE.sub("", span)
    if re.search(r"\d\W* or \W*\d", span):
        return ""
    _, equals, result = span.rpartition("=")
    found = list(NUMBER.finditer(result))
    numbers = [number[0] for number in found if not _is_operand(number)]
    if not numbers:
        return "" if found else None
    if equals or (stated and result.startswith(numbers[0])):
        return "" if _is_operand(found[0]) else numbers[0]
    # In "12 apples are left in the 3 baskets", the question has given the 3.
    fresh = [number for number in numbers if number not in given] or numbers
    return fresh[0 if stated else -1]


def _is_operand(number: re.Match[str]) -> bool:
    """The 2 of 2^10, x/2 or 2:3 is not its value."""
    text, (start, end) = number.string, number.span()
    before = _OPERATOR_BEFORE.search(text, max(0, start - 10), start)
    return bool(before or _OPERATOR_AFTER.match(text, end))


def _in_digits(text: str) -> str:
    return _WORD.sub(lambda word: _IN_WORDS[word[0].lower()], text)


def _value(number: str) -> tuple[Fraction, Fraction]:
    """Its digits' value, and what a word or a percent sign multiplies that by."""
    digits, *scale = re.split(_SCALE, number.replace(",", ""))
    whole, _, rest = digits.lstrip("-").rpartition(" ")
    above, _, below = rest.partition("/")
    size = Fraction(whole or 0) + Fraction(above) / Fraction(below or 1)
    return -size if digits[0] == "-" else size, Fraction(_SCALES[scale[0]] if scale else 1)
