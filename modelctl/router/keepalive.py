"""Keeping a held stream alive, since clients and proxies give up on a minute of silence."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from modelctl import access
from modelctl.router.api import Refusal
from modelctl.router.backend import BackendReply

FIRST_SECONDS = 20.0
"""A request that is answered sooner keeps its true status."""

EVERY_SECONDS = 10.0

_COMMENT = b": keep-alive\n\n"
_SIGNS_OF_LIFE = {
    "/v1/chat/completions": _COMMENT,
    "/v1/completions": _COMMENT,
    "/v1/responses": _COMMENT,
    "/v1/audio/transcriptions": _COMMENT,
    "/v1/audio/translations": _COMMENT,
    "/v1/messages": b'event: ping\ndata: {"type": "ping"}\n\n',
}
_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx would keep these few bytes to itself
}
_QUOTED_BYTES = 2000


class KeepAlive:
    """The early beginning of a streamed reply. `finished` adds the router's headers to it."""

    def __init__(
        self,
        request: web.BaseRequest,
        path: str,
        finished: Callable[[web.StreamResponse], web.StreamResponse],
    ) -> None:
        self.response: web.StreamResponse | None = None
        """The reply, once its 200 has been sent."""
        self._request, self._path, self._finished = request, path, finished
        self._task: asyncio.Task[None] | None = None

    def begin(self) -> None:
        if self._path in _SIGNS_OF_LIFE:
            self._task = asyncio.create_task(self._keep())

    def end(self) -> None:
        if self._task:
            self._task.cancel()

    async def fail(self, refusal: Refusal) -> web.StreamResponse:
        """End a reply that has begun with its API's error event."""
        assert self.response is not None
        api = access.api_of(self._path, {})
        event = access.error_event(api, self._path, refusal.status, refusal.code, refusal.message)
        with suppress(ConnectionError):
            await self.response.write_eof(event)
        return self.response

    async def _keep(self) -> None:
        await asyncio.sleep(FIRST_SECONDS)
        self.response = self._finished(web.StreamResponse(headers=_HEADERS))
        with suppress(ConnectionError):
            await self.response.prepare(self._request)
            while True:
                await self.response.write(_SIGNS_OF_LIFE[self._path])
                await asyncio.sleep(EVERY_SECONDS)


async def require_stream(reply: BackendReply) -> None:
    """Raise the server's own error if it answered with anything but a stream."""
    kinds = (value for name, value in reply.headers if name.lower() == "content-type")
    if reply.status == 200 and "event-stream" in next(kinds, ""):
        return
    body, status = await reply.read_body(), 502 if reply.status < 400 else reply.status
    message = f"The server answered {reply.status}: {body[:_QUOTED_BYTES].decode(errors='replace')}"
    code = status
    with suppress(ValueError, LookupError, AttributeError, TypeError, RecursionError):
        document = json.loads(body)
        error = document.get("error", document)
        message, code = str(error["message"]), error.get("code") or status
    raise Refusal(status, str(code), message)
