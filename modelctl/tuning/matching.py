"""Judge a response against the expected answer, or against another response.

A verdict is True, False, or None for an answer that cannot be judged. The rules say None rather
than guess, since an error in either direction can move a recommendation.
"""

import json
import re
from collections.abc import Iterator

from modelctl.tuning import statements, words
from modelctl.tuning.formulas import formula_in, looks_like_formula, same_formula
from modelctl.tuning.numbers import (
    NUMBER,
    Quantity,
    StatedNumbers,
    numbers_in,
    read_numbers,
    same_quantity,
    whole_quantity,
)
from modelctl.tuning.statements import plain, unanimous

_CODE_OR_JSON = re.compile(r'```|\{\s*"')
_LONGEST_SHORT_ANSWER = 4  # words


def matches(response: str, expected: str | float, question: str = "") -> bool | None:
    """Say whether a response gives the expected number, formula, letter or short text."""
    if not response.strip():
        return False
    response, wanted = statements.readable(response), str(expected)
    question = statements.readable(question[-statements.LOOKED_AT :])
    if "\\boxed" in wanted or "####" in wanted:  # The row holds a whole worked solution.
        wanted = next(iter(statements.declared(wanted)), wanted)
    verdict = _judged(response, wanted, question)
    if afterwards := statements.second_thoughts(response):
        revised = _judged(afterwards, wanted, question)
        if not statements.declared(afterwards):
            return unanimous([verdict, revised])
        response, verdict = afterwards, revised
    if verdict and words.squeezed(plain(response)) != words.squeezed(plain(wanted)):
        return None if statements.is_unsure(response, f"{question} {wanted}") else True
    return verdict


def agree(response: str, unlimited: str, question: str = "") -> bool | None:
    """Say whether two responses give the same final answer. Essays and code cannot be judged."""
    if not unlimited.strip():
        return None  # There is nothing to agree with.
    if response.split() == unlimited.split():
        return True
    if not response.strip():
        return False
    pairs = ((unlimited, response), (response, unlimited))
    answers = [(_final_answer(statements.readable(one), question), other) for one, other in pairs]
    verdicts = {matches(other, answer, question) for answer, other in answers if answer} - {None}
    if len(verdicts) == 1:
        return verdicts.pop()
    data = [_json_values(each) for each in (response, unlimited)]
    return data[0] == data[1] if any(data) else None


def _judged(response: str, wanted: str, question: str) -> bool | None:
    text = plain(wanted)
    if not words.squeezed(text).strip("-"):  # The answer is only punctuation, such as "$".
        return response.strip() == wanted.strip() or None
    is_variable = re.fullmatch(r"\$?[eik-z]\$?", wanted)
    if is_variable and (verdict := _gives_variable(response, text)) is not None:
        return verdict
    if letter := re.fullmatch(r"\(?([A-J])\)?", text, re.I):
        return words.same_choice(response, letter[1].upper(), question)
    if text.lower() in words.TRUTH:
        return words.same_truth(response, words.TRUTH[text.lower()], question)
    quantity = whole_quantity(wanted)
    if not (quantity or looks_like_formula(wanted)):
        return words.same_text(response, text, question)
    if statements.is_unfinished(response):
        return False
    if quantity:
        return _gives_quantity(response, quantity, wanted, question)
    return _gives_formula(response, wanted)


def _gives_quantity(response: str, wanted: Quantity, written: str, question: str) -> bool | None:
    signs = [set(re.findall(r"[€£¥]|\$(?=\d)", each)) for each in (written, response)]
    if all(signs) and not signs[0] & signs[1] and written.count("$") < 2:
        return None
    if written.lstrip("\\").startswith("$") and written.count("$") == 1:
        wanted = whole_quantity(f"{written} dollars") or wanted
    as_formula = str(wanted.value * wanted.scale) + "°" * wanted.text.endswith("°")
    as_formula = written if wanted.may_be_product else as_formula
    box = statements.boxed(response)
    if box is not None:
        value = re.sub(r"^[^=,]*=(?!.*=)", "", plain(box))
        if given := whole_quantity(value):
            return same_quantity(given, wanted, question)
        if looks_like_formula(box):
            return same_formula(box, as_formula)

    def judged(statement: str, reading: StatedNumbers) -> bool | None:
        verdicts = [same_quantity(each, wanted, question) for each in reading.quantities]
        if not reading.is_formula or True in verdicts:
            return unanimous(verdicts or [False])
        formula = formula_in(statement)
        # A bare number here is a fragment of something in words, such as "12 squared".
        is_whole = formula and not whole_quantity(formula)
        return same_formula(formula, as_formula) if formula and is_whole else None

    declared = statements.declared(response)
    for statement in [box] if box else statements.candidates(response):
        if reading := read_numbers(statement, question, declared=statement in declared):
            readings = [(statement, reading), *_rivals(response, statement, question)]
            return unanimous(judged(*each) for each in readings)
    return False if box else None


