"""Judge answers that are words: a choice's letter, yes or no, or a name or short text."""

import re
import unicodedata

from modelctl.tuning import statements
from modelctl.tuning.statements import ASIDE, CONCLUSION, asserted, plain, unanimous
from modelctl.tuning.symbols import is_changed, unchanged

TRUTH = {"yes": True, "true": True, "no": False, "false": False}

# "A" and "I" before a word are English, unless that word shows them to be a choice.
_LETTER = re.compile(
    r"(?<![Vv]itamin )(?<!\d )\b(?:[B-HJ]|[AI](?! (?!is\b|or\b|and\b|because\b)[a-z]))"
    r"\b(?!'[a-z]| ?=)"
)
_NAMED_LETTER = re.compile(r"\b(?i:option|choice) \(?([A-J])\b|(?<!\w)\(([A-Ja-j])\)")
LEADING_LETTER = re.compile(
    r"(?:option |choice )?\(?([A-J])(?:\)(?![^\w\s.,:])|[.:](?!\w)|$| - (?=\S{3}|\w+ \w\w))", re.I
)
_SEVERAL_LETTERS = re.compile(
    r"(?<![\w'])[A-J]\)?(?:,| or| and| &|/) ?(?:option )?\(?[A-J](?![\w'])(?! is)"
)
_OPTION = re.compile(r"(?:^|\s)\(?([A-J])[).:] +(.+?)(?=,?\s+\(?[A-J][).:] |$)", re.M)
_TRUTH_WORD = re.compile(r"\b(?:yes|true|false|no(?! \w|-))\b")
_NEGATION = re.compile(r"\b(?:not|never|no|cannot)\b|n't")
_DOUBT = re.compile(r"\b(?:whether|but|if|may|might|could|depends|sure|unclear|know|determine)\b")
_PICKS = re.compile(
    r"(?<!not )\b(?:correct|right|best|choose|pick|select|go with|leaves|the answer)\b", re.I
)
_GOES_ON = re.compile(r"(?:It|Its|He|His|She|Her|They|Their|This|These)\b(?! is [A-Z])")
_LINKS = re.compile(r"\b(?:is|are|was|were|be|by)\b|'s |:")
_NEXT_CLAUSE = re.compile(r",? but |; |, though |, and (?=\w+ (?:is|was) )| and (?=[a-z]+ed \w)")
_COMPARED = re.compile(
    r"\b(?:than|near|after|behind|followed by|(?:north|south|east|west|ahead) of|formerly"
    r"|previously|used to be|replac(?:ed|ing)|(?:confused|mistaken) (?:with|for)) "
    r"(?:(?! is | was )[^,;])*"
    r"|\bfrom [^,;]*?(?= to )"
)
_ACCENTS = re.compile(r"(?<=[\w\u0300-\u0328]\w)[\u0300-\u0328]+|[\u0300-\u0328]+(?=\w)")
_DESCRIPTION = re.compile(r"(\b(?:is|was|by) [^,]+), (?:an?|located|with) [^,]*")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SMALL_WORDS = _words("""
    a an the is are was were be been being has have had do does did will would can it its it's this
    that that's of in on at by to from for with as and but so then who which what when where called
    named known indeed actually simply also now today here there they he she we you i not
    wrote won holds lies makes means became becomes gives gets itself
""")
_TITLES = _words("mount mt lake river sir dr president king queen planet element city ocean sea")
_QUALIFIERS = _words("new north south east west northern southern eastern western central great")


def same_choice(response: str, letter: str, question: str) -> bool | None:
    """Say whether the response picks this letter, or else gives the text of that option."""
    prose = statements.sentences(response)
    is_list = len(re.findall(r"^\W*[A-J][).:]", response, re.M)) > 2
    picks = [each for each in prose if _PICKS.search(each)]
    picks += filter(CONCLUSION.match, prose[-1:])
    # A letter in any other place may only be under discussion.
    leading = [each for each in prose[:1] if LEADING_LETTER.match(plain(each))]
    closing = [each for each in prose[-1:] if re.search(r"\b[A-J]\W*$|\([A-J]\)", each)]
    placed = [] if is_list else [*statements.emphasised(response), *leading, *closing]
    for places in (*([each] for each in statements.declared(response)), picks, placed):
        if picked := [letters for letters in map(_letters_in, places) if letters]:
            return unanimous(letters == {letter} for letters in picked)
        if any(_has_changed_letter(asserted(each)) for each in places):
            break  # "C#" is no choice, but may be the text of one.
    options = _OPTION.findall(question)
    given = [name for name, text in options if same_text(response, plain(text), question)]
    return unanimous(name == letter for name in given)


