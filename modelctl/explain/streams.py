"""Fold a stream's events into the response that the same request would get unstreamed."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from modelctl.explain.choice import NOT_GIVEN, Choice, Exchange
from modelctl.explain.documents import END_OF_STREAM, Unreadable
from modelctl.explain.response import (
    PASSED_ON_THINKING,
    error_message,
    has_media,
    keep_native,
    read_response,
)
from modelctl.explain.values import Json, Unrecognised, integer, mapping, objects, text

ANTHROPIC_EVENTS = ("message_", "content_block_", "ping")


class Stream(ABC):
    """The events of one response, so far."""

    event_types: tuple[str, ...] = ()
    first_event = ""
    error: str | None = None
    finished = False
    closed_with: str | None = None
    """The event with which the server ended it, which shows that the connection held."""

    def add(self, event: Json) -> None:
        if (message := error_message(event)) is not None:
            self.error = message
        else:
            self._fold(event)

    def choices(self) -> list[Choice]:
        choices = self._choices() or [Choice()]
        for choice in choices:
            if self.error is not None:
                choice.finish, choice.error = "error", self.error
            elif self.closed_with and choice.finish is None:
                choice.finish = NOT_GIVEN
                choice.signal = f"the server closed the stream with {self.closed_with}"
        return choices

    def continues_with(self, event: Json) -> bool:
        """Whether the event belongs to this stream, and not to the next one in the file."""
        kind = text(event.get("type"))
        if kind.startswith(self.event_types):
            return kind != self.first_event
        return error_message(event) is not None

    @abstractmethod
    def _fold(self, event: Json) -> None: ...

    @abstractmethod
    def _choices(self) -> list[Choice]: ...


def open_stream(event: Json) -> Stream:
    kind = text(event.get("type"))
    if kind.startswith("response."):
        return ResponsesStream()
    return AnthropicStream() if kind.startswith(ANTHROPIC_EVENTS) else ChatStream()


def stream_id(event: Json) -> str:
    """Name an event's stream, or give "" if it does not say, as with most outside the chat API."""
    if "choices" in event:
        return str(event.get("id") or "")
    named = event.get("response") or event.get("message")
    return str(named.get("id") or "") if isinstance(named, dict) else ""


def is_event(value: Json, stream: Stream | None) -> bool:
    """Whether a value is a stream's event that was saved without its SSE framing."""
    kind = value.get("type")
    if isinstance(kind, str):
        return kind.startswith(("response.", *ANTHROPIC_EVENTS))
    if value.get("object") == "text_completion" and value.get("id"):
        # A chunk is named like a whole completion. The first is unfinished; the rest share its id.
        follows = isinstance(stream, ChatStream) and stream.head.get("id") == value["id"]
        choices = objects(value.get("choices"))
        return follows or any(each.get("finish_reason", "") is None for each in choices)
    return value.get("object") == "chat.completion.chunk"


