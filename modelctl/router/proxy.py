"""The router's HTTP server: it takes calls until it is told to stop, and then drains."""

import asyncio
import hmac
import logging
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.router.call import Call
from modelctl.router.decisions import idle_deadline
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.presence import STATUS_PATH
from modelctl.router.settings import Settings
from modelctl.wording import counted

BACKLOG = 4096
LINGER_SECONDS = 1.0
"""How long a drain waits for a client that may be about to use its connection again."""

_THREADS = 64
"""Enough that servers which hang on a probe do not delay the look at others."""

log = logging.getLogger(__name__)


class Proxy:
    def __init__(self, settings: Settings, token: str) -> None:
        self._dispatcher = Dispatcher(settings)
        self._token = token.encode()
        self._draining, self._cut_short = asyncio.Event(), False
        self._open_calls, self._last_call = 0, -inf

    async def serve(self, listener: socket.socket, ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._interrupt, number)
        self._dispatcher.watcher.read_catalog()
        watching = asyncio.create_task(self._dispatcher.watcher.run())
        log.addFilter(_quotes_no_request)
        http = web.Server(self._handle, handler_cancellation=True, access_log=None, logger=log)
        accepting = await loop.create_server(http, sock=listener, backlog=BACKLOG)
        ready()
        await self._draining.wait()
        accepting.close()
        log.info("Draining %s", counted(self._open_calls, "request"))
        await self._drain(http)
        watching.cancel()
        log.info("Stopped")

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.rel_url.raw_path == STATUS_PATH:
            offered = request.headers.get(TOKEN_HEADER, "").encode(errors="surrogateescape")
            if hmac.compare_digest(offered, self._token):
                return web.json_response({"servers": self._report()})
        self._open_calls += 1
        try:
            return await Call(request, self._dispatcher, self._draining).answer()
        finally:
            self._open_calls -= 1
            self._last_call = time.monotonic()

    def _report(self) -> dict[str, dict[str, Any]]:
        now, dispatcher = time.monotonic(), self._dispatcher
        dispatcher.watcher.read_catalog()
        return {
            name: {
                "requests_held": dispatcher.queues.held(name),
                "requests_in_flight": backend.in_flight,
                "idle_stop_seconds": None if left == inf else round(max(left, 0), 1),
            }
            for name, backend in sorted(dispatcher.backends.items())
            for left in [idle_deadline(backend) - now]
            if name in dispatcher.watcher.entries
        }

    def _interrupt(self, number: int) -> None:
        """A second Ctrl-C ends the drain."""
        self._cut_short |= self._draining.is_set() and number == signal.SIGINT
        self._draining.set()

    async def _drain(self, http: web.Server) -> None:
        """Replies now close their connections, which sends each client to the next router."""
        began = time.monotonic()
        while not self._cut_short:
            await asyncio.sleep(0.02)
            quiet = time.monotonic() - max(began, self._last_call) > LINGER_SECONDS
            unread = any(
                c.transport and c.transport.get_write_buffer_size() for c in http.connections
            )
            if not self._open_calls and not unread and (quiet or not http.connections):
                return


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with the offending line, which may hold a key."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)
