"""A request that the gate has admitted: whom it waits for, and its error if the engine hangs."""

from contextlib import suppress

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from modelctl import access

HUNG_KEY = "modelctl.hung"
"""In a request's state: the gate has answered it, so its end is not its client's doing."""

_CODE = "hung"
_MESSAGE = (
    "The server's engine hung, so this request was not finished. "
    "modelctl is restarting the server. Send the request again."
)


class AdmittedRequest:
    """Stands between the app and one client."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, route: str) -> None:
        self._scope, self._receive, self._send, self._route = scope, receive, send, route
        self._uploaded = self._sending = self._ended = self._failed = False
        self._state = scope.setdefault("state", {})
        self._content_type: str | None = None  # until the reply has begun

    @property
    def waits_for_engine(self) -> bool:
        """False while its client uploads or reads slowly, and for a WebSocket, which may idle."""
        return self._uploaded and not (self._sending or self._ended)

    async def receive(self) -> Message:
        message = await self._receive()
        self._uploaded |= message["type"] == "http.request" and not message.get("more_body")
        return message

    async def send(self, message: Message) -> None:
        if self._failed:
            return
        if message["type"] == "http.response.start":
            headers = Headers(raw=list(message.get("headers", [])))
            self._content_type = headers.get("content-type", "")
        self._ended = message["type"] == "http.response.body" and not message.get("more_body")
        self._sending = True
        try:
            await self._send(message)
        finally:
            self._sending = False

    async def fail(self) -> None:
        """Answer in the app's stead, with a status or as the last event of a stream."""
        if self._ended:
            return
        api = access.api_of(self._route, Headers(scope=self._scope))
        self._failed = self._state[HUNG_KEY] = True
        with suppress(OSError, RuntimeError):  # its client has gone
            if self._scope["type"] == "websocket":
                await self._send({"type": "websocket.close", "code": 1012})
            elif self._content_type is None:
                body = access.error_body(api, 503, _CODE, _MESSAGE)
                reply = JSONResponse(body, 503, {"Retry-After": "10", "Connection": "close"})
                await reply(self._scope, self._receive, self._send)
            elif self._content_type.startswith("text/event-stream"):
                event = access.error_event(api, self._route, 503, _CODE, _MESSAGE)
                await self._send({"type": "http.response.body", "body": event})
