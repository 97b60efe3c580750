"""The router's API: the paths that it passes on, a request's body, model lists and refusals."""

import json
import math
import re
from email.message import Message
from typing import Any, NamedTuple

from aiohttp import web

from modelctl.errors import ModelctlError
from modelctl.wording import size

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


class Body(NamedTuple):
    """A request's body, which is JSON or, for audio, a form."""

    data: bytes
    model: str | None
    span: tuple[int, int] | None = None
    """Where a form has its model."""

    def naming(self, model: str) -> bytes:
        """Return the same body with another model."""
        if self.span:
            return self.data[: self.span[0]] + model.encode() + self.data[self.span[1] :]
        # Without an escaped letter, a key that appears once is the one that was read.
        if self.data.count(b'"model"') == 1 and b"\\u006" not in self.data:
            field = b'"model":' + json.dumps(model).encode()
            renamed, count = _JSON_FIELD.subn(lambda _: field, self.data, 1)
            if count:
                return renamed
        # Parsed again, so that a held request costs only its bytes.
        return json.dumps(_object(self.data) | {"model": model}, separators=(",", ":")).encode()


async def read_body(request: web.BaseRequest, limit: int) -> Body:
    data, content = bytearray(), request.content
    if (request.content_length or 0) <= limit:
        if request.headers.get("Expect", "").lower() == "100-continue":
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            while len(data) <= limit and not content.at_eof():
                data += await content.readany()
        except web.RequestPayloadError:
            raise Refusal(400, "bad-request", "The body's encoding is damaged.") from None
        if len(data) <= limit:
            return _parse(bytes(data), request.headers.get("Content-Type", ""))
    raise Refusal(413, "too-large", f"The body is over {size(limit)}, the router's limit.")


def names_a_stored_response(method: str, path: str) -> bool:
    return method in _STORED and bool(_STORED[method].fullmatch(path))


def model_list(names: list[str], *, anthropic: bool) -> dict[str, Any]:
    data = [model_item(name, anthropic=anthropic) for name in names]
    if not anthropic:
        return {"object": "list", "data": data}
    first, last = (names[0], names[-1]) if names else (None, None)
    return {"data": data, "has_more": False, "first_id": first, "last_id": last}


def model_item(name: str, *, anthropic: bool) -> dict[str, Any]:
    # Both APIs require a date of release, and Anthropic's names the epoch for one that is unknown.
    if anthropic:
        unknown = "1970-01-01T00:00:00Z"
        return {"id": name, "type": "model", "display_name": name, "created_at": unknown}
    return {"id": name, "object": "model", "created": 0, "owned_by": "modelctl"}


def _parse(data: bytes, content_type: str) -> Body:
    if content_type.lower().startswith("multipart/form-data"):
        return _form(data, content_type)
    model = _object(data).get("model")
    if model is not None and not isinstance(model, str):
        raise Refusal(400, "bad-request", "The request's model must be a string.")
    return Body(data, model)


def _object(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Refusal(400, "bad-request", f"The body cannot be read as JSON: {reason}") from None
    if not isinstance(document, dict):
        raise Refusal(400, "bad-request", "The body must be a JSON object.")
    return document


def _form(data: bytes, content_type: str) -> Body:
    """Find a form's model in place, where a parser would copy the audio and lose the offsets."""
    header = Message()
    header["Content-Type"] = content_type
    boundary = b"--" + re.escape(header.get_boundary("").encode(errors="surrogateescape"))
    line = rb"[^\r\n]{1,256}\r\n"
    disposition = rb'(?i:content-disposition: *form-data; *name=)(?:"model"|model)\r\n'
    field = rb"%b\r\n(?:%b){0,4}?%b(?:%b){0,4}\r\n([^\r\n]{0,4096})\r\n%b"
    found = re.search(field % (boundary, line, disposition, line, boundary), data)
    if found is None:
        return Body(data, None)
    return Body(data, found[1].decode(errors="replace"), found.span(1))
