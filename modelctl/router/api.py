"""The router's API: the paths that it passes on, a request's body, and refusals."""

import asyncio
import json
import math
import re
import secrets
import time
from collections.abc import Callable, Collection
from email.message import Message
from itertools import count
from typing import Any, NamedTuple, TypeVar

import msgspec
from aiohttp import web

from modelctl.errors import ModelctlError
from modelctl.records import run_log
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
"""The paths that are passed on. Any other, such as a server's /sleep, is never reached."""

RESPONSES = "/v1/responses"
GENERATING = {"/v1/chat/completions", "/v1/completions", RESPONSES, "/v1/messages", "/invocations"}
MODELS = "/v1/models"
HEALTH = "/health"
RETRY_AFTER_SECONDS = 10.0

PREFER, NO_WAIT = "Prefer", "wait=0"
"""With this header (RFC 7240) a request is turned away, not held: it has somewhere else to go."""

NOT_RUN = "X-Modelctl-Not-Run"
"""Marks this router's own 503s, so that one in front of it may send the request elsewhere."""

VIA = f"1.1 router-{secrets.token_hex(8)}"
"""Added to what goes to another machine, so that this router knows a request that comes back."""

MOST_FIELDS, LARGEST_FIELD_BYTES = 1000, 2**20
"""The limits of a body that the router edits, and of each field that it reads to do so."""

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
_T = TypeVar("_T")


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
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {NOT_RUN: "1"}}.get(self.status, {})
        if self.retry_after is not None:
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        return headers


class _Asked(msgspec.Struct):
    """All that the router reads of a JSON body. The rest is checked, and takes no memory."""

    model: msgspec.Raw = msgspec.Raw(b"null")
    stream: msgspec.Raw = msgspec.Raw()


_ASKED, _TRUE = msgspec.json.Decoder(_Asked), msgspec.Raw(b"true")


class _FieldName(str):
    """A type of its own, so that the parser asks for each, and can be stopped."""


