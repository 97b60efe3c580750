"""Sending requests to an HTTP server, and passing each reply to its client as it arrives.

Chunks go from one socket to the other inside the event loop's read callback. Waking a task for
each, as an HTTP client library must, would double what a token costs.
"""

import asyncio
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import cast

import httptools
from aiohttp import web

from modelctl.client import HOP_BY_HOP, Client, Untrusted
from modelctl.plugin import gate_files
from modelctl.records import run_log
from modelctl.router.api import PREFER, VIA, Refusal
from modelctl.router.backend import BackendReply, NotAdmitted, OwnHeaders, ReplyCut

CONNECT_SECONDS = 10

_SHORT_BYTES = 2**16
_KEPT_EVENTS, _KEPT_READS = 8, 64
"""How much of its end a stream keeps for its excerpt, and how much any other reply."""
_SPARES = 4
_SPARE_SECONDS = 10
# The body has been read and decoded, and keys and origins have been checked.
_NOT_SENT = HOP_BY_HOP | {
    *("host", "content-length", "content-encoding", "expect"),
    *("authorization", "x-api-key", "origin", "sec-fetch-site", gate_files.TOKEN_HEADER.lower()),
}

_SENT_AWAY = {
    *("accept", "accept-encoding", "content-type", "user-agent", PREFER.lower(), "via"),
    *("anthropic-version", "anthropic-beta", "openai-beta"),
    *("x-request-id", "x-session-id", "traceparent", "tracestate"),
}
"""All that another machine sees of a request's headers. Any other could hold a key."""

_LINK_OPTIONS = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 15_000),
]
"""The kernel then ends a connection 15 s after its link is cut, however long a model thinks."""

_STREAM_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)]
"""Delays acknowledgements, as on a connection that is reused. A new one sends one for each read."""

_PROMPT_READS = 8
"""These are acknowledged at once, or a server without TCP_NODELAY would hold its first tokens."""

_READ_BUFFER = memoryview(bytearray(2**15))
"""Shared, since each read is parsed at once. A slow client costs at most one read."""

_TLS_READ_BUFFER = memoryview(bytearray(2**19))
"""Takes all that one read of the wire can bring, so that nothing waits undecrypted."""


class Upstream:
    """The way to one HTTP server: the headers that it needs, and connections opened ahead."""

    def __init__(
        self, name: str, client: Client, is_alive: Callable[[], bool], *, follows_runs: bool
    ) -> None:
        self._name, self._client, self._is_alive = name, client, is_alive
        self._follows_runs = follows_runs
        self._own_headers = [
            f"Host: {client.endpoint.authority}",
            *(f"{header}: {value}" for header, value in client.key_header.items()),
            "Sec-Fetch-Site: none",  # a page that the router allows is no page to the server
            "X-Modelctl-Retries: 1",
            "Connection: close",
        ]
        self._spares: dict[_Connection, asyncio.TimerHandle] = {}
        """Each with the timer that closes it, oldest first."""
        self._connecting: set[asyncio.Task[None]] = set()

    async def send(
        self, request: web.BaseRequest, body: bytes | bytearray, headers: OwnHeaders
    ) -> BackendReply:
        """Send a request, and return once the reply's headers have come. The caller closes it."""
        connection = self._spare() or await self._connect()
        await _exchange(self._name, connection, self._head(request, len(body), headers), body)
        connection.on_close = self._prepare_next
        return connection

    def _head(self, request: web.BaseRequest, length: int, headers: OwnHeaders) -> bytes:
        asked = request.rel_url.raw_path_qs
        path = self._client.path(asked if self._follows_runs else run_log.split(asked)[1])
        return _head(request.method, path, self._own_headers + _passed_on(request, headers), length)

    def _spare(self) -> "_Connection | None":
        while self._spares:
            self._spares.pop(spare := next(iter(self._spares))).cancel()
            if spare.is_open():
                return spare
        return None

    def _prepare_next(self) -> None:
        """Open a connection ahead of its request.

        Reusing one would be as quick, but a server times those out, and a request that crossed
        the timeout could not be told from one that had run.
        """
        if len(self._spares) + len(self._connecting) < _SPARES:
            task = asyncio.create_task(self._add_spare())
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)

    async def _add_spare(self) -> None:
        with suppress(NotAdmitted):
            spare, loop = await self._connect(), asyncio.get_running_loop()
            self._spares[spare] = loop.call_later(_SPARE_SECONDS, self._expire, spare)

    def _expire(self, spare: "_Connection") -> None:
        del self._spares[spare]
        spare.close()

    async def _connect(self) -> "_Connection":
        if not self._is_alive():
            raise NotAdmitted  # and its port may be another's by now
        return await _connect(self._client, CONNECT_SECONDS)


