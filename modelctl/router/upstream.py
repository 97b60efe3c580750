"""One request to a server, and its reply passed to the client as it arrives.

Chunks go from one socket to the other inside the event loop's read callback. Waking a task for
each, as an HTTP client library must, would double what a token costs.
"""

import asyncio
import ssl
from typing import cast

import httptools
from aiohttp import web

from modelctl.client import Endpoint
from modelctl.router.admission import NotAdmitted

CONNECT_SECONDS = 10
HOP_BY_HOP = {
    *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}

_READ_BUFFER = memoryview(bytearray(2**15))
"""Shared, since each read is parsed at once. A slow client costs at most one read."""

# The socket's owner proves who answers. Its certificate names other hosts.
_UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_UNVERIFIED.check_hostname, _UNVERIFIED.verify_mode = False, ssl.CERT_NONE


class ReplyCut(Exception):
    """The server hung up early. It may have run the request."""


class Upstream(asyncio.BufferedProtocol):
    """A connection that carries one request."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: list[tuple[str, str]] = []
        self.complete = False
        self._unsent: list[bytes] = []
        self._parser = httptools.HttpResponseParser(self)
        self._news = asyncio.Event()
        self._closed = self._chunked = False
        self._client: asyncio.WriteTransport | None = None

    @classmethod
    async def connect(cls, endpoint: Endpoint) -> "Upstream":
        loop, tls = asyncio.get_running_loop(), _UNVERIFIED if endpoint.tls else None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if path := endpoint.socket_path:
                    hostname = endpoint.local_host if tls else None
                    made = await loop.create_unix_connection(
                        cls, path, ssl=tls, server_hostname=hostname
                    )
                else:
                    host, port = endpoint.local_host, endpoint.port
                    made = await loop.create_connection(cls, host, port, ssl=tls)
        except OSError:
            raise NotAdmitted from None
        return made[1]

    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, head: bytes, body: bytes) -> None:
        if not self.is_open():
            raise NotAdmitted
        self._transport.write(head + body)

    async def read_head(self) -> None:
        while not self.status:
            await self._next_news()

    async def read_body(self) -> bytes:
        """For a reply that is known to be short. It can still be relayed."""
        while not self.complete:
            self._transport.resume_reading()
            await self._next_news()
        return b"".join(self._unsent)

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
        client.set_write_buffer_limits(0)  # the kernel's buffer is enough
        while not self.complete or self._unsent:
            await request.writer.drain()
            if client.is_closing():
                raise ConnectionResetError
            self._client = client
            self._transport.resume_reading()
            self._pass_on()
            if not self.complete:
                await self._next_news()

    def close(self) -> None:
        """The server takes this as its cue to abort."""
        self._client = None
        self._transport.abort()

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
        self._transport.pause_reading()
        self._news.set()

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def get_buffer(self, _wanted: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, count: int) -> None:
        had_head = self.status
        try:
            self._parser.feed_data(_READ_BUFFER[:count])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._transport.abort()
        # Nothing is passed on or paused for the read that brings the headers.
        return self._pass_on() if had_head else None

    def connection_lost(self, error: Exception | None) -> None:
        framed = any(n.lower() in ("content-length", "transfer-encoding") for n, _ in self.headers)
        self.complete |= bool(self.status) and not framed and error is None
        self._closed = True
        self._news.set()

    # What the parser calls

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.decode("latin-1"), value.decode(errors="replace")))

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()
        self._news.set()

    def on_body(self, data: bytes) -> None:
        self._unsent.append(data)

    def on_message_complete(self) -> None:
        self.complete = True
        self._news.set()