def _has_changed_letter(text: str) -> bool:
    return len(unchanged(_LETTER, text)) < len(_LETTER.findall(text))


def _letters_in(statement: str) -> set[str]:
    text = asserted(statement).partition("; ")[0]
    if _SEVERAL_LETTERS.search(text):
        return set() if re.search(r"\bare (?!correct|right|both)", text) else {"several"}
    if re.search(r"\b(?:wrong|incorrect|eliminated?|rules? out)\b", text):
        return set()
    if leading := LEADING_LETTER.match(text):
        return {leading[1].upper()}
    if re.search(r"(?:\bnot|n't) (?:the )?(?:correct|right|answer|true)", statement):
        return set()
    named = {(each[1] or each[2]).upper() for each in unchanged(_NAMED_LETTER, text)}
    in_brackets = re.findall(r" \(([A-Ja-j])\)$", plain(statement)) if text else []
    bare = {each[0] for each in unchanged(_LETTER, text)}
    return named or set(map(str.upper, in_brackets)) or bare


def same_truth(response: str, truth: bool, question: str) -> bool | None:
    """Say whether the response says yes or no as expected, in that word or by a plain statement."""
    prose = [plain(each).lower() for each in statements.sentences(response)]
    opening = re.findall(r"^(?:yes|no|true|false)(?! \w)\b", prose[0]) if prose else []
    if prose and re.match(r"(?:that(?:'s| is) )?(?:in)?correct(?:[,.]|$)", prose[0]):
        opening = ["no" if "incorrect" in prose[0].partition(",")[0] else "yes"]
    if opening and " but " in prose[0]:
        return None
    for statement in [*statements.declared(response), *opening, *statements.candidates(response)]:
        text = re.sub(r"(?:not|n't) true", " false", plain(statement).lower())
        said = {TRUTH[word[0]] for word in unchanged(_TRUTH_WORD, asserted(text))}
        if said and not _DOUBT.search(text):
            return said == {truth}
    # "91 is not prime" answers "Is 91 prime?"
    asked = _asked(question)
    topic, verdicts = _topic(asked), set()
    for clause in (ASIDE.sub("", each) for each in prose[:1] + prose[-1:]):
        if topic and topic <= _topic(clause) and not _DOUBT.search(clause) and "?" not in clause:
            extra = _topic(clause) - topic - {"number", "never", "cannot", "therefore", "thus"}
            if not extra and _order(asked, topic) == _order(clause, topic):
                verdicts.add(bool(_NEGATION.search(clause)) == bool(_NEGATION.search(asked)))
    return unanimous(each == truth for each in verdicts)


def same_text(response: str, wanted: str, question: str) -> bool | None:
    """Say whether the response gives this name or short text as its answer."""
    if squeezed(plain(response)) == squeezed(wanted):
        return True
    if (box := statements.boxed(response)) is not None:
        if squeezed(wanted) == squeezed(plain(box).rpartition("=")[2]):
            return True
        return False if re.search(r"[\d+^\\]", plain(box)) else _names(box, wanted, question)
    if declared := statements.declared(response):
        return _names(declared[0], wanted, question)
    if not (ends := statements.ends(response)):
        return False
    main = _nearest([ends[0], *(each for each in ends[1:] if not _GOES_ON.match(each))], question)
    stressed = [s for s in statements.emphasised(response) if not _topic(s) <= _topic(question)]
    places = [span for span in stressed if span in " ".join(main)][:1] or stressed[:1] or main
    verdict = unanimous(_names(each, wanted, question) for each in places)
    elsewhere = (_names(each, wanted, question) for each in (*stressed, *ends))
    return None if verdict is False and any(elsewhere) else verdict


def _nearest(texts: list[str], question: str) -> list[str]:
    """Keep the texts that share the most words with the question."""
    shared = [len(_topic(text) & _topic(question)) for text in texts]
    return [text for text, count in zip(texts, shared, strict=True) if count == max(shared)]


