"""Markers compiled into what the kernels read: one word per vocabulary token, and constants.

Markers are matched by the shift-and method. Each token of each marker has a bit, and a vocabulary
token's word has the bits of the places it can fill. A request keeps one word, `matched`, in which
a set bit means "the sequence ends with this marker, up to here". A new token then costs one load,
a shift and two logical operations, however many and however long the markers are.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from modelctl_kernels.reference import UTF8_PATIENCE, Markers, Tokens

UTF8_BITS = 3
"""The low bits of a word hold the token's UTF-8 effect, -3 to 3, in two's complement."""
_TURN_BIT = 1 << UTF8_BITS
MAX_MARKER_TOKENS = 62 - UTF8_BITS - 1


class Layout(NamedTuple):
    """Compile-time constants. Where one is 0 or False, the code that needs it is compiled out."""

    first: int
    """The first bit of every marker."""
    opens: int
    """The last bit of each start marker."""
    closes: int
    """The last bit of the natural end and of each tool-call marker."""
    turn: int
    """The bit of the turn tokens, and the last bit of each header."""
    window: int
    """So many tokens decide `matched` and the state of a UTF-8 character."""
    bans: int
    vocab_size: int
    recurs: bool
    utf8: bool


class Compiled(NamedTuple):
    layout: Layout
    words: dict[int, int]
    """By token. Every other token's word is 0."""
    tail: list[int]
    """Stored after the words: a (bit, token) pair for each ban, then the forced text."""


def compile_markers(markers: Markers, vocab_size: int) -> Compiled:
    ban_prefixes = [marker[:-1] for marker in markers.reopens if len(marker) > 1]
    patterns = list(
        dict.fromkeys([*markers.starts, *markers.closers, *markers.headers, *ban_prefixes])
    )
    if (total := sum(map(len, patterns))) > MAX_MARKER_TOKENS:
        raise ValueError(
            f"The reasoning markers are {total} tokens long in all, and the budget kernel "
            f"matches at most {MAX_MARKER_TOKENS}. Shorten them in --reasoning-config."
        )

    words: dict[int, int] = defaultdict(int)
    for token, effect in markers.utf8.items():
        words[token] |= effect % (1 << UTF8_BITS)
    for token in markers.turn_tokens:
        words[token] |= _TURN_BIT
    first = bit = _TURN_BIT
    last_bit: dict[Tokens, int] = {(): 0}
    for pattern in patterns:
        first |= bit << 1
        for place in markers.places(pattern):
            bit <<= 1
            for token in place:
                words[token] |= bit
        last_bit[pattern] = bit

    def last_bits(chosen: Iterable[Tokens]) -> int:
        return sum({last_bit[pattern] for pattern in chosen})

    layout = Layout(
        first=first,
        opens=last_bits(markers.starts),
        closes=last_bits(markers.closers),
        turn=(_TURN_BIT if markers.turn_tokens else 0) | last_bits(markers.headers),
        window=max(*map(len, patterns), UTF8_PATIENCE if markers.utf8 else 1),
        bans=len(markers.reopens),
        vocab_size=vocab_size,
        recurs=markers.recurs,
        utf8=bool(markers.utf8),
    )
    bans = [number for m in markers.reopens for number in (last_bit[m[:-1]], m[-1])]
    in_vocabulary = {token: word for token, word in words.items() if token < vocab_size}
    return Compiled(layout, in_vocabulary, [*bans, *markers.forced])
