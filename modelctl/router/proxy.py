"""The router's process, `router run`: it serves until it is told to stop, and then drains."""

import asyncio
import hmac
import logging
import os
import resource
import secrets
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from logging.handlers import RotatingFileHandler
from math import inf
from typing import Any

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from modelctl.errors import ModelctlError
from modelctl.files import private_dir
from modelctl.plugin.gate_files import TOKEN_HEADER
from modelctl.router import discovery
from modelctl.router.control import require_free_port
from modelctl.router.decisions import idle_deadline
from modelctl.router.discovery import STATUS_PATH, RouterProcess
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.local import LocalBackend
from modelctl.router.settings import Settings
from modelctl.router.steps import RoutedRequest
from modelctl.servers.locks import try_lock
from modelctl.supervisors.proc import Process
from modelctl.wording import counted

BACKLOG = 4096
LINGER_SECONDS = 1.0
"""How long a drain waits for a client that may be about to use its connection again."""

_THREADS = 64
"""Enough that servers which hang on a probe do not delay the look at others."""

_FIRST_PASSED_DESCRIPTOR = 3
_LOG_BYTES = 4 * 2**20

log = logging.getLogger(__package__)


class Proxy:
    """The HTTP server before a dispatcher. `token` opens its status route."""

    def __init__(self, dispatcher: Dispatcher, token: str) -> None:
        self._dispatcher = dispatcher
        self._token = token.encode()
        self._draining, self._cut_short = asyncio.Event(), False
        self._open_calls, self._last_call = 0, -inf

    async def serve(self, listener: socket.socket, router: RouterProcess) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._interrupt, number)
        self._dispatcher.watcher.read_catalog()
        watching = asyncio.create_task(self._dispatcher.watcher.run())
        log.addFilter(_quotes_no_request)
        http = web.Server(self.handle, handler_cancellation=True, access_log=None, logger=log)
        accepting = await loop.create_server(http, sock=listener, backlog=BACKLOG)
        discovery.announce(router)
        log.info("Listening at %s", router.endpoint.url)
        await self._draining.wait()
        accepting.close()
        log.info("Draining %s", counted(self._open_calls, "request"))
        await self._drain(http)
        watching.cancel()
        log.info("Stopped")

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.rel_url.raw_path == STATUS_PATH:
            offered = request.headers.get(TOKEN_HEADER, "").encode(errors="surrogateescape")
            if hmac.compare_digest(offered, self._token):
                return web.json_response({"servers": self._report()})
        self._open_calls += 1
        try:
            return await RoutedRequest(request, self._dispatcher, self._draining).answer()
        finally:
            self._open_calls -= 1
            self._last_call = time.monotonic()

    def _report(self) -> dict[str, dict[str, Any]]:
        now, dispatcher = time.monotonic(), self._dispatcher
        dispatcher.watcher.read_catalog()
        return {
            name: {
                "requests_held": len(dispatcher.queue.of(name)),
                "requests_in_flight": backend.in_flight,
                "idle_stop_seconds": None if left == inf else round(max(left, 0), 1),
            }
            for name, backend in sorted(dispatcher.states.items())
            for left in [idle_deadline(backend) - now]
            if name in dispatcher.watcher.entries
        }

    def _interrupt(self, number: int) -> None:
        """Begin to drain. A second Ctrl-C ends the drain."""
        self._cut_short |= self._draining.is_set() and number == signal.SIGINT
        self._draining.set()

    async def _drain(self, http: web.Server) -> None:
        """Wait for open requests. Replies now hang up, which sends clients to the next router."""
        began = time.monotonic()
        while not self._cut_short:
            await asyncio.sleep(0.02)
            quiet = time.monotonic() - max(began, self._last_call) > LINGER_SECONDS
            unread = any(
                c.transport and c.transport.get_write_buffer_size() for c in http.connections
            )
            if not self._open_calls and not unread and (quiet or not http.connections):
                return


def run(settings: Settings, supervisor: str) -> None:
    with (private_dir(discovery.folder()) / "running").open("w") as lock:
        if not try_lock(lock.fileno()) or discovery.running():
            message = "A router is already running here."
            raise ModelctlError(message, "modelctl router stop", code="already-running")
        with _passed_socket() or _own_socket(settings) as listener:
            host, port = listener.getsockname()[:2]
            settings = replace(settings, host=host, port=port)
            settings.require_key()
            _begin_log(echo=supervisor != "detached")
            os.chdir("/")  # it must not keep a disk from being unmounted
            # A request takes up to three descriptors, and shells allow 1,024.
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            process = Process.of(os.getpid())
            assert process
            router = RouterProcess(process, supervisor, asdict(settings), secrets.token_hex())
            proxy = Proxy(Dispatcher(settings, LocalBackend), router.token)
            with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
                runner.run(proxy.serve(listener, router))


def _passed_socket() -> socket.socket | None:
    """Take systemd's socket, on which connections wait while one router gives way to the next."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)


def _own_socket(settings: Settings) -> socket.socket:
    settings.require_key()
    require_free_port(settings.endpoint)
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)


def _begin_log(*, echo: bool) -> None:
    file = RotatingFileHandler(discovery.log_file(), maxBytes=_LOG_BYTES, backupCount=1)
    logging.basicConfig(
        format="%(asctime)s %(message)s",
        datefmt="%Y-%m-%d %H:%M:%S",
        handlers=[file, logging.StreamHandler(sys.stderr)] if echo else [file],
    )
    log.setLevel(logging.INFO)


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """Keep out aiohttp's log of a malformed request, whose offending line may hold a key."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError | ConnectionError)
