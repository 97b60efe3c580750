"""The router's process, `router run`: it serves until it is told to stop, and then drains."""

import asyncio
import hmac
import logging
import os
import resource
import secrets
import signal
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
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
from modelctl.router import api, discovery, queries, succession, tls
from modelctl.router.api import Refusal
from modelctl.router.backend import Backend
from modelctl.router.callers import cors_headers
from modelctl.router.catalog import Entry
from modelctl.router.connections import Connections
from modelctl.router.decisions import idle_deadline
from modelctl.router.discovery import STATUS_PATH, RouterProcess
from modelctl.router.dispatcher import Dispatcher
from modelctl.router.exchange import ClientExchange
from modelctl.router.local import LocalBackend
from modelctl.router.remote import RemoteBackend
from modelctl.router.settings import Settings
from modelctl.router.steps import Inference
from modelctl.servers.definition import store
from modelctl.servers.locks import try_lock
from modelctl.supervisors.base import Detached, Foreground
from modelctl.supervisors.proc import Process
from modelctl.wording import counted

LONGEST_DRAIN_SECONDS = 1800.0

_THREADS = 64
"""Enough that servers which hang on a probe do not delay the look at others."""

_OWN_DESCRIPTORS = 256
"""For looks, operations and spare connections."""

_LOG_BYTES = 4 * 2**20

log = logging.getLogger(__package__)


class Proxy:
    """The HTTP server before a dispatcher. `token` opens its status route."""

    def __init__(self, dispatcher: Dispatcher, token: str) -> None:
        self._dispatcher = dispatcher
        self._token = token.encode()
        self._draining, self._cut_short = asyncio.Event(), False
        # A request takes up to three descriptors, and one that is refused takes another.
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        own = min(_OWN_DESCRIPTORS, descriptors // 2)
        self._threads = min(_THREADS, own // 8)
        self._open_calls, self._most_calls = 0, (descriptors - own) // 4
        self._connections = Connections(2 * self._most_calls, dispatcher.is_held_up_by)

    async def serve(
        self,
        listener: socket.socket,
        context: ssl.SSLContext | None,
        router: RouterProcess,
        unit_pipe: int | None,
    ) -> None:
        """Serve until a signal comes or `unit_pipe` closes, and then drain."""
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(self._threads))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._interrupt, number)
        if unit_pipe is not None:
            loop.add_reader(unit_pipe, self._draining.set)
        self._dispatcher.watcher.read_catalog()
        self._dispatcher.meter.read()
        log.addFilter(_quotes_no_request)
        http = web.Server(self.handle, handler_cancellation=True, access_log=None, logger=log)
        self._connections.accept(listener, http, context)
        lending = asyncio.create_task(succession.lend(listener, router))
        chores = asyncio.gather(
            self._dispatcher.watcher.run(),
            self._dispatcher.meter.run(),
            self._connections.keep_sweeping(),
        )
        earlier = discovery.all_running()
        discovery.announce(router)
        for old in earlier:
            old.process.send(signal.SIGTERM)
        log.info("Listening at %s", router.endpoint.url)
        await self._draining.wait()
        if unit_pipe is not None:
            loop.remove_reader(unit_pipe)
        lending.cancel()
        self._connections.stop_accepting()
        log.info("Draining %s", counted(self._open_calls, "request"))
        await self._drain()
        chores.cancel()
        await asyncio.gather(chores, return_exceptions=True)
        log.info("Drained")

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        use = self._connections.use_of(request)
        use.busy = True
        self._open_calls += 1
        try:
            if self._draining.is_set():
                self._follow_successor()
            elif request.rel_url.raw_path == STATUS_PATH:
                offered = request.headers.get(TOKEN_HEADER, "").encode(errors="surrogateescape")
                if hmac.compare_digest(offered, self._token):
                    await self._dispatcher.watcher.catch_up(store.remote_names())
                    return web.json_response({"servers": self._report()})
            return await self._answer(ClientExchange(request, use, self._draining))
        finally:
            self._open_calls -= 1
            use.busy, use.since = False, time.monotonic()

    async def _answer(self, exchange: ClientExchange) -> web.StreamResponse:
        request, overloaded = exchange.request, self._open_calls > self._most_calls
        try:
            exchange.cors = cors_headers(request.method, request.headers, self._dispatcher.settings)
            if overloaded and exchange.path != api.HEALTH:
                message = "The router has as many requests as its limit of open files allows."
                raise Refusal(503, "too-many-open", message, api.RETRY_AFTER_SECONDS)
            if request.method == "POST" and exchange.path in api.INFERENCE:
                return await Inference(exchange, self._dispatcher).answer()
            return await queries.answer(exchange, self._dispatcher)
        except Refusal as refusal:
            return await exchange.refuse(refusal, hang_up=overloaded or refusal.status == 408)

    def _follow_successor(self) -> None:
        """Take the next router's key and origins, so that no open connection keeps the old ones."""
        newest, own = discovery.running(), self._dispatcher.settings
        if newest and newest.endpoint.shares_socket(own.endpoint):
            access = {key: newest.settings[key] for key in ("api_key", "allow_origins")}
            self._dispatcher.settings = replace(own, **access)

    def _report(self) -> dict[str, dict[str, Any]]:
        now, dispatcher = time.monotonic(), self._dispatcher
        dispatcher.watcher.read_catalog()
        states = dispatcher.states_of(dispatcher.states)
        return {
            name: {
                "state": states[name],
                "requests_held": len(dispatcher.queue.of(name)) + len(line.waiting),
                "requests_by_key": line.turns.counts(),
                "requests_in_flight": backend.in_flight,
                "idle_stop_seconds": None if left == inf else round(max(left, 0), 1),
            }
            for name, backend in sorted(dispatcher.states.items())
            for line, left in [(dispatcher.lines[name], idle_deadline(backend) - now)]
            if name in dispatcher.watcher.entries
        }

    def _interrupt(self, number: int) -> None:
        """Begin to drain. A second Ctrl-C ends the drain."""
        self._cut_short |= self._draining.is_set() and number == signal.SIGINT
        self._draining.set()

    async def _drain(self) -> None:
        """Wait for open requests. Replies now hang up, which sends clients to the next router."""
        deadline = time.monotonic() + LONGEST_DRAIN_SECONDS
        while self._connections.count and not self._cut_short and time.monotonic() < deadline:
            await asyncio.sleep(0.02)


