"""Finding a pair of reasoning markers in rendered text."""

import re
from itertools import takewhile
from typing import NamedTuple

TAG = re.compile(r"<[^<>\s]{1,48}>|\[/?[A-Za-z_]{2,32}\]|◁[^◁▷\s]{1,32}▷")
ABOUT_THINKING = re.compile(r"think|thought|reason|ponder|scratch|delib|reflect", re.I)
_PIECE = re.compile(f"{TAG.pattern}|.", re.S)
_SIDE = re.compile(r"[/|_\uff5c▁]|begin|start|open|end|stop|close", re.I)


class Pair(NamedTuple):
    start: str
    end: str


def are_mirrored(start: str, end: str) -> bool:
    """Whether two tags differ only in saying which side they stand on."""
    return start != end and _SIDE.sub("", start) == _SIDE.sub("", end)


def closing(tag: str) -> str:
    return f"{tag[0]}/{tag[1:]}"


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
    start, end = before.strip(), tag[0] if tag else after.strip()
    return Pair(start, end) if start and end and start != end else None


def described_pair(text: str) -> Pair | None:
    """Markers that a system prompt tells the model to think between."""
    tags = list(filter(ABOUT_THINKING.search, TAG.findall(text)))
    pairs = (Pair(a, b) for at, a in enumerate(tags) for b in tags[at:] if are_mirrored(a, b))
    return next((pair for pair in pairs if "/" not in pair.start), None)
