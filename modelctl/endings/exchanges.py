"""Read a file as exchanges: each response's choices, with its request where that was saved."""

import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from modelctl.endings.choice import Choice
from modelctl.endings.documents import END_OF_STREAM, Document, Unreadable, read_documents
from modelctl.endings.request import Request, read_request
from modelctl.endings.shapes import error_message, read_response
from modelctl.endings.streams import Stream, is_event, open_stream
from modelctl.endings.values import Json, Unrecognised, integer, mapping


@dataclass(slots=True)
class Exchange:
    line: int
    choices: list[Choice]
    request: Request | None = None
    custom_id: str | None = None


def read_exchanges(file: TextIO) -> Iterator[Exchange | Unreadable]:
    reader = _Reader()
    for document in read_documents(file):
        if isinstance(document, Unreadable):
            yield document
            continue
        try:
            yield from reader.read(document)
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(document.line, str(error))
    yield from reader.close_stream()


def read_body(body: str) -> list[Choice]:
    """The choices in one HTTP response's body, streamed or not."""
    found = list(read_exchanges(io.StringIO(body, newline=None)))
    choices = [choice for each in found if isinstance(each, Exchange) for choice in each.choices]
    if not choices:
        reasons = (each.reason for each in found if isinstance(each, Unreadable))
        raise Unrecognised(next(reasons, "the response is empty"))
    return choices


class _Reader:
    def __init__(self) -> None:
        self.stream: Stream | None = None
        self.first_line = 0

    def read(self, document: Document) -> Iterator[Exchange | Unreadable]:
        value = document.value
        if value == END_OF_STREAM:
            yield from self.close_stream()
        elif document.is_event or is_event(value, self.stream):
            if self.stream and not self.stream.continues_with(value):
                yield from self.close_stream()
            if self.stream is None:
                self.stream, self.first_line = open_stream(value), document.line
            self.stream.add(value)
        else:
            yield from self.close_stream()
            yield _unwrap(document.line, value)

    def close_stream(self) -> Iterator[Exchange | Unreadable]:
        stream, self.stream = self.stream, None
        if stream:
            try:
                yield Exchange(self.first_line, stream.choices())
            except Unrecognised as error:
                yield Unreadable(self.first_line, str(error))


def _unwrap(line: int, value: Json) -> Exchange:
    if "response" not in value and "custom_id" not in value:
        return Exchange(line, read_response(value))
    request = mapping(value.get("request"))
    return Exchange(
        line,
        _wrapped_choices(value),
        read_request(mapping(request.get("body")) or request) if request else None,
        str(value["custom_id"]) if "custom_id" in value else None,
    )


def _wrapped_choices(wrapper: Json) -> list[Choice]:
    response = wrapper.get("response")
    if error_message(wrapper) is not None or "response" not in wrapper:
        return read_response(wrapper)
    if response is None:
        return [Choice()]
    if isinstance(response, str | list):  # The body as it arrived, or a stream's events.
        return read_body(response if isinstance(response, str) else json.dumps(response))
    response = mapping(response)
    body, status = mapping(response.get("body")), integer(response.get("status_code")) or 200
    if status >= 400:
        return [Choice(finish="error", error=error_message(body) or f"HTTP {status}")]
    return read_response(body or response)