class RemoteUpstream:
    """The way to another machine.

    It keeps no spare connections. A request written to one whose link had been cut would be lost,
    where a failure to connect proves that nothing was sent.
    """

    def __init__(self, name: str, client: Client) -> None:
        self._name, self._client = name, client
        usual_port = ":443" if client.endpoint.tls else ":80"
        self._own_headers = [
            f"Host: {client.endpoint.authority.removesuffix(usual_port)}",
            *(f"{header}: {value}" for header, value in client.key_header.items()),
            "Connection: close",
        ]
        self._open: dict[_Connection, float] = {}
        """Those that carry a request, with when it was sent, earliest first."""
        self._closed_bytes = self._heard_bytes = 0
        self._heard_at = 0.0

    async def send(
        self,
        request: web.BaseRequest,
        body: bytes | bytearray,
        headers: OwnHeaders,
        *,
        connect_seconds: float,
    ) -> BackendReply:
        connection = await _connect(self._client, connect_seconds)
        connection.set_options(_LINK_OPTIONS)
        self._open[connection] = time.monotonic()
        connection.on_close = partial(self._forget, connection)
        path = self._client.path(run_log.split(request.rel_url.raw_path_qs)[1])
        lines = _passed_on(request, headers)
        passed = [line for line in lines if line.partition(":")[0].lower() in _SENT_AWAY]
        head = _head(request.method, path, [*self._own_headers, *passed, f"Via: {VIA}"], len(body))
        await _exchange(self._name, connection, head, body)
        # A client that followed a redirect would take its key along.
        connection.headers = [each for each in connection.headers if each[0].lower() != "location"]
        return connection

    def silence(self) -> float:
        """Tell for how long it has had requests, and sent no part of any reply's body."""
        now, heard = time.monotonic(), self._closed_bytes + sum(c.length for c in self._open)
        if heard > self._heard_bytes:  # found out here, since reading the clock costs each token
            self._heard_bytes, self._heard_at = heard, now
        return now - max(next(iter(self._open.values()), now), self._heard_at)

    @property
    def is_streaming(self) -> bool:
        return any(connection.status for connection in self._open)

    def abort_all(self) -> None:
        for connection in list(self._open):
            connection.close()

    def _forget(self, connection: "_Connection") -> None:
        if self._open.pop(connection, None):
            self._closed_bytes += connection.length


def _passed_on(request: web.BaseRequest, headers: OwnHeaders) -> list[str]:
    """Write the router's own headers, and then those of the client's that may go on."""
    lines = [f"{name}: {value}" for name, value in headers.items() if value is not None]
    replaced = set(map(str.lower, headers))
    for name, value in request.headers.items():
        if (lower := name.lower()) not in _NOT_SENT and lower not in replaced:
            lines.append(f"{name}: {value}")
    return lines


def _head(method: str, path: str, headers: list[str], length: int) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", *headers, f"Content-Length: {length}\r\n\r\n"]
    return "\r\n".join(lines).encode(errors="surrogateescape")


async def _connect(client: Client, seconds: float) -> "_Connection":
    loop, endpoint = asyncio.get_running_loop(), client.endpoint
    try:
        host, tls = endpoint.local_host, client.tls_context() if endpoint.tls else None
        async with asyncio.timeout(seconds):
            if path := endpoint.socket_path:
                _, connection = await loop.create_unix_connection(_Connection, path)
            else:
                _, connection = await loop.create_connection(_Connection, host, endpoint.port)
            if tls:
                await connection.start_tls(tls, host)
    except (OSError, Untrusted):
        raise NotAdmitted from None
    return connection


async def _exchange(
    server: str, connection: "_Connection", head: bytes, body: bytes | bytearray
) -> None:
    """Send a request, and wait for its reply's headers. A failure closes the connection."""
    try:
        connection.send(head, body)
        await connection.read_head()
        if connection.status == 503 and await connection.is_from_the_gate():
            raise NotAdmitted
    except BaseException as error:
        connection.close()
        if isinstance(error, ReplyCut):
            message = f"{server} hung up without a reply. It may have run the request."
            raise Refusal(502, "server-hung-up", message) from None
        raise


