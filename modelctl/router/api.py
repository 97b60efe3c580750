"""The router's API: the paths that it passes on, a request's body, model lists and refusals."""

import asyncio
import json
import math
import re
from collections.abc import Callable, Mapping
from email.message import Message
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from modelctl.errors import ModelctlError
from modelctl.wording import duration, size

INFERENCE = frozenset(
    {
        *("/v1/chat/completions", "/v1/chat/completions/batch", "/v1/completions"),
        *("/v1/responses", "/v1/messages", "/v1/messages/count_tokens"),
        *("/v1/embeddings", "/v2/embed", "/pooling", "/classify"),
        *("/score", "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank", "/generative_scoring"),
        *("/v1/audio/transcriptions", "/v1/audio/translations"),
        *("/v1/decisions", "/v1/systemone", "/cohere/v2/chat"),
        *("/inference/v1/generate", "/invocations", "/tokenize", "/detokenize"),
    }
)
"""The paths that are passed on. Any other, such as a server's metrics, is never reached."""

MODELS = "/v1/models"
HEALTH = "/health"
RETRY_AFTER_SECONDS = 10.0

SILENT_UPLOAD_SECONDS = 15.0
LONGEST_UPLOAD_SECONDS = 600.0

_DISGUISES = {
    b"NaN": b"9E-81726",
    b"Infinity": b"9E-81727",
    rb"\ud": rb"\/~ud",
    rb"\uD": rb"\/~uD",
}
"""What a server takes though JSON forbids it, such as half an emoji, and a legal text for each."""

_STORED = {
    "GET": re.compile(r"/v1/responses/[\w-]+", re.ASCII),
    "POST": re.compile(r"/v1/responses/[\w-]+/cancel", re.ASCII),
}
_JSON_FIELD = re.compile(rb'"model"\s*:\s*"[^"\\]*"')


class Refusal(Exception):
    """An error reply of the router's own."""

    def __init__(
        self, status: int, code: str, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.retry_after = retry_after

    @classmethod
    def caused_by(cls, error: ModelctlError, retry_after: float | None = None) -> "Refusal":
        message = "\n".join(filter(None, [error.message, error.hint]))
        return cls(503, error.code, message, retry_after)

    @property
    def headers(self) -> dict[str, str]:
        if self.retry_after is not None:
            return {"Retry-After": str(math.ceil(self.retry_after))}
        return {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}


class _Asked(msgspec.Struct):
    """All that the router reads of a JSON body. The rest is checked, and takes no memory."""

    model: msgspec.Raw = msgspec.Raw(b"null")
    stream: msgspec.Raw = msgspec.Raw()


class Body(NamedTuple):
    """A request's body, which is JSON or, for audio, a form."""

    data: bytes | bytearray
    model: str | None
    streams: bool = False
    span: tuple[int, int] | None = None
    """Where a form has its model."""

    def naming(self, model: str) -> "Body":
        """Return the same body with another model, at the cost of one copy."""
        data, field = self.data, b'"model":' + json.dumps(model).encode()
        # Without an escaped letter, a key that appears once is the one that was read.
        is_plain = not self.span and data.count(b'"model"') == 1 and b"\\u006" not in data
        if self.span:
            (start, end), field = self.span, model.encode()
        elif is_plain and (found := _JSON_FIELD.search(data)):
            start, end = found.span()
        else:  # of two keys, a parser takes the last
            start = end = data.rindex(b"}")
            field = b"," + field
        renamed = b"".join([memoryview(data)[:start], field, memoryview(data)[end:]])
        return Body(renamed, model, self.streams, self.span and (start, start + len(field)))


async def read_body(request: web.BaseRequest, limit: int, grown: Callable[[int], None]) -> Body:
    """Read and parse a body. `grown` is told its size as it comes, and may refuse it."""
    data, content, loop = bytearray(), request.content, asyncio.get_running_loop()
    too_large = (request.content_length or 0) > limit
    if not too_large and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    deadline = loop.time() + LONGEST_UPLOAD_SECONDS
    try:
        while not too_large and not content.at_eof():
            if not (part := content.read_nowait()):
                async with asyncio.timeout_at(min(deadline, loop.time() + SILENT_UPLOAD_SECONDS)):
                    part = await content.readany()
            data += part
            too_large = len(data) > limit
            if not too_large:
                grown(len(data))
    except web.RequestPayloadError:
        raise Refusal(400, "bad-request", "The body's encoding is damaged.") from None
    except TimeoutError:
        silent, longest = duration(SILENT_UPLOAD_SECONDS), duration(LONGEST_UPLOAD_SECONDS)
        message = f"The body stopped arriving for {silent}, or took over {longest}."
        raise Refusal(408, "upload-stalled", message) from None
    if too_large:
        raise Refusal(413, "too-large", f"The body is over {size(limit)}, the router's limit.")
    return _parse(data, request.headers.get("Content-Type", ""))


def not_passed_on(path: str) -> Refusal:
    """Say what is wrong with a path, which is often the client's base URL."""
    if path in INFERENCE:
        return Refusal(405, "method-not-allowed", f"{path} takes a POST.")
    message = f"The router passes on only inference routes, and {path[:200]} is not one."
    if f"/v1{path}" in INFERENCE or path.startswith(("/models", "/responses/")):
        message = f"There is no route {path[:200]}. Add /v1 to the end of the client's base URL."
    elif path.startswith("/v1/v1/"):
        message = f"There is no route {path[:200]}. Take /v1 off the end of the client's base URL."
    return Refusal(404, "route-not-found", message)


def names_a_stored_response(method: str, path: str) -> bool:
    return method in _STORED and bool(_STORED[method].fullmatch(path))


def model_list(contexts: Mapping[str, int | None], *, anthropic: bool) -> dict[str, Any]:
    names = list(contexts)
    data = [model_item(name, contexts[name], anthropic=anthropic) for name in names]
    if not anthropic:
        return {"object": "list", "data": data}
    first, last = (names[0], names[-1]) if names else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}


