"""The recorder's view of HTTP: probes, rejections, clients that left, and which stop fired."""

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from modelctl.plugin.recorder import recorder
from modelctl.plugin.recorder_outputs import current_call, watch_outputs
from modelctl.records.tracker import Call

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

GENERATING_PATHS = (
    "/v1/chat/completions",
    "/v1/chat/completions/batch",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/inference/v1/generate",
    "/cohere/v2/chat",
    "/invocations",
)
LAST_EVENTS = (
    b"data: [DONE]",
    b"event: message_stop",
    b"event: response.completed",
    b"event: response.incomplete",
)
PROBE_HEADER = b"x-modelctl-probe"
RUN_LOG_KEY = "modelctl.run_log"
"""In a request's scope: the log that is owed its rows. Whoever takes it out writes them."""
LINGER_SECONDS = 0.1
"""The engine's statistics can arrive just after the response has been sent."""


class RecordEndings:
    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if not generates(scope):
            return await self.app(scope, receive, send)
        watch_outputs(scope.get("app"))
        watch = _Watch(scope, receive, send)
        recorder().open(watch.call)
        token = current_call.set(watch.call)
        try:
            return await self.app(scope, watch.receive, watch.send)
        except Exception:
            watch.call.failed = True
            raise
        finally:
            current_call.reset(token)
            watch.call.ended_at = time.time()
            _close_soon(watch.call)


def generates(scope: Message) -> bool:
    return scope.get("method") == "POST" and scope["path"].endswith(GENERATING_PATHS)


def has_header(scope: Message, wanted: bytes) -> bool:
    return any(name == wanted for name, _ in scope["headers"])


def _close_soon(call: Call) -> None:
    def close() -> None:
        (_close_soon if call.goes_on else recorder().close)(call)

    asyncio.get_running_loop().call_later(LINGER_SECONDS, close)


class _Watch:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._state = scope.setdefault("state", {})
        self._answered = False
        is_probe = has_header(scope, PROBE_HEADER)
        self.call = Call(self._request_id, is_probe, run_log=scope.pop(RUN_LOG_KEY, None))

    async def receive(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect" and not self._answered:
            self.call.abandoned = True
        return message

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.call.status = message["status"]
        elif message["type"] == "http.response.body":
            body = message.get("body", b"")
            self.call.read(body)
            # An SDK hangs up as soon as it has the last event, which is not giving up.
            self._answered |= not message.get("more_body") or body.startswith(LAST_EVENTS)
        return self._send(message)

    def _request_id(self) -> str | None:
        """vLLM leaves it in the request's state for middleware to find."""
        return getattr(self._state.get("request_metadata"), "request_id", None)