class Pieces(defaultdict[str, list[str]]):
    """Text that arrives in parts, by field."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, delta: Json, *names: str) -> None:
        for name in names:
            if piece := text(delta.get(name)):
                self[name].append(piece)

    def joined(self) -> Json:
        return {name: "".join(pieces) for name, pieces in self.items()}


class ChatStream(Stream):
    """A stream of the chat or completions API."""

    def __init__(self) -> None:
        self.head: Json = {}
        self.by_index: dict[int | None, ChatChoice] = defaultdict(ChatChoice)

    def continues_with(self, event: Json) -> bool:
        if "choices" not in event:
            return error_message(event) is not None
        for raw in objects(event["choices"]):
            earlier = self.by_index.get(integer(raw.get("index")))
            if earlier and earlier.last["finish_reason"] and _begins_a_message(raw):
                return False  # Some servers give every stream the same id.
        return not event.get("id") or self.head.get("id") in (None, event["id"])

    def _fold(self, event: Json) -> None:
        self.head |= {name: event[name] for name in ("id", "model", "usage") if event.get(name)}
        for raw in objects(event.get("choices")):
            self.by_index[integer(raw.get("index"))].add(raw)
        finishes = [choice.last["finish_reason"] for choice in self.by_index.values()]
        self.finished = bool(finishes) and all(finishes)
        self.closed_with = "its usage" if event.get("usage") and not event.get("choices") else None

    def _choices(self) -> list[Choice]:
        choices = [choice.whole() for choice in self.by_index.values()]
        found = read_response(self.head | {"choices": choices}) if choices else []
        return sorted(found, key=lambda choice: choice.index)


def _begins_a_message(raw: Json) -> bool:
    delta = mapping(raw.get("delta"))
    return bool(delta.get("content") or raw.get("text")) and not raw.get("finish_reason")


class ChatChoice:
    def __init__(self) -> None:
        self.last: Json = {"finish_reason": None}
        self.texts = Pieces()
        self.calls = StreamedCalls()
        self.native: Json = {}
        self.media: Json = {}
        self.thinking: Json = {}

    def add(self, raw: Json) -> None:
        if not self.last["finish_reason"]:
            self.last |= raw
        delta = mapping(raw.get("delta"))
        self.texts.add(raw, "text")
        self.texts.add(delta, "content", "refusal", "reasoning", "reasoning_content")
        keep_native(self.native, raw)
        self.thinking |= {name: True for name in PASSED_ON_THINKING if delta.get(name)}
        if not self.media and has_media(delta):
            self.media = {name: delta.get(name) for name in ("audio", "images", "content")}
        if any(mapping(delta.get("function_call")).values()):
            self.calls.add({"index": 0, "function": delta["function_call"]})
        for call in objects(delta.get("tool_calls")):
            self.calls.add(call)

    def whole(self) -> Json:
        # Token ids are dropped: a parser holds some chunks back, so they would undercount.
        ending = self.last | {"token_ids": None, "provider_specific_fields": self.native}
        if "text" in ending:
            return ending | self.texts.joined()
        message = self.media | self.thinking | self.texts.joined()
        return ending | {"message": message | {"tool_calls": self.calls.whole()}}


class ResponsesStream(Stream):
    """A stream of the Responses API, whose last event carries the whole response."""

    event_types, first_event = ("response.",), "response.created"

    def __init__(self) -> None:
        self.response: Json = {}

    def _fold(self, event: Json) -> None:
        self.response = mapping(event.get("response")) or self.response
        status = text(event.get("type")).removeprefix("response.")
        if status in ("completed", "incomplete", "failed", "cancelled"):
            self.closed_with = event["type"]
            if event.get("response") and not self.response.get("status"):
                self.response["status"] = status
        self.finished = self.response.get("status") not in (None, "queued", "in_progress")

    def _choices(self) -> list[Choice]:
        return read_response({"status": "in_progress", "output": []} | self.response)


class AnthropicStream(Stream):
    event_types, first_event = ANTHROPIC_EVENTS, "message_start"

    def __init__(self) -> None:
        self.message: Json = {"type": "message"}
        self.usage: Json = {}
        self.blocks: list[tuple[Json, Pieces]] = []
        self.whole: Json = {}

    def _fold(self, event: Json) -> None:
        delta = mapping(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self.message |= mapping(event.get("message"))
                self.usage |= mapping(self.message.get("usage"))
            case "content_block_start":
                self.blocks.append((mapping(event.get("content_block")), Pieces()))
            case "content_block_delta" if self.blocks:
                self.blocks[-1][1].add(delta, "text", "thinking", "partial_json")
            case "message_delta":
                self.message |= delta
                self.usage |= mapping(event.get("usage"))
                self.finished = True
            case "message_stop" if event.get("message"):  # The SDK's helper adds it.
                self.whole, self.finished = mapping(event["message"]), True
            case "message_stop":
                self.closed_with = "message_stop"

    def _choices(self) -> list[Choice]:
        if self.whole:
            return read_response(self.whole)
        blocks = [start | pieces.joined() for start, pieces in self.blocks]
        for block in blocks:
            block["input"] = block.get("partial_json", block.get("input"))
        choices = read_response(self.message | {"content": blocks, "usage": self.usage})
        if not self.finished:
            choices[0].finish = choices[0].output_tokens = None
        return choices


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    is_custom: bool = False
    pieces: list[str] = field(default_factory=list)

    def is_followed_by(self, id_: str, name: str, piece: str, *, numbered: bool) -> bool:
        """Whether a delta that would otherwise go to this call begins the next one."""
        if not (name and self.name):
            return False
        if id_ and self.id:
            return id_ != self.id
        return not numbered and (name != self.name or (piece[:1] == "{" and self._is_whole()))

    def _is_whole(self) -> bool:
        if not self.pieces or not self.pieces[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.pieces))
        except ValueError:
            return False
        return True


class StreamedCalls:
    """Puts together the tool calls of a chat stream, which not every server numbers."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_key: dict[int | str, _Call] = {}

    def add(self, delta: Json) -> None:
        index, id_ = integer(delta.get("index")), str(delta.get("id") or "")
        custom = mapping(delta.get("custom"))
        body = custom or mapping(delta.get("function"))
        name, piece = text(body.get("name")), text(body.get("input" if custom else "arguments"))
        key = id_ if index is None else index
        call = self._by_key.get(key)
        if index is None and self._calls and not (id_ and call):
            call = self._calls[-1]
        if call is None or call.is_followed_by(id_, name, piece, numbered=index is not None):
            self._calls.append(call := _Call())
        self._by_key[key] = call
        call.id = call.id or id_
        call.is_custom |= bool(custom)
        if name != call.name:  # Some servers repeat it in every chunk, and others split it.
            call.name += name
        if piece:
            call.pieces.append(piece)

    def whole(self) -> list[Json]:
        return [
            {"custom": {"name": call.name, "input": "".join(call.pieces)}}
            if call.is_custom
            else {"function": {"name": call.name, "arguments": "".join(call.pieces)}}
            for call in self._calls
        ]