def model_item(name: str, context: int | None, *, anthropic: bool) -> dict[str, Any]:
    item: dict[str, Any] = {"id": name, "max_model_len": context}
    # Both APIs require a date of release, and Anthropic's names the epoch for one that is unknown.
    if anthropic:
        return item | {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}
    return item | {"object": "model", "created": 0, "owned_by": "modelctl"}


def _parse(data: bytearray, content_type: str) -> Body:
    if content_type.lower().startswith("multipart/form-data"):
        return _form(data, content_type)
    try:
        if (encoding := json.detect_encoding(data)) != "utf-8":  # as with a byte-order mark
            data = bytearray(data.decode(encoding), "utf-8")
        named, streams = _read_fields(data)
        model = json.loads(named) if named.startswith(b'"') else None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Refusal(400, "bad-request", f"The body cannot be read as JSON: {reason}") from None
    if model is None and named != b"null":
        raise Refusal(400, "bad-request", "The request's model must be a string.")
    return Body(data, model, streams)


def _read_fields(data: bytearray) -> tuple[bytes, bool]:
    """Find the text of a body's model, and whether it streams.

    Python's parser is as lenient as a server's, but can need 40 times the body's size.
    """
    try:
        asked = msgspec.json.decode(data, type=_Asked)
        named = bytes(asked.model)
    except msgspec.DecodeError:
        for forbidden, legal in _DISGUISES.items():
            data = data.replace(forbidden, legal)
        asked = msgspec.json.decode(data, type=_Asked)
        named = bytes(asked.model)
        for forbidden, legal in _DISGUISES.items():
            named = named.replace(legal, forbidden)
    return named, asked.stream == msgspec.Raw(b"true")


def _form(data: bytearray, content_type: str) -> Body:
    """Find a form's model in place, where a parser would copy the audio and lose the offsets."""
    header = Message()
    header["Content-Type"] = content_type
    boundary = b"--" + re.escape(header.get_boundary("").encode(errors="surrogateescape"))
    line = rb"[^\r\n]{1,256}\r\n"
    disposition = rb'(?i:content-disposition: *form-data; *name=)(?:"%b"|%b)\r\n'
    field = rb"%b\r\n(?:%b){0,4}?%b(?:%b){0,4}\r\n([^\r\n]{0,4096})\r\n%b"
    model, stream = (
        re.search(field % (boundary, line, disposition % (name, name), line, boundary), data)
        for name in (b"model", b"stream")
    )
    streams = stream is not None and stream[1].lower() == b"true"
    if model is None:
        return Body(data, None, streams)
    return Body(data, model[1].decode(errors="replace"), streams, model.span(1))
