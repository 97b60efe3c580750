"""Find where a response states its final answer. The rules read English.

Statements are returned as they were written, so that a formula keeps its structure. `plain` reduces
one to text for the rules about numbers and words.
"""

import re
import unicodedata
from collections.abc import Iterable

LOOKED_AT = 16_000
"""How many characters are read, from the end of a response."""

ASIDE = re.compile(
    r" \([^()]*\)$|,? (?:because|since|whereas|whose|which(?! makes| gives| leaves))\b.*"
    r"|, (?:as|while)\b.*"
)
CONCLUSION = re.compile(
    r"\W*(?:so|therefore|thus|hence|altogether|in (?:total|all|conclusion)"
    r"|that (?:leaves|gives|makes))\b",
    re.I,
)
MATH = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|\$[^$\n]+\$(?!\d)", re.S)

_DENIED = re.compile(
    r"(?:\bnot|n't|\brather than|\binstead of) .*?(?=[,;](?!\d)| but\b|$)"
    r"|(?:^|, )(?:although|though|even though|while|unlike|despite) .*?(?:,(?!\d)|$)"
    r"|^(?>.*?\b(?:think|thought|assume|believe|guess|mistake|tempt|seem|looks|first|initial|starts))"
    r".*?\bbut\b",
    re.I,
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{(?!\s*\})")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[()\[\] ,]|\\q?quad|\\text\{|\}|and|or|\w(?:_\w)? ?=)*")
_TAGGED = re.compile(r"<answer>(.*?)</answer>|^####[ \t]*([-$\d][\d,./]*)[ \t]*$", re.S | re.M)
_ANNOUNCED = re.compile(
    r"(?<![a-z])(?:answer|(?:correct|best|right) (?:option|choice)|(?<=\")(?:choice|result))\b"
    r"(?: to [^.\n]{1,60}?)?[*_ \"]*"
    r"(?:(?:is|would be|should be)\b(?! not\b| correct| verified)(?:[*_ ]*:)?|[:\uff1a]|\n)"
    r"(?:\s|[*_]+(?=\s))*+(?!(?<=\n)1[.)] )",  # A numbered list is the working.
    re.I,
)
_ALONE_ON_TOP = re.compile(
    r"\A\s*(?:[-*$]*\d[\d,./]*%?\**|\**\(?[A-H](?:[).] .*|\)?\.?\**)) *\n(?=\n)"
    r"(?!(?s:.*)\n\**\(?[A-H][).])"
)
"""A first paragraph that is only a number, or a choice that does not begin a list of them."""
_BOLD = re.compile(r"(^[ \t]*(?:[-*•]|\d{1,2}[.)]) +)?\*\*(.+?)\*\*(:?)", re.M)
_BULLET_OR_STEP = re.compile(r"^[ \t]*[-*•] +|^[#* ]*step \d+", re.I | re.M)
_HEADING = re.compile(r"(?:step \d.*|.*:|(?:final )?answer|explanation|solution|note)", re.I)
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z]\.)(?<!\b[DMS][rt]\.)(?<!\d!)(?<=[.!?])\s+|(?<=。)|\n"
    r"|(?<=\b[A-H]\.) (?=(?:The|It|This|That|[A-H] is)\b)"
)
_AFTERWORD = re.compile(
    r"\W*(?:check|verif|to (?:verify|check|confirm)|note\b|(?:i )?hope th|let me know|would you"
    r"|(?:this|that|we|you) can (?:be )?(?:verif|check)|feel free|by the way|fun fact|for example"
    r"|.*\b(?:by|in|for) (?:contrast|comparison|reference|context)\b)",
    re.I,
)
_UNFINISHED = re.compile(
    r"(?:cannot|can't|unable to|impossible to|no way to) (?:be )?(?:determin|answer|solv|tell|know)"
    r"|not enough information|don't know|^\W*(?:then|next|now),? (?:we|I|let)\b[^=]*$"
    r"|\b(?:the|to|of|and|by|is|we|that)$|[=+]$",
    re.I,
)
_HEDGE = re.compile(
    r"\b(?:might|(?-i:may)|could|maybe|perhaps|possibly|unsure|unclear|depends|guess\w*|assum\w+"
    r"|suppos\w+|claim\w*|(?<!I )(?:think|thought|believe)\w*|tempt\w+|mistake\w*"
    r"|however|actually|in fact|instead|I (?:do not|don't|need|am unable)|I(?:'m| am) not"
    # These reject a value, or make another of it.
    r"|wrong|incorrect|worst|fails|(?:cannot|can't) be|I can(?:not|'t)|never|no one|too|except"
    r"|anything but|exclud\w+|twice|double|times|(?:more|less|fewer|greater) than|outside"
    r"|(?:just|well) (?:under|over)|(?:plus|minus)(?= \W)|cancels)\b|^(?:but|if)\b",
    re.I,
)
_PREAMBLE = re.compile(r".*(?::|\bquestion!?)\**$|(?:let|sure|to |first|okay|we |#)", re.I)
_RETRACTION = re.compile(
    r"(?:(?<=[.!?}$*] )|(?<=\n))\W{0,6}(?:but |oh,? )?"
    r"(?:wait|hmm|no(?=,)|actually|correction|on second thought|sorry|oops|i made a)\b",
    re.I,
)
_FONT = r"\\(?:text(?:bf|it)?|math(?:rm|bf|it|sf)|mbox|operatorname)\s*\{([^{}]*)\}"
_LAYOUT = (
    (r"\{,\}|,\\[,!]", ","),
    (r"\\[,; ]|(?<=[\w}).,])~|~(?![A-Za-z(])|(?<=\d)\s*(?=\\(?:[dt]?frac|text|mathrm))", " "),
    (r"(\\sqrt|[\^_])\{(-?\w+)\}", r"\1\2"),
    *[(_FONT, r"\1")] * 2,  # One may hold another.
    # An exclamation mark in any other place may be a factorial.
    (r"([A-Za-z]{2}|\*\*|\\\)|\$[\d.,]*|[%\"”])!+(?=[\s.*\"”]*$)", r"\1"),
    (">=", "≥"),
    ("<=", "≤"),
    (r"(?<![\d)])!=", "≠"),
    (r"\^\{?\\circ\}?", "°"),
    (r"\\[dt]?frac\s*\{(-?[\d.,]+)\}\s*\{([\d.,]+)\}", r"\1/\2"),
    (r"\\[dt]?frac ?(\d)(\d)", r"\1/\2"),
    (r"\\(?:left|right|displaystyle|[!()\[\]])|\\(?=[%$])|[$€£`]|\*\*|__", ""),
    (r"(?<![\w*])[*_]([^*_\s][^*_]*)[*_](?![\w*])", r"\1"),
    ("[\u2212\u2013]", "-"),
    ("\u2044", "/"),
    ("[\u2018\u2019\u2032]", "'"),
    (r"(?<!\S)'((?:[^']|\b'\b)+)'(?![\w'])", r'"\1"'),  # One without a partner is a prime.
    (r"(?i)\b([ap])\.m\b\.?", r"\1m"),
    (r"(?<=\d) ?(?:\\times|\\cdot|[x\u00d7]) ?10\^(?=-?\d)", "e"),
    (r"(?<=\d)(?<!\d{4}) (?=\d{3}(?![\d/]))", ","),
)
_SUPERSCRIPTS = re.compile("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹ⁱᵏⁿˣᵀ]+")


