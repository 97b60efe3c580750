"""Split a file into JSON values, holding only one in memory at a time.

JSON Lines, indented JSON, arrays, values run together and server-sent events can all be told apart
by how a line starts, so no format is guessed and a bad line spoils only itself.
"""

import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TextIO

from modelctl.explain.values import Unrecognised, quoted

MAX_CHARACTERS = 64 * 2**20
TOO_LARGE = f"larger than {MAX_CHARACTERS // 2**20} MiB, the limit for one line or response"
TOO_DEEP = "nested too deeply, or holds a number too long to read"
END_OF_STREAM = "[DONE]"

# The framing of server-sent events, comments, and the fence around something pasted from a chat.
_CARRY_NOTHING = ("event:", "id:", "retry:", ":", "#", "//", "```")
_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_decode = json.JSONDecoder().raw_decode


@dataclass(slots=True)
class Document:
    line: int
    value: Any
    is_event: bool = False


@dataclass(slots=True)
class Unreadable:
    line: int
    reason: str
    is_foreign: bool = False
    """Whether it is sound JSON that is simply not a response."""


@dataclass(slots=True)
class _Bracket:
    line: int
    opens: bool


_Item = Document | Unreadable | _Bracket


def read_documents(file: TextIO, head: str = "") -> Iterator[Document | Unreadable]:
    """Yield each JSON value of a file. `head` is what has been read from it already."""
    unclosed: int | None = None
    for item in _items(file, head):
        if isinstance(item, _Bracket):
            unclosed = item.line if item.opens else None
            continue
        if isinstance(item, Unreadable):
            unclosed = None  # The bad line may hold the bracket, and is reported anyway.
        yield item
    if unclosed:
        yield Unreadable(unclosed, "the array is cut short: it has no closing ]")


def _items(file: TextIO, head: str) -> Iterator[_Item]:
    spread: _Spread | None = None
    for number, line in _curl_bodies(enumerate(_lines(file, head), 1)):
        if spread and line is not None and spread.takes(line):
            continue
        if spread:
            yield from spread.parse()
            spread = None
        if line is None:
            yield Unreadable(number, TOO_LARGE)
        elif whole := _one_object(line):
            yield Document(number, whole)
        elif (stripped := line.strip()).startswith("data:"):
            data = stripped.removeprefix("data:").lstrip()
            if data == END_OF_STREAM:
                yield Document(number, END_OF_STREAM, is_event=True)
            elif rest := (yield from _parse(number, data, is_event=True)):
                spread = _SpreadEvent(number, line, rest)
        elif not stripped.startswith(_CARRY_NOTHING) and (
            rest := (yield from _parse(number, line))
        ):
            spread = _Spread(number, line, rest)
    if spread:
        yield from spread.parse()


def _one_object(line: str) -> Any:
    """Parse the commonest kind of line quickly, or return None."""
    if not (line.startswith("{") and line.endswith("}\n")):
        return None
    try:
        value, end = _decode(line)
    except (RecursionError, ValueError):
        return None
    return value if end == len(line) - 1 else None


class _Spread:
    """A value that goes on past its first line."""

    is_event = False

    def __init__(self, number: int, first_line: str, start: str) -> None:
        self.number, self.lines, self.size = number, [start], len(start)
        self.indent = _indent(first_line)

    def takes(self, line: str) -> bool:
        """Keep the line, unless it starts something new."""
        if _indent(line) <= self.indent and line.lstrip()[:1] not in ("", '"', "}", "]"):
            return False
        return self._keep(line)

    def _keep(self, line: str) -> bool:
        self.size += len(line)
        if self.size <= MAX_CHARACTERS:
            self.lines.append(line)
        return True

    def parse(self) -> Iterator[_Item]:
        if self.size > MAX_CHARACTERS:
            yield Unreadable(self.number, TOO_LARGE)
        elif (yield from _parse(self.number, "".join(self.lines), is_event=self.is_event)):
            yield Unreadable(self.number, "the JSON is cut short")


class _SpreadEvent(_Spread):
    """An event whose value goes on over several `data:` lines."""

    is_event = True

    def takes(self, line: str) -> bool:
        field, colon, data = line.strip().partition(":")
        if field == "data" and data.strip() != END_OF_STREAM:
            return self._keep(f"\n{data}")
        return bool(colon) and field in ("", "event", "id", "retry")


