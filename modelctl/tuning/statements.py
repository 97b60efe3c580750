"""Finding where a response states its final answer, and reducing that to plain text."""

import re
import unicodedata

LOOKED_AT = 4000
"""Characters, from the end of a response."""

_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{")
_TAGGED = re.compile(r"<answer>(.*?)</answer>|^####[ \t]*([-$\d][\d,./]*)[ \t]*$", re.S | re.M)
_ANNOUNCED = re.compile(
    r"\b(?:answer|correct (?:option|choice))\b(?: to [^.\n]{1,60}?)?[*_ ]*"
    r"(?:(?:is|would be)\b(?! not\b)[*_ ]*:?|[:\uff1a]|\n)(?:\s|[*_]+(?=\s)|\$\$|\\\[)*",
    re.I,
)
_BOLD = re.compile(r"\*\*(.+?)\*\*(:?)")
_HEADING = re.compile(r"(?:step \d.*|.*:|(?:final )?answer|explanation|solution|note)", re.I)
_SENTENCE_END = re.compile(r"(?<!\b[A-Z]\.)(?<!\b[DMS][rt]\.)(?<=[.!?])\s+|(?<=。)|\n")
_LATEX = (
    (r"\\(?:text|textbf|mathrm|mathbf|operatorname)\s*\{([^{}]*)\}", r"\1"),
    (r"(?<=\d)\s*(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}", r"\1/\2"),
    (r"\\[dt]?frac(\d)(\d)", r"\1/\2"),
    (r"\{,\}", ","),
    (r"\^\{?\\circ\}?|\\(?:left|right|[,!;()\[\]])|\\(?=[%$ ])|[$€£`]|\*\*|__", ""),
    (r"(?<![\w*])[*_]([^*_\s][^*_]*)[*_](?![\w*])", r"\1"),
    ("[\u2212\u2013]", "-"),
    ("\u2044", "/"),
    ("\u2019", "'"),
)


def marked(response: str) -> list[str]:
    """What the response sets apart as its answer, the surest first."""
    text = response[-LOOKED_AT:]
    boxed = [_braced(text[found.end() :]) for found in _BOXED.finditer(text)]
    tagged = ["".join(groups) for groups in _TAGGED.findall(text)]
    announced = [_SENTENCE_END.split(text[at.end() :])[0] for at in _ANNOUNCED.finditer(text)]
    bold = [
        words
        for words, colon in _BOLD.findall(text)
        if not colon and not _HEADING.fullmatch(words.strip())
    ]
    spans = [*boxed[-1:], *tagged[-1:], *announced[-1:], *reversed(bold)]
    return [span for span in map(plain, spans) if span]


def sentences(response: str) -> list[str]:
    parts = map(plain, _SENTENCE_END.split(response[-LOOKED_AT:]))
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
