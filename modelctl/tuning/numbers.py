"""Read the quantities that a statement gives as its answer, and compare two by value."""

import re
from fractions import Fraction
from string import ascii_lowercase
from typing import NamedTuple

from modelctl.tuning.statements import asserted, plain
from modelctl.tuning.symbols import is_changed
from modelctl.tuning.units import Unit, leading_unit, unit_asked_for

_LONGEST_CLAUSE = 600
_PERCENT = Fraction(1, 100)
_SCALES = dict.fromkeys(("%", "percent", "per cent"), _PERCENT) | {
    name: Fraction(1000**power)
    for power, name in enumerate(("thousand", "million", "billion", "trillion"), 1)
}
_SCALES |= {"dozen": Fraction(12), "hundred": Fraction(100)}
NUMBER = re.compile(
    r"(?<![A-Za-z\d^._])(?P<digits>-?(?:\d{1,99} \d{1,2}/[1-9]\d?(?!\d)"
    r"|(?:(?:\d{1,3}(?:,\d{3}){1,33}(?!\d)|\d{1,99}+)(?:\.\d{1,99})?|\.\d{1,99})"
    r"(?:[eE][-+]?\d{1,2}(?!\d)|/[1-9]\d{0,99}(?![\d.,]\d))?))(?!\d)"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)})(?![a-z]))?"
)