class _Connection(asyncio.BufferedProtocol):
    """A connection that carries one request, and is then its `BackendReply`."""

    def __init__(self) -> None:
        self.status = self.length = self.events = self._reads = 0
        self.headers: list[tuple[str, str]] = []
        self.complete = False
        self._buffer = _READ_BUFFER
        self.on_close: Callable[[], None] | None = None
        self._unsent: list[bytes] = []
        self._first, self._latest = b"", deque[bytes](maxlen=_KEPT_READS)
        self._parser = httptools.HttpResponseParser(self)
        self._news = asyncio.Event()
        self._closed = self._chunked = False
        self._client: asyncio.WriteTransport | None = None

    def is_open(self) -> bool:
        return not self._transport.is_closing()

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        """Lay TLS over the wire, which stays the one to pause.

        A paused TLS transport goes on reading, and drops what it holds when the server hangs up.
        """
        self._buffer, loop = _TLS_READ_BUFFER, asyncio.get_running_loop()
        secured = await loop.start_tls(self._wire, self, context, server_hostname=host)
        self._transport = secured or self._wire  # which has closed, as `send` will find

    def set_options(self, options: list[tuple[int, int, int]]) -> None:
        with suppress(OSError, AttributeError):  # it is not TCP, or has closed, as `send` will find
            for option in options:
                self._wire.get_extra_info("socket").setsockopt(*option)

    def send(self, head: bytes, body: bytes | bytearray) -> None:
        if not self.is_open():
            raise NotAdmitted
        self._transport.writelines([head, body])

    async def read_head(self) -> None:
        while not self.status:
            await self._next_news()

    async def read_body(self) -> bytes:
        """Read a short body, or the beginning of a long one. It can still be relayed."""
        while not self.complete and sum(map(len, self._unsent)) < _SHORT_BYTES:
            self._wire.resume_reading()
            await self._next_news()
        return b"".join(self._unsent)

    async def is_from_the_gate(self) -> bool:
        """Tell whether a 503 is the gate's, since only that one proves that nothing ran."""
        is_json = any(n.lower() == "content-type" and "json" in v for n, v in self.headers)
        return is_json and gate_files.TURNED_AWAY.encode() in await self.read_body()

    async def relay(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        """Pass the body on behind a response's headers, no faster than the client reads it."""
        arrived, self._unsent = b"".join(self._unsent), []
        if arrived:
            await response.write(arrived)
        request.writer.send_headers()
        self._chunked = response.headers.get("Transfer-Encoding") == "chunked"
        client = request.transport
        if client is None:
            raise ConnectionResetError
        # The kernel's buffer is enough. A TLS transport pauses at its limit, and others past it.
        client.set_write_buffer_limits(1 if client.get_extra_info("sslcontext") else 0)
        while not self.complete or self._unsent:
            await request.writer.drain()
            if client.is_closing():
                raise ConnectionResetError
            self._client = client
            self._wire.resume_reading()
            self._pass_on()
            if not self.complete:
                await self._next_news()

    def excerpt(self) -> tuple[bytes, bytes]:
        latest = b"".join(self._latest)
        return (latest, b"") if latest.startswith(self._first) else (self._first, latest)

    def close(self) -> None:
        """Hang up, which the server takes as its cue to abort."""
        self._client, self._closed = None, True
        self._transport.abort()
        if self.on_close:
            self.on_close()

    async def _next_news(self) -> None:
        if not self._news.is_set():
            if self._closed:
                raise ReplyCut
            await self._news.wait()
        self._news.clear()

    def _pass_on(self) -> None:
        client = self._client
        if client and not client.is_closing():
            if data := b"".join(self._unsent):
                self._unsent.clear()
                client.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
            if not client.get_write_buffer_size():
                return
        self._client = None
        self._wire.pause_reading()
        self._news.set()

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = self._wire = cast(asyncio.Transport, transport)

    def get_buffer(self, _wanted: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, count: int) -> None:
        had_head = self.status
        self._reads += 1
        if self._reads == _PROMPT_READS:
            self.set_options(_STREAM_OPTIONS)
        try:
            self._parser.feed_data(self._buffer[:count])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._transport.abort()
        # Nothing is passed on or paused for the read that brings the headers.
        return self._pass_on() if had_head else None

    def connection_lost(self, error: Exception | None) -> None:
        framed = any(n.lower() in ("content-length", "transfer-encoding") for n, _ in self.headers)
        self.complete |= bool(self.status) and not (framed or error or self._closed)
        self._closed = True
        self._news.set()

    # What the parser calls

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.decode("latin-1"), value.decode(errors="replace")))
        if value.startswith(b"text/event-stream"):
            self._latest = deque(maxlen=_KEPT_EVENTS)

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self._news.set()

    def on_body(self, data: bytes) -> None:
        self._unsent.append(data)
        self._latest.append(data)
        self.length += len(data)
        self.events += data.count(b"data:")
        self._first = self._first or data

    def on_message_complete(self) -> None:
        self.complete = True
        self._news.set()
