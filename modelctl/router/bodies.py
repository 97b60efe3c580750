"""Reading and replacing the `model` of a request's body, which is JSON or, for audio, a form."""

import json
import re
from email.message import Message
from typing import Any, NamedTuple

from modelctl.router.refusals import Refusal

_JSON_FIELD = re.compile(rb'"model"\s*:\s*"[^"\\]*"')


class Body(NamedTuple):
    data: bytes
    model: str | None
    span: tuple[int, int] | None = None
    """Where a form has its model."""

    def naming(self, model: str) -> bytes:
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


def parse(data: bytes, content_type: str) -> Body:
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
    """Found in place, where a parser would copy the audio and lose the offsets."""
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
