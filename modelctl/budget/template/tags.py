"""Finding a pair of reasoning markers in rendered text."""

import re
from itertools import takewhile
from typing import NamedTuple

_ANGLED, _SQUARE = r"<[^<>\s][^<>\n]{0,47}>", r"\[/?[A-Za-z][\w :-]{1,31}\]"
_OTHER_BRACKETS = r"[◁«⟦⟪⟨【《][^\s▷»⟧⟫⟩】》]{1,32}[▷»⟧⟫⟩】》]"
TAG = re.compile(rf"<{_ANGLED}>|\[{_SQUARE}\]|{_ANGLED}|{_SQUARE}|{_OTHER_BRACKETS}")
ABOUT_THINKING = re.compile(r"think|thought|reason|ponder|scratch|delib|reflect", re.I)
NOT_THINKING = re.compile(r"(?<![a-z])no[nt]?[\W_]?(think|reason)", re.I)
_FORBIDS = re.compile(r"\b(not|never|no|without|avoid|don't)\b[^.,;:\n]*$", re.I)
_PIECE = re.compile(f"{TAG.pattern}|.", re.S)
_SIDE = re.compile(r"[-/|_ \uff5c▁]|begin|start|open|end|stop|close", re.I)


class Pair(NamedTuple):
    start: str
    end: str


def are_mirrored(start: str, end: str) -> bool:
    """Whether two tags differ only in saying which side they stand on."""
    return start != end and _SIDE.sub("", start) == _SIDE.sub("", end)


def is_closing(tag: str) -> bool:
    return bool(re.search("/|end|stop|close", tag, re.I))


def closing(tag: str) -> str:
    name = re.search(r"\w", tag)
    at = name.start() if name else 1
    return f"{tag[:at]}/{tag[at:]}"


def shared_beginning(one: str, other: str) -> str:
    """The longest beginning of both that does not stop inside a tag."""
    pairs = zip(_PIECE.findall(one), _PIECE.findall(other), strict=False)
    return "".join(piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def mirrored_pair(before: str, after: str) -> Pair | None:
    """The markers at the end of `before` and the beginning of `after`, if one mirrors the other."""
    end = TAG.search(after)
    starts = [tag for tag in TAG.finditer(before) if end and are_mirrored(tag[0], end[0])]
    if not end or not starts:
        return None
    start = starts[-1]
    # A marker may run on into a name, which the end then repeats: <|open|>think<|sep|>.
    name = before[start.end() :].rstrip()
    if name and after.startswith(name, end.end()):
        return Pair(start[0] + name, end[0] + name)
    return None if TAG.search(name) else Pair(start[0], end[0])


def any_pair(before: str, after: str) -> Pair | None:
    """Markers of any kind, where nothing else stands before the reasoning."""
    tag = TAG.search(after)
    words = after[: tag.start()] if tag else after
    start, end = before.strip(), words.strip().partition("\n")[0] or (tag[0] if tag else "")
    return Pair(start, end) if start and end and start != end else None


def described_pair(text: str) -> Pair | None:
    """Markers that a system prompt tells the model to think between."""
    tags = list(filter(ABOUT_THINKING.search, TAG.findall(text)))
    pairs = (Pair(a, b) for at, a in enumerate(tags) for b in tags[at:] if are_mirrored(a, b))
    wanted = (pair for pair in pairs if not _FORBIDS.search(text.partition(pair.start)[0][-200:]))
    return next((pair for pair in wanted if "/" not in pair.start), None)