def readable(response: str) -> str:
    """Shorten the endless runs of a model that is stuck, on which the patterns would be slow."""
    response = re.sub(r"\s{9,}", lambda run: "\n\n" if "\n" in run[0] else " ", response)
    return re.sub(r"(\S{300})\S+", r"\1\\ldots", response)


def boxed(response: str) -> str | None:
    """Return what the last box holds. Boxes side by side are one list, as in "2 or 3"."""
    text = response[-LOOKED_AT:]
    contents: list[str] = []
    end = 0
    while box := _BOX.search(text, end):
        content = _up_to_closing_brace(text[box.end() :])
        if not _BETWEEN_BOXES.fullmatch(text, end, box.start()) or content in contents:
            contents.clear()
        contents.append(content)
        end = box.end() + len(content)
    return ", ".join(contents) or None


def declared(response: str) -> list[str]:
    """List what the response calls its answer, by a box, a tag or in words, the surest first."""
    text = _math_on_one_line(response[-LOOKED_AT:])
    tagged = ["".join(groups) for groups in _TAGGED.findall(text)]
    starts = [found.end() for found in _ANNOUNCED.finditer(text)]
    announced = [_SENTENCE_END.split(text[start:])[0] for start in starts[-1:]]
    return [span for span in (boxed(text), *tagged[-1:], *announced) if span and plain(span)]


