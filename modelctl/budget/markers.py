"""From a family's markers as text to the tokens that a model writes them with."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from modelctl.budget.families import Spelling

Tokens = tuple[int, ...]
Encode = Callable[[str], Sequence[int]]

_CONTROL_TOKEN = re.compile(r"<.+>|\[.+\]")
_CLOSING_TAG = re.compile(r"</[^<>\s]+>|\[/[^][\s]+\]")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def spellings(marker: Spelling, encode: Encode) -> tuple[Tokens, ...]:
    """Whole and in pieces: with `=self` forbidden, a model could otherwise write `=`, `self`."""
    whole = tuple(encode("".join(marker)))
    in_pieces = tuple(token for piece in marker for token in encode(piece))
    return tuple(dict.fromkeys([whole, in_pieces]))


def natural_end(configured: str) -> str:
    """With no parser to say so: the closing tag in the forced text, or else all of it."""
    tag = _CLOSING_TAG.search(configured)
    return tag[0] if tag else configured


def forced_tokens(text: str, end: str, encode: Encode) -> Tokens:
    """The forced text, with the natural end in it exactly as the parser expects to see it."""
    whole, marker = tuple(encode(text)), tuple(encode(end))
    if any(whole[at : at + len(marker)] == marker for at in range(len(whole))):
        return whole
    # The end has merged with a neighbour or is missing, and reasoning would never close.
    before, _, after = text.partition(end)
    return (*encode(before), *marker, *encode(after))


def turn_tokens(added_vocabulary: Mapping[str, int], markers: Iterable[Tokens]) -> frozenset[int]:
    """Control tokens, such as `<|im_start|>`. Every chat template puts one before a new turn."""
    control = {token for text, token in added_vocabulary.items() if _CONTROL_TOKEN.fullmatch(text)}
    return frozenset(control.difference(*markers))


def utf8_effect(token: bytes) -> int:
    """The bytes that the token's last character lacks or, if negative, the bytes it supplies."""
    if not token.lstrip(_CONTINUATION_BYTES):
        return -min(len(token), 3)
    decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
    decoder.decode(token)
    begun, _ = decoder.getstate()
    if not begun:
        return 0
    width = 4 if begun[0] >= 0xF0 else 3 if begun[0] >= 0xE0 else 2
    return width - len(begun)
