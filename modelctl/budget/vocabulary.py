"""A family's markers in one tokenizer's vocabulary: every way that the model may write them."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from modelctl.budget.families import Family, Spelling
from modelctl_kernels.reference import Markers, Tokens

Encode = Callable[[str], Sequence[int]]

_CONTROL_TOKEN = re.compile(r"<.+>|\[.+\]")
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_NEIGHBOURS = tuple(product(("", "\n", " ", "."), ("", "\n")))
_SPACE = " Ġ▁"
"""A space, as the usual tokenizers write it in their vocabularies."""
_HEADER_TOKENS = 4


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._ids: dict[str, int] = tokenizer.get_vocab()
        self._added: dict[str, int] = tokenizer.get_added_vocab()

    def encode(self, text: str) -> Tokens:
        # Mistral's tokenizer never turns text into a control token.
        if text in self._ids and len(text) > 1:
            return (self._ids[text],)
        return tuple(self._tokenizer.encode(text, add_special_tokens=False)) if text else ()

    def markers(self, family: Family, header: str = "", closers: Iterable[Tokens] = ()) -> Markers:
        """Tokenise a family's markers. `closers` are other tokens that end reasoning."""
        start_texts = [family.start, *((start,) for start, _ in family.variants)]
        end_texts: list[Spelling] = [(family.end,), *((end,) for _, end in family.variants)]
        whole = [self.encode("".join(text)) for text in start_texts + end_texts]
        end = self.encode(family.end)
        merging = Markers((), end, end, **self._merges(whole))
        starts, ends = self._spelled(start_texts, merging), self._spelled(end_texts, merging)
        calls = {*ends[1:], *closers, self.encode(family.tool_call or "")} - {()}
        reopens = spellings(family.reopen, self.encode) if family.reopen else starts
        turns, headers = self._turns(header, [*starts, end, *calls])
        return replace(
            merging,
            starts=starts,
            forced=self._forced(family, merging),
            tool_calls=tuple(sorted(calls)),
            reopens=self._with_newlines(reopens, merging),
            recurs=family.recurs,
            turn_tokens=turns,
            headers=headers,
        )

    def _merges(self, markers: list[Tokens]) -> dict[str, Any]:
        """Find the tokens that a plain-text marker's edges merge into, as `>` does into `>\\n`."""
        added = set(self._added.values())
        firsts, lasts = ({m[at] for m in markers if len(m) > 1} - added for at in (0, -1))
        edges = {i: text.lstrip(_SPACE) for text, i in self._ids.items() if i in firsts | lasts}

        def merged(tokens: set[int], joins: Any) -> dict[int, frozenset[int]]:
            plain = [(text, i) for text, i in self._ids.items() if i not in added] if tokens else []
            return {
                token: frozenset(i for text, i in plain if joins(text, edges[token])) - {token}
                for token in tokens
                if edges[token]
            }

        before, after = merged(firsts, str.endswith), merged(lasts, str.startswith)
        return {"merged_before": before, "merged_after": after}

    def _spelled(self, markers: list[Spelling], merging: Markers) -> tuple[Tokens, ...]:
        """Each marker's tokens, and any others that it splits into beside other text."""
        found = [tokens for marker in markers for tokens in spellings(marker, self.encode)]
        for text in ("".join(marker) for marker in markers):
            for before, after in _NEIGHBOURS if len(self.encode(text)) > 1 else ():
                tokens = self.encode(before + text + after)
                if not _holds(tokens, found, merging):
                    found.append(self._trimmed(tokens, text))
        return tuple(dict.fromkeys(found))

    def _trimmed(self, tokens: Tokens, text: str) -> Tokens:
        while text in self._decode(tokens[1:]):
            tokens = tokens[1:]
        while text in self._decode(tokens[:-1]):
            tokens = tokens[:-1]
        return tokens

    def _forced(self, family: Family, merging: Markers) -> Tokens:
        """Tokenise the forced text as in training, if the parser still finds its end in that."""
        text = family.forced or family.end
        natural = self.encode(text)
        if _holds(natural, [merging.end], replace(merging, merged_before={})):
            return natural
        return forced_tokens(text, family.end, self.encode)

    def _with_newlines(self, markers: tuple[Tokens, ...], merging: Markers) -> tuple[Tokens, ...]:
        """Add each marker merged with newlines, as a ban on `>` would leave the likelier `>\\n`."""
        found = list(markers)
        for marker, newlines in product(markers, ("\n", "\n\n")):
            merged = self.encode(self._decode(marker[-1:]) + newlines)
            if len(merged) == 1 and merged[0] in merging.merged_after.get(marker[-1], ()):
                found.append(marker[:-1] + merged)
        return tuple(dict.fromkeys(found))

    def _turns(
        self, header: str, markers: list[Tokens]
    ) -> tuple[frozenset[int], tuple[Tokens, ...]]:
        """The tokens that begin a turn and, if the template has none, the text that does."""
        tokens = self.encode(header)
        words = {i for text, i in self._added.items() if i in tokens and text.strip()}
        own = words.difference(*markers)
        # The header's first token may merge with the end of the user's message.
        plain = (tokens[len(tokens) > 2 :][-_HEADER_TOKENS:],) if header.strip() and not own else ()
        return turn_tokens(self._added, markers) | own, plain

    def _decode(self, tokens: Tokens) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))


def spellings(marker: Spelling, encode: Encode) -> tuple[Tokens, ...]:
    """Tokenise a marker whole and in pieces, or a model denied `=self` could write `=`, `self`."""
    whole = tuple(encode("".join(marker)))
    in_pieces = tuple(token for piece in marker for token in encode(piece))
    return tuple(dict.fromkeys([whole, in_pieces]))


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


def _holds(tokens: Tokens, markers: list[Tokens], merging: Markers) -> bool:
    return any(merging.end_at(tokens, length, markers) for length in range(1, len(tokens) + 1))