def _parse(number: int, source: str, *, is_event: bool = False) -> Generator[_Item, None, str]:
    """Yield each value in `source`, and return the start of one that is still open at its end."""
    position = 0
    while True:
        gap = _BETWEEN_VALUES.match(source, position)
        start = gap.end() if gap else position
        if brackets := source[position:start].rstrip(" \t\r\n,\ufeff"):
            yield _Bracket(number, opens=brackets.endswith("["))
        if start == len(source):
            break
        try:
            value, position = _decode(source, start)
        except json.JSONDecodeError as error:
            if error.pos == len(source):
                return source[start:]
            yield Unreadable(number + error.lineno - 1, _why_not_json(source, error))
            break
        except (RecursionError, ValueError):
            yield Unreadable(number, TOO_DEEP)
            break
        if not isinstance(value, dict):
            shown = quoted(source[start : start + 80].strip())
            yield Unreadable(number, f"not a JSON object: {shown}", is_foreign=True)
            break
        yield Document(number, value, is_event)
    return ""


def _why_not_json(source: str, error: json.JSONDecodeError) -> str:
    if "\0" in source:
        return "not UTF-8 text; it may be UTF-16 or compressed"
    if source.lstrip().startswith("{'"):
        return "a Python repr, not JSON; save it with json.dumps"
    if error.msg.startswith("Unterminated") or source[error.pos :] == "\n":
        return "the JSON is cut short"
    return f"not JSON at column {error.colno}: {quoted(source[error.pos :][:40].strip())}"


def _lines(file: TextIO, head: str) -> Iterator[str | None]:
    """Yield each line, or None for one that is too long."""
    whole, newline, begun = head.rpartition("\n")
    for line in io.StringIO(whole + newline):
        yield line if len(line) < MAX_CHARACTERS else None
    while line := begun + file.readline(MAX_CHARACTERS):
        begun = ""
        if len(line) < MAX_CHARACTERS:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = file.readline(2**20)
        yield None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


CHUNK = 2**18
_SPACE = re.compile(r"[\s\ufeff]*")
_PUNCTUATION = frozenset('{}[],:"')


class JsonCursor:
    """Walks one long JSON value, holding only one of its members in memory at a time.

    Streaming parsers refuse the NaN that Python writes, and Inspect's scores often hold one.
    """

    def __init__(self, file: TextIO, head: str) -> None:
        self._file, self._text, self._at = file, head, 0
        self.line = 1

    def rest(self) -> str:
        """Return what has been read from the file but not used."""
        return self._text[self._at :]

    def peek(self) -> str:
        """Return the next character that is not white space."""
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
                raise Unrecognised(TOO_DEEP) from None
            else:
                # A number may go on in the next chunk.
                if len(self._text) - end > len("e+") or not self._read_more():
                    self._move(end)
                    return value

    def items(self) -> Iterator[Document]:
        """Yield the items of an array."""
        for _ in self._entries("[", "]"):
            yield Document(self.line, self.value())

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
        if held > MAX_CHARACTERS:
            raise Unrecognised(TOO_LARGE)
        if more := self._file.read(max(CHUNK, held)):
            self._text, self._at = self.rest() + more, 0
        return bool(more)


# It may follow the previous body on the same line, since few bodies end in a newline.
_HTTP_STATUS = re.compile(r"HTTP/\d(?:\.\d)? ([1-5]\d\d)\b([^\"\n]*)$")
_HTTP_HEADER = re.compile(r"(?!data:|event:)[\w-]+:")
KEPT_OF_A_FAILURE = 2**16

Line = tuple[int, str | None]
"""Its number and its text, which is None if it is too long."""


@dataclass
class _CurlResponse:
    line: int
    status: int
    reason: str
    in_headers: bool = True
    body: str = ""

    def stand_in(self, *, is_last: bool) -> Iterator[Line]:
        """Yield a batch line for a missing body or a failure, whose body may not be JSON."""
        is_interim = self.status // 100 in (1, 3) or "established" in self.reason.lower()
        if (is_interim and not is_last) or (self.status < 300 and self.body):
            return
        response: object = None
        if self.status >= 300:
            body = None
            with suppress(ValueError, RecursionError):
                body = json.loads(self.body)
            response = {"status_code": self.status, "body": body if isinstance(body, dict) else {}}
        yield self.line, json.dumps({"response": response})


def _curl_bodies(lines: Iterable[Line]) -> Iterator[Line]:
    """Turn each HTTP response that `curl -i` printed into the lines of its body."""
    response: _CurlResponse | None = None
    for number, line in lines:
        if line is None or not (response or line.startswith("HTTP/")):
            yield number, line
            continue
        status = _HTTP_STATUS.search(line, max(line.rfind("HTTP/"), 0))
        line = line[: status.start()] if status else line
        if response and not (response.in_headers and _HTTP_HEADER.match(line)):
            response.in_headers = False
            if len(response.body) < KEPT_OF_A_FAILURE:
                response.body += line.strip()
            if response.status < 300:
                yield number, line
        if status:
            yield from response.stand_in(is_last=False) if response else ()
            response = _CurlResponse(number, int(status[1]), status[2])
    if response:
        yield from response.stand_in(is_last=True)