def _rivals(response: str, statement: str, question: str) -> Iterator[tuple[str, StatedNumbers]]:
    """Find another new number at either end of a response that does not declare its answer."""
    stands_alone = response.startswith(f"{statement.strip()}\n\n") and whole_quantity(statement)
    if statements.declared(response) or stands_alone or re.search(r"\btotal\b", statement):
        return
    ends = statements.ends(response)
    for other in ends[-1:] if statements.emphasised(response) else ends:
        is_new = statement not in other and numbers_in(other) - numbers_in(question)
        if is_new and "=" not in other and (found := read_numbers(other, question, declared=False)):
            yield other, found


def _gives_variable(response: str, letter: str) -> bool | None:
    """Judge a lone letter as mathematics, if that is how the response answers."""
    given = statements.boxed(response) or formula_in("".join(statements.candidates(response)[:1]))
    if not given or words.LEADING_LETTER.match(plain(given).replace(letter, "")):
        return None
    return same_formula(given, letter)


def _gives_formula(response: str, wanted: str) -> bool | None:
    if box := statements.boxed(response):
        if words.squeezed(plain(box)) == words.squeezed(plain(wanted)) and "\\text" in box:
            return True
        return False if re.fullmatch(r"\\text\{[A-Za-z ]{4,}\}", box) else same_formula(box, wanted)
    formulas = map(formula_in, statements.candidates(response))
    formula = next(filter(None, formulas), None)
    return same_formula(formula, wanted) if formula else None


def _final_answer(response: str, question: str) -> str | None:
    """Return a response's answer as a row would give it, if one stands out from the prose."""
    response = statements.second_thoughts(response) or response
    declared = statements.declared(response)
    if _CODE_OR_JSON.search(response) and not declared:
        return None
    prose = statements.sentences(response)
    if not prose:
        return None
    # Two essays do not agree by sharing a heading, or a number somewhere in them.
    topical = [prose[-1]] if response.lstrip().startswith(("#", "**")) else [prose[0], prose[-1]]
    stressed = [
        span
        for span in statements.emphasised(response)
        if any(span.strip() in each for each in topical)
        and words.folded(plain(span)) not in words.folded(question)
    ]
    statement = next(iter(declared or stressed[::-1]), None)
    if letter := words.LEADING_LETTER.match(plain(statement or response)):
        return letter[1]
    opening = re.split(r"[,.!]", plain(statement or response))[0]
    if opening.lower() in words.TRUTH:
        return opening
    if statement and (whole_quantity(statement) or looks_like_formula(statement)):
        return statement
    sentence = statement or prose[-1]
    is_short = statement is not None or len(response.split()) <= _LONGEST_SHORT_ANSWER
    reading = read_numbers(sentence, question, declared=bool(declared))
    if reading and reading.is_formula and not re.search(r"\d:\d\d", sentence):
        return formula_in(sentence)
    if reading and len(reading.quantities) == 1 and NUMBER.search(plain(sentence)):
        return None if reading.quantities[0].is_fragment else reading.quantities[0].text
    if is_short:
        return plain(sentence)
    # In "The capital of France is Paris", what follows the verb is the answer.
    named = re.search(r"\b(?:is|was|are|by) ([A-Z][\w'-]*(?: [A-Z][\w'-]*)*)$", plain(prose[0]))
    return named[1] if named and len(prose) <= 2 else None


def _json_values(text: str) -> list[object]:
    """Read a JSON answer, or tool calls, so that spacing and the order of keys do not matter."""
    for pieces in ([text], [line for line in text.splitlines() if line.startswith("{")]):
        try:
            values = [json.loads(piece) for piece in pieces]
            for value in values:
                if isinstance(value, dict) and isinstance(value.get("arguments"), str):
                    value["arguments"] = json.loads(value["arguments"])
        except (ValueError, RecursionError):
            continue
        return [value for value in values if isinstance(value, dict | list)]
    return []
