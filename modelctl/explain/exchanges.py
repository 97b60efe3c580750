"""Read a file as exchanges: each response's choices, with its request where that was saved."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TextIO

from modelctl.explain.choice import Choice
from modelctl.explain.documents import END_OF_STREAM, Document, Unreadable, read_documents
from modelctl.explain.long_json import Cursor
from modelctl.explain.open_streams import OpenStreams
from modelctl.explain.readers import (
    anthropic_batch,
    bench_serve,
    evalscope,
    inspect_log,
    lm_eval,
    offline,
    sdk_events,
)
from modelctl.explain.readers.base import Caveat
from modelctl.explain.readers.base import Exchange as Exchange
from modelctl.explain.request import RequestReader
from modelctl.explain.shapes import error_message, read_response
from modelctl.explain.streams import is_event
from modelctl.explain.values import Json, NotAResponse, Unrecognised, integer, mapping

HEAD = 2**16
_INSPECT_LOG = re.compile(r'\s*\{\s*"version":\s*\d+,\s*"(?:status|eval)"')
_ARRAY_ON_ONE_LINE = re.compile(rf"\s*\[ ?\{{[^\n]{{{HEAD // 2}}}")

Found = Exchange | Unreadable | Caveat


def read_exchanges(file: TextIO) -> Iterator[Exchange | Unreadable]:
    return (each for each in read_file("", file) if not isinstance(each, Caveat))


def read_file(name: str, file: TextIO) -> Iterator[Found]:
    """Its exchanges, what could not be read, and what its format cannot show."""
    reader, head = _Reader(name), file.read(HEAD)
    # These two may be far larger than any one response, so they are not parsed whole.
    while (is_log := _INSPECT_LOG.match(head)) or _ARRAY_ON_ONE_LINE.match(head):
        cursor = Cursor(file, head)
        try:
            yield from inspect_log.read_json(cursor) if is_log else reader.read(cursor.items())
        except Unrecognised as error:
            yield Unreadable(cursor.line, str(error))
            break
        head = cursor.rest() + file.read(max(HEAD - len(cursor.rest()), 0))
    else:
        yield from reader.read(read_documents(file, head))
    yield from reader.finish()


def read_body(body: str) -> list[Choice]:
    """The choices in one HTTP response's body, streamed or not."""
    found = list(read_exchanges(io.StringIO(body, newline=None)))
    choices = [choice for each in found if isinstance(each, Exchange) for choice in each.choices]
    if not choices:
        reasons = (each.reason for each in found if isinstance(each, Unreadable))
        raise Unrecognised(next(reasons, "the response is empty"))
    return choices


class _Reader:
    def __init__(self, name: str) -> None:
        self._streams = OpenStreams()
        self._formats = (
            lm_eval.Samples(name),
            evalscope,
            inspect_log,
            offline,
            bench_serve,
            anthropic_batch,
        )
        self._requests = RequestReader()
        self._first_repeat: int | None = None

    def read(self, documents: Iterable[Document | Unreadable]) -> Iterator[Found]:
        for document in documents:
            if isinstance(document, Unreadable):
                yield document
                continue
            try:
                yield from self._read(document)
            except (Unrecognised, RecursionError) as error:
                yield Unreadable(document.line, str(error), isinstance(error, NotAResponse))

    def finish(self) -> Iterator[Found]:
        yield from self._streams.close_all()
        if self._first_repeat and not self._streams.any_seen:
            yield Unreadable(self._first_repeat, sdk_events.ONLY_REPEATS)

    def _read(self, document: Document) -> Iterable[Found]:
        line, streams = document.line, self._streams
        if document.value == END_OF_STREAM:
            return streams.end_latest()
        if (value := sdk_events.api_event(mapping(document.value))) is None:
            self._first_repeat = self._first_repeat or line
            return ()
        if document.is_event or is_event(value, streams.get(value)):
            return streams.add(line, value)
        if streams.any_seen:
            return chain(streams.close_finished(), self._read_whole(line, value))
        return self._read_whole(line, value)

    def _read_whole(self, line: int, value: Json) -> Iterable[Found]:
        if "choices" not in value and "response" not in value:
            for each in self._formats:
                if each.recognises(value):
                    return each.read(line, value)
        return [_unwrap(line, value, self._requests)]


def _unwrap(line: int, value: Json, requests: RequestReader) -> Exchange:
    if "response" not in value and "custom_id" not in value:
        return Exchange(line, read_response(value))
    request = mapping(value.get("request"))
    return Exchange(
        line,
        _wrapped_choices(value),
        requests.read(mapping(request.get("body")) or request) if request else None,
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
    if status >= 300:
        return [Choice(finish="error", error=error_message(body) or f"HTTP {status}")]
    return read_response(body or response)