def emphasised(response: str) -> list[str]:
    """List what is in bold or stands alone at the top, in order, without headings."""
    bold = [
        words
        for item, words, colon in _BOLD.findall(response[-LOOKED_AT:])
        if not (item or colon or _HEADING.fullmatch(words.strip()))
    ]
    return [span for span in (*_ALONE_ON_TOP.findall(response), *bold) if plain(span)]


def sentences(response: str) -> list[str]:
    """Split a response into sentences, without a closing check, note or farewell."""
    text = _BULLET_OR_STEP.sub("", _math_on_one_line(response[-LOOKED_AT:]))
    parts = [part.strip() for part in _SENTENCE_END.split(text) if plain(part)]
    return [part for at, part in enumerate(parts) if not (at and _AFTERWORD.match(part))]


def candidates(response: str) -> list[str]:
    """List the statements that may hold the final answer, the surest first."""
    prose, stressed = sentences(response), emphasised(response)
    # What is bold in the working gives way to a conclusion that follows it.
    ending = [each for each in prose[-1:] if CONCLUSION.match(each) and "**" not in each]
    # Of several bold figures in one sentence, only the sentence shows which is the answer.
    crowded = [each for each in prose if len(emphasised(each)) > 1 and stressed[-1] in each]
    return [*declared(response), *ending, *crowded[-1:], *reversed(stressed), *reversed(prose)]


def ends(response: str) -> list[str]:
    """List where an unmarked answer may be: in a conclusion, or else at the opening or the end."""
    prose = sentences(response)
    if not prose or CONCLUSION.match(prose[-1]):
        return prose[-1:]
    opening = next((each for each in prose if not _PREAMBLE.match(each)), prose[-1])
    return list(dict.fromkeys([opening, prose[-1]]))


def is_unfinished(response: str) -> bool:
    """Say whether a response gives up, or breaks off in its working, without an answer."""
    ending = "".join(sentences(response)[-1:])
    return not declared(response) and bool(_UNFINISHED.search(ending))


def is_unsure(response: str, expected_words: str) -> bool:
    """Say whether an answer outside a box is hedged, qualified, asked or broken off.

    A word that the question or the expected answer uses, such as "times", is no sign of that.
    """
    if boxed(response):
        return False
    stressed = [each for each in ends(response) if emphasised(each)]
    statements = declared(response)[:1] or stressed or ends(response)
    places = [_DENIED.sub(" not", plain(each)) for each in statements]
    hedges = {word.lower() for each in places for word in _HEDGE.findall(ASIDE.sub("", each))}
    if hedges - {word.lower() for word in _HEDGE.findall(expected_words)}:
        return True
    trails_off = len(places) > 1 and re.search(r"(?: [a-z]+){3}\s*$", response[-200:])
    return bool(trails_off) or "".join(places).endswith("?") or is_unfinished(response)


def unanimous(verdicts: Iterable[bool | None]) -> bool | None:
    """Return the verdict that every reading gives, or None if they differ."""
    distinct = set(verdicts)
    return distinct.pop() if len(distinct) == 1 else None


def second_thoughts(response: str) -> str | None:
    """Return what follows "Wait" or the like, if the response had already given an answer."""
    text = response[-LOOKED_AT:]
    starts = [found.start() for found in _RETRACTION.finditer(text)]
    if starts and (declared(text[: starts[-1]]) or emphasised(text[: starts[-1]])):
        return text[starts[-1] :]
    return None


def asserted(statement: str) -> str:
    """Reduce a statement to plain text, without what it denies, concedes or says in passing."""
    return ASIDE.sub("", _DENIED.sub("", plain(statement))).strip(" ,")


def plain(text: str) -> str:
    """Remove Markdown, LaTeX's layout, currency signs, outer quotes and final punctuation."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", with_carets(text))
    text = unicodedata.normalize("NFKC", re.sub(r"(?<=\d)(?=[₀-₉])", "_", text))
    for pattern, replacement in _LAYOUT:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split()).rstrip(" .,;:。").strip(' "“”').rstrip(".")


def with_carets(text: str) -> str:
    """Write raised digits as LaTeX does. Unicode's own normal form would turn 2³ into 23."""
    return _SUPERSCRIPTS.sub(
        lambda raised: "^{" + unicodedata.normalize("NFKC", raised[0]).replace("\u2212", "-") + "}",
        text,
    )


def _math_on_one_line(text: str) -> str:
    return MATH.sub(lambda math: " ".join(math[0].split()), text)


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for at, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if depth == 0:
            return text[:at]
    return text + r"\ldots"  # It was cut off, and may have gone on.
