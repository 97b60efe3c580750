"""Keeping a stored response to the person who made it.

A server gives a response to whoever names its id, and lets a client choose that id, even one that
is in use. So the router ends each id with a mark of its maker. It remembers nothing, so a restart
loses nothing.
"""

import json
import re
import secrets
from functools import partial
from typing import Any

from modelctl.router.api import Body, Refusal
from modelctl.router.callers import Caller
from modelctl.servers.definition.personal_keys import digest

_FIELDS = ("request_id", "previous_response_id", "background")
_MARKED = re.compile(r"(.*)-by-[0-9a-f]{16}", re.DOTALL)


def marked(body: Body, caller: Caller, *, is_stored: bool) -> Body:
    """Check a request of the Responses API, and give a response that will be stored its id."""
    if not caller.is_among_others:
        return body
    return body.edited(_FIELDS, partial(_marked, caller=caller, is_stored=is_stored))


def require_own(caller: Caller, response_id: object) -> None:
    """Refuse another's response as if there were none. One made without keys has no mark."""
    found = isinstance(response_id, str) and _MARKED.fullmatch(response_id)
    if found and not caller.is_owner and response_id != _with_mark(found[1], caller):
        raise not_found()


def not_found() -> Refusal:
    return Refusal(404, "not-found", "No running server has that response.")


def _marked(fields: dict[str, Any], caller: Caller, is_stored: bool) -> dict[str, Any]:
    require_own(caller, fields.get("previous_response_id"))
    if fields.get("background") and caller.key and caller.key.max_concurrent:
        message = "A key with a limit of requests at once cannot leave one in the background."
        raise Refusal(400, "bad-request", message)
    if not is_stored:
        return fields
    stem = fields.get("request_id") or f"resp_{secrets.token_hex(8)}"
    return fields | {"request_id": _with_mark(str(stem), caller)}


def _with_mark(stem: str, caller: Caller) -> str:
    return f"{stem}-by-{digest(json.dumps([caller.name, stem]))[:16]}"