AWAITING_USAGE = 256
"""How many finished streams are held, since the usage comes in a chunk after the finish."""
UNFINISHED = 10_000
"""Beyond this many at once, the oldest is taken to be lost."""

Closed = Iterator[Exchange | Unreadable]


class OpenStreams:
    """Sorts a file's events into their streams, which may be interleaved."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[int, Stream]] = {}
        self._finished: dict[str, None] = {}
        self._latest = ""
        self._interleaved = False
        self._awaiting_done = 0
        self.any_seen = False

    def add(self, line: int, event: Json) -> Closed:
        """Add an event to its stream or, if it names none, to that of the event before it."""
        key = stream_id(event) or self._latest
        if key != self._latest and key in self._open:
            self._interleaved = True
        if key in self._open and not self._open[key][1].continues_with(event):
            yield from self._close(key)
        if key not in self._open:
            if event.get("choices") == [] or event.get("type") == "ping":
                return  # Too little to begin a stream with.
            self._open[key] = line, open_stream(event)
        self._latest, self.any_seen, stream = key, True, self._open[key][1]
        stream.add(event)
        if stream.finished or stream.error is not None:
            self._awaiting_done += key not in self._finished
            self._finished[key] = None
        else:
            self._finished.pop(key, None)
        if len(self._finished) > AWAITING_USAGE:
            yield from self._close(next(iter(self._finished)))
        if len(self._open) > UNFINISHED:
            yield from self._close(next(iter(self._open)))

    def get(self, event: Json) -> Stream | None:
        """Find the open stream that has this event's id."""
        found = self._open.get(stream_id(event)) if self._open else None
        return found[1] if found else None

    def end_latest(self) -> Closed:
        """Close the latest stream at a `[DONE]`, unless that could be another's."""
        if self._latest in self._open and not (self._interleaved and self._awaiting_done):
            self._open[self._latest][1].closed_with = END_OF_STREAM
        self._awaiting_done = max(self._awaiting_done - 1, 0)
        is_alone = list(islice(self._open, 2)) == [self._latest]
        if not self._interleaved and (is_alone or self._latest in self._finished):
            yield from self._close(self._latest)

    def close_finished(self) -> Closed:
        for key in list(self._finished):
            yield from self._close(key)

    def close_all(self) -> Closed:
        for key in list(self._open):
            yield from self._close(key)

    def _close(self, key: str) -> Closed:
        line, stream = self._open.pop(key)
        self._finished.pop(key, None)
        try:
            yield Exchange(line, stream.choices())
        except (Unrecognised, RecursionError) as error:
            yield Unreadable(line, str(error))
