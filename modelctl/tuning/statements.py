"""Finding where a response states its final answer, and reducing that to plain text."""

import re
import unicodedata
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

LOOKED_AT = 16_000
"""Characters, from the end of a response."""

ASIDE = re.compile(r" \(.*\)$|,? (?:because|since|which)\b.*")
DENIED = re.compile(r"(?:\bnot|n't|\brather than|\binstead of) [^,;]*?(?=[,;]| but\b|$)", re.I)

_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{(?!\s*\})")
_TAGGED = re.compile(r"<answer>(.*?)</answer>|^####[ \t]*([-$\d][\d,./]*)[ \t]*$", re.S | re.M)
_ANNOUNCED = re.compile(
    r"(?<![a-z])(?:answer|correct (?:option|choice))\b(?: to [^.\n]{1,60}?)?[*_ \"]*"
    r"(?:(?:is|would be)\b(?! not\b)[*_ ]*:?|[:\uff1a]|\n)(?:\s|[*_]+(?=\s)|\$\$|\\\[)*+"
    r"(?!(?<=\n)1[.)] )",  # A numbered list is the working.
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
_SENTENCE_END = re.compile(r"(?<!\b[A-Z]\.)(?<!\b[DMS][rt]\.)(?<=[.!?])\s+|(?<=。)|\n")
_LATEX = (
    (r"\{,\}|,\\[,!]", ","),
    (r"\\[,; ]|(?<=\d)\s*(?=\\(?:[dt]?frac|text|mathrm))", " "),
    (r"\\(?:text|textbf|mathrm|mathbf|operatorname)\s*\{([^{}]*)\}", r"\1"),
    (r"(\\sqrt|[\^_])\{(-?\w+)\}", r"\1\2"),
    (r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}", r"\1/\2"),
    (r"\\[dt]?frac(\d)(\d)", r"\1/\2"),
    (r"\^\{?\\circ\}?|\\(?:left|right|[!()\[\]])|\\(?=[%$])|[$€£`]|\*\*|__", ""),
    (r"(?<![\w*])[*_]([^*_\s][^*_]*)[*_](?![\w*])", r"\1"),
    ("[\u2212\u2013]", "-"),
    ("\u2044", "/"),
    ("\u2019", "'"),
    (r"(?<=\d) ?(?:\\times|\\cdot|\u00d7) ?10\^(?=-?\d)", "e"),
    (r"(?<=\d)(?<!\d{4}) (?=\d{3}(?![\d/]))", ","),
)


def boxed(response: str) -> str | None:
    text = response[-LOOKED_AT:]
    starts = [found.end() for found in _BOXED.finditer(text)]
    return re.sub("^- ", "-", plain(_braced(text[starts[-1] :]))) if starts else None


def declared(response: str) -> list[str]:
    """What the response gives as its answer in so many words, or by its place, the surest first."""
    text = response[-LOOKED_AT:]
    tagged = ["".join(groups) for groups in _TAGGED.findall(text)]
    ends = [found.end() for found in _ANNOUNCED.finditer(text)]
    announced = [_SENTENCE_END.split(text[end:])[0] for end in ends[-1:]]
    return [span for span in (boxed(text), *map(plain, tagged[-1:] + announced)) if span]


def marked(response: str) -> list[str]:
    """All that the response sets apart as its answer, the surest first."""
    bold = [
        words
        for item, words, colon in _BOLD.findall(response[-LOOKED_AT:])
        if not (item or colon or _HEADING.fullmatch(words.strip()))
    ]
    spans = [*reversed(bold), *_ALONE_ON_TOP.findall(response)]
    return declared(response) + [span for span in map(plain, spans) if span]


def final(response: str, find: Callable[[str], T | None]) -> T | None:
    """From the surest statement in which `find` finds anything, else from the last sentence."""
    spans = [*marked(response), *reversed(sentences(response))]
    found = (find(DENIED.sub("", span)) for span in spans)
    return next((each for each in found if each is not None), None)


def sentences(response: str) -> list[str]:
    parts = map(plain, _SENTENCE_END.split(_BULLET_OR_STEP.sub("", response[-LOOKED_AT:])))
    return [part for part in parts if part]


def plain(text: str) -> str:
    """Without Markdown, LaTeX, currency signs, outer quotes and final punctuation."""
    text = unicodedata.normalize("NFKC", text.replace("²", "^2").replace("³", "^3"))
    for pattern, replacement in _LATEX:
        text = re.sub(pattern, replacement, text)
    return " ".join(text.split()).rstrip(" .,;:!。").strip(" \"'“”").rstrip(".")


def _braced(text: str) -> str:
    depth = 1
    for at, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if depth == 0:
            return text[:at]
    return text
