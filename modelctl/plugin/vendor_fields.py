"""Middleware that lets a request ask for thinking in any vendor's fields, on any route.

It also refuses what would escape a budget, which no later stage could tell from other requests.
"""

import json
import re
from collections.abc import Callable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.budget import vendor_fields
from modelctl.budget.format import Switch, format_in_force
from modelctl.budget.profiles import profile_in_force
from modelctl.budget.vendor_fields import Body

Rewrite = Callable[[Body], Body]

_A_FIELD = re.compile(
    rb'"(reasoning(_effort)?|(enable_)?thinking|thinking_(token_)?budget|use_beam_search'
    rb'|prompt_embeds)"\s*:'
    rb"|\\u00[5-7]|\x00"  # Escapes and UTF-16 can hide a name from this search.
)


def _switch() -> Switch | None:
    reasoning = format_in_force()
    return reasoning.switch if reasoning else None


def _on_chat(body: Body) -> Body:
    return vendor_fields.on_chat(body, _switch())


def _on_completions(body: Body) -> Body:
    return vendor_fields.on_completions(body, profile_in_force())


def _on_cohere(body: Body) -> Body:
    return vendor_fields.on_cohere(body, _switch())


_ROUTES: dict[str, Rewrite] = {
    "/v1/chat/completions": _on_chat,
    "/v1/chat/completions/batch": _on_chat,
    "/v1/completions": _on_completions,
    "/v1/responses": vendor_fields.on_responses,
    "/v1/messages": lambda body: vendor_fields.on_messages(body, _switch()),
    "/cohere/v2/chat": _on_cohere,
    "/invocations": lambda body: _on_chat(body) if "messages" in body else _on_completions(body),
}


class VendorFields:
    """ASGI middleware that rewrites other vendors' thinking fields as vLLM's."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removesuffix("/render")
        rewrite = next((how for route, how in _ROUTES.items() if path.endswith(route)), None)
        if rewrite is None:
            await self._app(scope, receive, send)
            return
        exchange = _Rewriting(receive, send, rewrite)
        await self._app(scope, exchange.receive, exchange.send)
        if exchange.refusal:
            error = {"type": "BadRequestError", "code": 400, **exchange.refusal._asdict()}
            response = JSONResponse({"error": error}, 400)
            await response(scope, receive, send)


class _Rewriting:
    """Rewrites one body when vLLM asks for it, and so after the key has been checked.

    vLLM gets nothing of a refused one, and its complaint about that is dropped.
    """

    def __init__(self, receive: Receive, send: Send, rewrite: Rewrite) -> None:
        self._receive, self._send, self._rewrite = receive, send, rewrite
        self.refusal: vendor_fields.UncappableField | None = None

    async def receive(self) -> Message:
        parts = []
        while (message := await self._receive())["type"] == "http.request":
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                return {"type": "http.request", "body": self._rewritten(b"".join(parts))}
        return message

    async def send(self, message: Message) -> None:
        if not self.refusal:
            await self._send(message)

    def _rewritten(self, content: bytes) -> bytes:
        # On Cohere's route, even a body that names no field is changed.
        may_change = self._rewrite is _on_cohere or _A_FIELD.search(content)
        try:
            body = json.loads(content) if may_change else None
        except (ValueError, RecursionError):
            return content  # vLLM says what is wrong with it.
        if not isinstance(body, dict):
            return content
        changed = self._rewrite(body)
        self.refusal = vendor_fields.refusal(changed, profile_in_force(), _switch())
        if self.refusal:
            return b""
        return content if changed is body else json.dumps(changed).encode()