def run(settings: Settings, supervisor: str) -> None:
    """Be the router. One that a supervisor runs takes the place of any that was there."""
    with ExitStack() as stack:
        old, refused = discovery.running(), False
        if supervisor == Foreground.name:
            lock = stack.enter_context((private_dir(discovery.folder()) / "running").open("w"))
            refused = not try_lock(lock.fileno())
        if refused or (old and Foreground.name in (supervisor, old.supervisor)):
            message = "A router is already running here."
            raise ModelctlError(message, "modelctl router stop", code="already-running")
        if listener := succession.passed_socket():
            host, port = listener.getsockname()[:2]
            settings = replace(settings, host=host, port=port)
        settings.require_key()
        context = tls.context_of(settings)
        _begin_log(echo=supervisor != Detached.name)
        os.chdir("/")  # it must not keep a disk from being unmounted
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # shells allow only 1,024
        unit_pipe = succession.leave_main_process()
        process = Process.of(os.getpid())
        assert process
        router = RouterProcess(
            process, supervisor, asdict(settings), secrets.token_hex(), discovery.code_id()
        )
        proxy = Proxy(Dispatcher(settings, _backend_for), router.token)
        listener = stack.enter_context(listener or succession.own_socket(settings, old))
        with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
            runner.run(proxy.serve(listener, context, router, unit_pipe))


def _backend_for(entry: Entry) -> Backend:
    return RemoteBackend(entry) if entry.remote else LocalBackend(entry)


def _begin_log(*, echo: bool) -> None:
    with suppress(OSError):
        private_dir(discovery.folder())
    logging.raiseExceptions = False  # a full disk loses the lines, and nothing else
    file = RotatingFileHandler(discovery.log_file(), "a", _LOG_BYTES, backupCount=1, delay=True)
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