class Body(NamedTuple):
    """A request's body, which is JSON or, for audio, a form."""

    data: bytes | bytearray
    model: str | None
    streams: bool = False
    span: tuple[int, int] | None = None
    """Where a form has its model."""
    is_form: bool = False

    def read(self, decoder: "msgspec.json.Decoder[_T]") -> _T:
        """Read the fields that a struct names. Any that is `Raw` takes no memory."""
        return _leniently(self.data, decoder)[0]

    def edited(
        self, names: Collection[str], edit: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> "Body":
        """Replace these fields with what `edit` makes of them. The others are never parsed."""
        if self.is_form:
            return self
        fields, disguised = _fields(self.data)
        texts = {name: _restored(fields.pop(name), disguised) for name in names if name in fields}
        if large := [name for name, text in texts.items() if len(text) > LARGEST_FIELD_BYTES]:
            message = f"{large[0]} is over {size(LARGEST_FIELD_BYTES)}, the router's limit."
            raise Refusal(413, "too-large", message)
        try:
            asked = {name: json.loads(text) for name, text in texts.items()}
            new = json.dumps(edit(asked), separators=(",", ":")).encode()[1:-1]
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None
        parts: list[Any] = [new] if new else []
        for name, value in fields.items():
            parts += [b"," * bool(parts), msgspec.json.encode(str(name)), b":", value]
        return self._replace(data=_restored(b"".join([b"{", *parts, b"}"]), disguised))

    def naming(self, model: str) -> "Body":
        """Return the same body with another model, at the cost of one copy."""
        data, field = self.data, b'"model":' + json.dumps(model).encode()
        # Without an escaped letter, a key that appears once is the one that was read.
        is_plain = not self.span and data.count(b'"model"') == 1 and b"\\u006" not in data
        if self.span:
            (start, end), field = self.span, model.encode()
        elif is_plain and (found := _JSON_FIELD.search(data)):
            start, end = found.span()
        elif self.is_form:
            return self
        else:
            return self.edited(["model"], lambda _: {"model": model})._replace(model=model)
        renamed = b"".join([memoryview(data)[:start], field, memoryview(data)[end:]])
        span = self.span and (start, start + len(field))
        return Body(renamed, model, self.streams, span, self.is_form)


async def read_body(request: web.BaseRequest, limit: int, grown: Callable[[int], None]) -> Body:
    """Read and parse a body. `grown` is told its size as it comes, and may refuse it."""
    data, content = bytearray(), request.content
    too_large = (request.content_length or 0) > limit
    if not too_large and request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    deadline = time.monotonic() + LONGEST_UPLOAD_SECONDS
    try:
        while not too_large and not content.at_eof():
            if not (part := content.read_nowait()):
                async with asyncio.timeout(min(deadline - time.monotonic(), SILENT_UPLOAD_SECONDS)):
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


def with_one_v1(request: web.BaseRequest) -> web.BaseRequest:
    """Mend the path of a client whose base URL lacks /v1, or has one that the client also adds."""
    whole = request.rel_url.raw_path
    if whole in INFERENCE or (path := run_log.split(whole)[1]) in INFERENCE:
        return request
    mended = path[3:] if path.startswith("/v1/v1/") else f"/v1{path}"
    if mended not in INFERENCE and not f"{mended}/".startswith((f"{MODELS}/", f"{RESPONSES}/")):
        return request
    mended = whole.removesuffix(path) + mended
    return request.clone(rel_url=request.rel_url.with_path(mended, encoded=True, keep_query=True))


def not_passed_on(path: str) -> Refusal:
    if path in INFERENCE:
        return Refusal(405, "method-not-allowed", f"{path} takes a POST.")
    message = f"The router passes on only inference routes, and {path[:200]} is not one."
    return Refusal(404, "route-not-found", message)


def names_a_stored_response(method: str, path: str) -> bool:
    return method in _STORED and bool(_STORED[method].fullmatch(path))


def _parse(data: bytearray, content_type: str) -> Body:
    if content_type.lower().startswith("multipart/form-data"):
        return _form(data, content_type)
    try:
        if (encoding := json.detect_encoding(data)) != "utf-8":  # as with a byte-order mark
            data = bytearray(data.decode(encoding), "utf-8")
        asked, disguised = _leniently(data, _ASKED)
        named = _restored(asked.model, disguised)
        decode = json.loads if disguised else msgspec.json.decode
        model = decode(named) if named.startswith(b'"') else None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _unreadable(error) from None
    if model is None and named != b"null":
        raise Refusal(400, "bad-request", "The request's model must be a string.")
    return Body(data, model, asked.stream == _TRUE)


def _leniently(data: bytes | bytearray, decoder: "msgspec.json.Decoder[_T]") -> tuple[_T, bool]:
    """Decode a body, and tell whether it had to be disguised for that.

    Python's parser is as lenient as a server's, but can need 40 times the body's size.
    """
    try:
        return decoder.decode(data), False
    except msgspec.DecodeError:
        for forbidden, legal in _DISGUISES.items():
            data = data.replace(forbidden, legal)
        return decoder.decode(data), True


def _restored(part: bytes | msgspec.Raw, disguised: bool) -> bytes:
    text = bytes(part)
    for forbidden, legal in _DISGUISES.items() if disguised else ():
        text = text.replace(legal, forbidden)
    return text


def _fields(data: bytes | bytearray) -> tuple[dict[Any, msgspec.Raw], bool]:
    seen = count()

    def field_name(_kind: type, name: str) -> _FieldName:
        if next(seen) >= MOST_FIELDS:
            raise Refusal(400, "bad-request", f"The body has over {MOST_FIELDS:,} fields.")
        return _FieldName(name)

    decoder = msgspec.json.Decoder(dict[_FieldName, msgspec.Raw], dec_hook=field_name)
    try:
        return _leniently(data, decoder)
    except ValueError as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> Refusal:
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return Refusal(400, "bad-request", f"The body cannot be read as JSON: {reason}")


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
        return Body(data, None, streams, is_form=True)
    return Body(data, model[1].decode(errors="replace"), streams, model.span(1), is_form=True)
