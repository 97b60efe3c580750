"""Middleware that lets a request ask for thinking in any vendor's spelling."""

import json
import re
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.budget import vendor_fields
from modelctl.budget.format import Switch, format_in_force

Rewrite = Callable[[vendor_fields.Body, Switch | None], vendor_fields.Body]

_ROUTES: dict[str, Rewrite] = {
    "/v1/chat/completions": vendor_fields.on_chat,
    "/v1/messages": vendor_fields.on_messages,
    **dict.fromkeys(
        ("/v1/completions", "/v1/responses"), lambda body, _: vendor_fields.bounded(body)
    ),
}
_A_FIELD = re.compile(rb'"(reasoning|(enable_)?thinking|thinking_(token_)?budget)"\s*:')


class VendorFields:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        rewrite = next((how for route, how in _ROUTES.items() if path.endswith(route)), None)
        await self._app(scope, _rewriting(receive, rewrite) if rewrite else receive, send)


def _rewriting(receive: Receive, rewrite: Rewrite) -> Receive:
    """The body is read only once vLLM asks for it, and so after the key has been checked."""

    async def whole_body() -> Message:
        parts = []
        while (message := await receive())["type"] == "http.request":
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                return {"type": "http.request", "body": _rewritten(b"".join(parts), rewrite)}
        return message

    return whole_body


def _rewritten(content: bytes, rewrite: Rewrite) -> bytes:
    try:
        body = json.loads(content) if _A_FIELD.search(content) else None
    except (ValueError, RecursionError):
        return content  # vLLM says what is wrong with it.
    if not isinstance(body, dict):
        return content
    reasoning = format_in_force()
    changed = rewrite(body, reasoning.switch if reasoning else None)
    return content if changed is body else json.dumps(changed).encode()
