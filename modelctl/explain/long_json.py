"""Walk one long JSON value, holding only one of its members in memory at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from modelctl.explain import documents
from modelctl.explain.values import Unrecognised

CHUNK = 2**18
_SPACE = re.compile(r"[\s\ufeff]*")
_PUNCTUATION = frozenset('{}[],:"')
_decode = json.JSONDecoder().raw_decode


class Cursor:
    """Streaming parsers refuse the NaN that Python writes, and Inspect's scores often hold one."""

    def __init__(self, file: TextIO, head: str) -> None:
        self._file, self._text, self._at = file, head, 0
        self.line = 1

    def rest(self) -> str:
        """What has been read from the file but not used."""
        return self._text[self._at :]

    def peek(self) -> str:
        """The next character that is not white space."""
        while True:
            if (character := self._text[self._at : self._at + 1]) in _PUNCTUATION:
                return character
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise Unrecognised(f"the JSON is damaged or cut short: {error.msg}") from None
            except (RecursionError, ValueError):
                raise Unrecognised(documents.TOO_DEEP) from None
            else:
                # A number may go on in the next chunk.
                if len(self._text) - end > len("e+") or not self._read_more():
                    self._move(end)
                    return value

    def items(self) -> Iterator[documents.Document]:
        """The items of an array."""
        for _ in self._entries("[", "]"):
            yield documents.Document(self.line, self.value())

    def members(self) -> Iterator[Any]:
        """Stop at each value of an object, for the caller to read."""
        for _ in self._entries("{", "}"):
            key = self.value()
            self._expect(":")
            yield key

    def _entries(self, opener: str, closer: str) -> Iterator[None]:
        self._expect(opener)
        while self.peek() != closer:
            yield
            if self.peek() != closer:
                self._expect(",")
        self._expect(closer)

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise Unrecognised(f"the JSON is damaged or cut short: expected {character}")
        self._move(self._at + 1)

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held > documents.MAX_CHARACTERS:
            raise Unrecognised(documents.TOO_LARGE)
        if more := self._file.read(max(CHUNK, held)):
            self._text, self._at = self.rest() + more, 0
        return bool(more)