def _names(statement: str, wanted: str, question: str) -> bool | None:
    """Say whether a statement names the text itself, and not a longer name that contains it."""
    if squeezed(plain(statement)) == squeezed(wanted):
        return True
    if len(clauses := _NEXT_CLAUSE.split(asserted(statement))) > 1:
        nearest = _nearest([clause for clause in clauses if clause], question)
        return unanimous(_names(clause, wanted, question) for clause in nearest)
    # An aside may hold another name for the answer, as in "carbon dioxide (CO2)".
    aliases = re.findall(r"\w{3} \(([^()]*)\)(?![^\s.,;])", plain(statement))
    text = _without_accents(_DESCRIPTION.sub(r"\1", _COMPARED.sub("", asserted(statement))))
    if text and squeezed(wanted) in map(squeezed, aliases):
        return True
    words = re.findall(r"[^ -]+", folded(wanted))
    if not words:
        return None
    asks_who = bool(re.search(r"\bwho(?:m|se)?\b", question, re.I))
    essential = [word for word in words if word not in _TITLES | _topic(question)]
    if found := _find(words, text) or (essential and _find(essential, text)):
        if _find(words, _asked(question)) and " or " not in question:
            return None  # It may only be repeating the question.
        return _stands_alone(found, question, asks_who=asks_who)
    if any(number in text for number in re.findall(r"\d{2,}", wanted)):
        return None  # A date or a time may be in another notation.
    if len(words) > 1 and wanted.istitle() and (found := _find(words[-1:], text)):
        before = text[: found.start()].split()[-1:]
        if before and before[0].istitle() and before[0].lower() not in _SMALL_WORDS:
            return None if words[0] in text.lower() or before[0].endswith(".") else False
        is_surname = (asks_who or before == ["by"]) and words[0] not in _QUALIFIERS
        return _stands_alone(found, question, asks_who=True) if is_surname else None
    return False


def _find(words: list[str], text: str) -> re.Match[str] | None:
    name = r"[ -](?:[A-Z]\. )?".join(map(re.escape, words))
    plural = "s?" if len(name) > 3 else ""
    return re.search(rf"(?<![\w-]){name}{plural}(?![\w+#-]|'s)", text, re.I)


def _stands_alone(found: re.Match[str], question: str, *, asks_who: bool) -> bool | None:
    """Judge by the words on either side: "West Virginia" and "carbon dioxide" are other things."""
    head, tail = found.string[: found.start()], found.string[found.end() :]
    if head.endswith(" or ") or re.match(r",? or | is (?:wrong|incorrect)| is$", tail):
        return False
    if is_changed(head, tail):
        return None
    if re.match(r" and [A-Z]|, \w+(?:,| or )", tail) or re.search(r"[A-Z]\w+(?:,? and|,) $", head):
        return None
    harmless = _SMALL_WORDS | _TITLES | _topic(question)
    subject = re.match(r"(\w+) (?:\S+ )*?[a-z]", head)
    if subject and subject[1].lower() not in harmless and not _LINKS.search(head):
        return None  # In "Phobos orbits Mars", the answer may be the subject.
    before, after = re.search(r"([\w']+) $", head), re.match(r" ([\w']+)", tail)
    if before and before[1].lower() in _QUALIFIERS:
        return False
    for word in (each[1] for each in (before, after) if each):
        is_first_name = before and word == before[1] and word.istitle()
        if is_first_name and (asks_who or re.search(r"\bby (?:[A-Z]\S* )+$", head)):
            continue
        if word.islower() and found[0][0].isupper() and found.start():
            continue  # A name does not go on in small letters.
        if after and word == after[1] and _is_subject(head, tail):
            continue
        if word == "City" or not (word.lower() in harmless or word.endswith(("ed", "ly"))):
            return None
    return True


def _is_subject(head: str, tail: str) -> bool:
    """Say whether the text opens its sentence, and the next word is therefore the verb."""
    has_later_verb = re.search(r"\b(?:is|are|was|were|has|have)\b|^ \w+ \w+(?:s|ed)\b", tail)
    return head in ("", "The ") and bool(re.match(r" [a-z]+ \w", tail)) and not has_later_verb


def _asked(question: str) -> str:
    return "".join(statements.sentences(question)[-1:]).lower()


def _topic(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", folded(text).replace("n't", ""))) - _SMALL_WORDS


def _order(text: str, topic: frozenset[str]) -> list[str]:
    return [word for word in re.findall(r"\w+", folded(text)) if word in topic]


def squeezed(text: str) -> str:
    return re.sub(r" |_(?=\d)|(?<=\w)\.(?!\d)", "", folded(text.strip()))


def folded(text: str) -> str:
    """Remove case, accents and an opening article."""
    return re.sub(r"^(?:the|an?) ", "", _without_accents(text).casefold())


def _without_accents(text: str) -> str:
    """Remove the accents in words. On a lone letter, a bar or a dot is mathematics."""
    letters = unicodedata.normalize("NFD", text)
    return unicodedata.normalize("NFC", _ACCENTS.sub("", letters))