_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "half third quarter fifth sixth seventh eighth ninth tenth"
_VALUES = {word: value for value, word in enumerate(_ONES.split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
_DIVISORS = {word: value for value, word in enumerate(_PARTS.split(), 2)} | {"fourth": 4}
_BELOW_TWENTY = "|".join(_ONES.split())
_SMALL = rf"(?:(?:{'|'.join(_TENS.split())})(?:[- ](?:{_BELOW_TWENTY}))?|{_BELOW_TWENTY})\b"
_HUNDREDS = rf"{_SMALL}(?: hundred(?: (?:and )?{_SMALL})?)?"
_IN_WORDS = re.compile(rf"(?<![\w-]){_HUNDREDS}(?: thousand,? (?:and )?{_HUNDREDS})?", re.I)
_PART = re.compile(rf"\b(\d+|an?(?= half))[- ]({'|'.join(_DIVISORS)})s?\b(?! grade)")
_ONE_AS_PRONOUN = re.compile(r"\b(?:the|this|that|each|no|which|any) one\b|\bone (?=of|can)", re.I)

_OPERATOR_BEFORE = re.compile(
    r"(?:[*/^\u00d7÷\u221a±<>≤≥≠]|\\(?!approx|q?quad)[a-z]+|\b(?:sqrt|log|ln|sin|cos|tan|root of)"
    r"|(?:\b[b-z]|[\d)}π]) ?[-+]) ?[{(]?-?$|\d:$|[{(]$(?<!\s\()"
)
_OPERATOR_AFTER = re.compile(
    r" ?(?:[*^\u00d7÷\u221aπ±<>≤≥]|\\(?!approx|Omega|q?quad)[a-z]|[-+] ?(?:[\d\\(√]|[b-z]\b)"
    r"|(?:pi|squared|cubed|factorial|sqrt)\b)|:\d|/[\\(\dπ√]|[(}_]|/?[a-fi-knp-rt-z]\b"
)
_VAGUE = re.compile(
    r"between \S*\d\S* and \S*\d|^(?:at (?:most|least)|(?:more|less|fewer) than|up to) -?\d"
    r"|\b(?:is|are|be) (?:(?:more|less|fewer|greater) than|over|under) -?\d|\d or (?:more|less)"
)
_EITHER = re.compile(r"\d\S*(?: \w+)? or (?:\w ?= ?|maybe |possibly )?-?\d")
_TWO_SOLUTIONS = re.compile(r"\b(\w) ?= ?[^\s=]+(?: and \w|, \1) ?=[^=]*$")
_COMPOUND = re.compile(
    r"-?[\d./]+(?: \w{1,2})? (?:to|by|of|over|plus|minus|remainder|R|%|times[a-z ]*) \d|\d+,\d\d?\b"
)
_SUFFIX = re.compile(r"^(?:st|nd|rd|th|[-/][a-z]{3,})\b")
# A short unit that touches its number may be a product, and so may letters set apart: 2mg, 2 m g.
_UNIT_OR_VARIABLES = re.compile(
    r"(?!(?:[cmk]m|kg|m[lL]|ft|lb|oz|hr|Hz|[KMGT]B|m/s)\b)[/A-Za-z]?[A-Za-z]\b| [A-Za-z] [A-Za-z]$"
)
_SHORT_WORDS = "a|I|an|as|at|be|by|do|go|he|if|in|is|it|me|my|no|of|on|or|so|to|up|us|we"
_NO_WORD = re.compile(
    rf"[A-Za-z\u0391-\u03c9]| (?!(?:{_SHORT_WORDS}) |[ap]m\b|\w+['-]\w{{3}})"
    r"(?:[A-Za-z\u0391-\u03c9]{1,2}|[b-df-hj-np-tv-xz]+|[a-z][A-Z]+)\b"
)
_UNKNOWN_UNIT = re.compile(r" (?:[a-z]{3,}s|μ\w+|[a-z]?[A-Z][a-z]?)\b")
_NEW_CLAUSE = re.compile(
    r"\b(?:so|therefore|thus|hence|leaving|making|which|giving us|total of)\b", re.I
)
_CIRCUMSTANCE = re.compile(
    r"\b(?:(?:after|when|if|before)\b(?:(?! is | are | has | have )[^,])*"
    r"|(?:for|in|over|with|at|per|from|than|among|into|across|on|of|by|every|all)"
    r"(?: the| all| her| his| their| these| those| each)? )$",
    re.I,
)


class Quantity(NamedTuple):
    value: Fraction
    scale: Fraction
    """What a percent sign or a word such as "million" multiplies the value by."""
    unit: Unit | None
    digits: str
    text: str
    """All of it as it was written, with its unit."""
    following: str
    is_changed: bool
    """A symbol may make another value of it, as in 5! or ¬5."""
    may_be_product: bool
    """The letters after it may be variables, as in 2g or 4 xy."""

    @property
    def is_fragment(self) -> bool:
        """Say whether `text` leaves out a symbol or letters that may belong to the number."""
        return self.is_changed or (self.may_be_product and not self.unit)


class StatedNumbers(NamedTuple):
    """What one statement gives as a number."""

    quantities: list[Quantity]
    """There are several where the wording does not show which is the answer."""
    is_formula: bool = False
    """Its numbers are only parts of a formula, as in 2^10."""


def whole_quantity(text: str) -> Quantity | None:
    """Read a text that is one number and perhaps its unit or noun, such as "12 apples"."""
    text = re.sub("^- ", "-", plain(text))
    if not (number := NUMBER.match(text)) or _is_operand(number):
        return None
    quantity = _quantity(number)
    is_whole = re.fullmatch(r"(?:st|nd|rd|th)?(?: (?!and\b|or\b)[a-z]{3,})*", quantity.following)
    return quantity if is_whole and not quantity.is_fragment else None


def numbers_in(text: str) -> set[str]:
    return {number[0] for number in NUMBER.finditer(_in_digits(plain(text)))}


def read_numbers(statement: str, question: str, *, declared: bool) -> StatedNumbers | None:
    """Find the answer among a statement's numbers. None means that it has no number."""
    text = _in_digits(asserted(statement))
    if _VAGUE.search(text):
        return StatedNumbers([])
    if _EITHER.search(text):  # "3/5 or 0.6" is one answer, and "5 or 6" is none.
        options = [_quantity(number) for number in list(NUMBER.finditer(text))[-2:]]
        return StatedNumbers(options[:1] if len({q.value * q.scale for q in options}) == 1 else [])
    clauses = [clause for clause in _NEW_CLAUSE.split(text) if NUMBER.search(clause)]
    if not clauses:
        has_symbols = re.search(r"\\(?:sqrt|pi|infty|d?frac)|[√π∞^]", text)
        return StatedNumbers([], is_formula=True) if has_symbols else None
    *before, result = clauses[0 if declared else -1].split("=")
    exact, *rounded = re.split(r"≈|\\approx", result[-_LONGEST_CLAUSE:])
    found = list(NUMBER.finditer(exact))
    free = [number for number in found if not _is_operand(number)]
    approximations = [_quantity(n) for each in rounded for n in NUMBER.finditer(each)][:1]
    if not free or (before and _is_operand(found[0])):
        has_value = found or rounded or before
        return StatedNumbers(approximations, is_formula=True) if has_value else None
    if _TWO_SOLUTIONS.search(text) or _COMPOUND.match(exact.strip()):
        return StatedNumbers([], is_formula=True)
    if before or (declared and free[0].start() == 0 and not re.search(r"(?:,| and) -?\d", exact)):
        return StatedNumbers([_quantity(free[0])])
    # The 30 of "2 hours and 30 minutes" has been read with the 2.
    ends = [len(exact) - len(_quantity(number).following) for number in free]
    free = [n for n, end in zip(free, [0, *ends], strict=False) if n.end() > end]
    # In "12 apples are left in the 3 baskets", the 3 is a circumstance, and the question gave it.
    given = numbers_in(question)
    free = [n for n in free if not _CIRCUMSTANCE.search(exact[: n.start()][-80:])] or free
    free = [number for number in free if number[0] not in given] or free
    if len(free) > 1 and re.search(r"\b(?:is|equals|then) $", exact[: free[-1].start()]):
        free = free[-1:] if " and " not in exact[free[0].end() : free[-1].start()] else free
    return StatedNumbers([_quantity(number) for number in free])


def same_quantity(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    """Compare by value, across units. None means that it depends on what was meant."""
    if given.is_changed:
        return None
    verdict = _same_value(given, wanted, question)
    doubtful = [each for each in (given, wanted) if each.may_be_product]
    if not verdict or not doubtful:
        return verdict
    # The letter of 5m is a unit if the other side, or the question, surely has such a unit.
    units = (given.unit, wanted.unit or unit_asked_for(question))
    if not (units[0] and units[1] and units[0].per_one(units[1])):
        return None
    return len(doubtful) == 1 or units[0] == units[1] or None


def _same_value(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    value, target = given.value * given.scale, wanted.value * wanted.scale
    if given.unit and wanted.unit:
        factor = given.unit.per_one(wanted.unit)
        if factor is None and value == target and " per " in given.text:
            return None  # "30 miles per day" may answer a question about each day's miles.
        return factor is not None and value * factor == target
    if wanted.unit and value == target and _UNKNOWN_UNIT.match(given.following):
        return None
    if given.unit and (asked := unit_asked_for(question)) and (factor := given.unit.per_one(asked)):
        value *= factor
    if value == target:
        return True
    if given.value == wanted.value and (given.scale == 1) != (wanted.scale == 1):
        return _scale_is_understood(given.scale * wanted.scale, given.value, question)
    return _is_rounded(given, target, wanted) or _is_rounded(wanted, value, given)


def _scale_is_understood(scale: Fraction, value: Fraction, question: str) -> bool | None:
    """Say whether 25 can stand for 25%, or 3 for 3 million."""
    if scale == _PERCENT:
        return value > 1 or bool(re.search(r"percent|in %", question, re.I))
    name = next(name for name, each in _SCALES.items() if each == scale)
    if re.search(rf"(?:in|many) {name}", question, re.I):
        return True
    return None if name in question else False


def _is_rounded(decimal: Quantity, exact: Fraction, other: Quantity) -> bool:
    """Accept a fraction's decimals, if there are three significant digits or more."""
    _, point, places = decimal.digits.partition(".")
    if "/" not in other.digits or not places.isdigit():
        return False
    significant = decimal.digits.replace(point, "").lstrip("-0")
    gap = abs(decimal.value - exact / decimal.scale)
    return len(significant) >= 3 and gap <= Fraction(1, 2 * 10 ** len(places))


def _quantity(number: re.Match[str]) -> Quantity:
    """Read a number with its unit and any smaller units after it."""
    value, scale = _value(number["digits"]), _SCALES.get(number["scale"], Fraction(1))
    before, after = number.string[: number.start()], number.string[number.end() :]
    unit, rest = leading_unit(after)
    while unit and (more := NUMBER.match(re.sub(r"^,? (?:and )?", "", rest))):
        smaller, after = leading_unit(more.string[more.end() :])
        if not smaller or not (factor := smaller.per_one(unit)) or factor >= 1:
            break
        value, rest = value + _value(more["digits"]) * factor, after
    # Units are respelled as they are read, so the rest is only known to be as many words long.
    words = number.string[number.start() :].split()
    text = " ".join(words[: len(words) - len(rest.split())] or words[:1]) if unit else number[0]
    beyond = _SUFFIX.sub("", rest)
    changed = before == "- " or is_changed(re.sub(r"(?<!\S)[#+¥₹]$", "", before), beyond)
    doubtful = bool(unit and _UNIT_OR_VARIABLES.match(after))
    if _may_be_variables(beyond):
        unit, doubtful = None, True
    return Quantity(value, scale, unit, number["digits"], text, rest, changed, doubtful)


def _may_be_variables(text: str) -> bool:
    """Say whether a text begins with letters that make no word, such as "xy" or "abc"."""
    run = re.match(r" ([a-z]{3,})", text.lower())
    return bool(_NO_WORD.match(text) or (run and run[1] in ascii_lowercase))


def _value(digits: str) -> Fraction:
    whole, _, rest = digits.replace(",", "").lstrip("-").rpartition(" ")
    above, _, below = rest.partition("/")
    size = Fraction(whole or 0) + Fraction(above) / Fraction(below or 1)
    return -size if digits[0] == "-" else size


def _is_operand(number: re.Match[str]) -> bool:
    """Say whether a number is part of something larger, as the 2 is in 2^10, x/2 or 2:3."""
    text, (start, end) = number.string, number.span()
    before = _OPERATOR_BEFORE.search(text, max(0, start - 12), start)
    subtracted = number[0][0] == "-" and re.search(r"[\d)}]$", text[:start])
    return bool(before or subtracted or _OPERATOR_AFTER.match(text, end))


def _in_digits(text: str) -> str:
    """Rewrite numbers that are given in words, such as "minus two and a half"."""
    text = _IN_WORDS.sub(lambda words: str(_spelled(words[0])), _ONE_AS_PRONOUN.sub("it ", text))
    text = _PART.sub(lambda p: f"{p[1] if p[1].isdigit() else 1}/{_DIVISORS[p[2]]}", text)
    text = re.sub(r"(?i)^(?:exactly |about )?half\b|(?<=\bis )half$", "1/2", text)
    text = re.sub(r"\b(an|\d+) (\w+) and 1/2", r"\1.5 \2", text).replace("an.5", "1.5")
    text = re.sub(r"(?<=\bis )(\d+) in (\d+)$", r"\1/\2", text)
    text = re.sub(r"(?<=\d) and (?=\d/\d\b)", " ", text)
    text = re.sub(r"\b(\d+) out of (\d+)\b(?! [a-z])", r"\1/\2", text)
    return re.sub(r"(?<!\d )\b(?:negative|minus) (?=\d)", "-", text, flags=re.I)


def _spelled(words: str) -> int:
    thousands = total = 0
    for word in re.findall(r"\w+", words.lower()):
        if word == "thousand":
            thousands, total = total, 0
        else:
            total = total * 100 if word == "hundred" else total + _VALUES.get(word, 0)
    return 1000 * thousands + total
