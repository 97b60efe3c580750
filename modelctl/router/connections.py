"""The clients' connections: how many are taken, and when one that does nothing is closed."""

import asyncio
import fcntl
import logging
import socket
import ssl
import struct
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from modelctl.wording import duration

STALL_SECONDS = 10.0
"""How long a client may read nothing while that holds up something else."""

QUIET_SECONDS = 300.0
"""How long a client may read nothing, or leave its connection unused, when nobody minds."""

LINGER_SECONDS = 1.0
"""How long an unused connection is kept when it is in the way. Its client may be about to ask."""

_SWEEP_SECONDS = 0.5
_FULL_PAUSE_SECONDS = 0.02

log = logging.getLogger(__name__)


@dataclass
class ConnectionUse:
    """What a connection is doing."""

    busy: bool = False
    server: str | None = None
    """Where its last request went."""
    since: float = field(default_factory=time.monotonic)
    """When its last request ended, or its client was last seen to read."""
    unread: tuple[int, bytes] | None = None


class Connections:
    """`holds_up` tells whether a reply from a server, stalled for so long, is in anyone's way."""

    def __init__(self, limit: int, holds_up: Callable[[str, float], bool]) -> None:
        self._limit, self._holds_up = limit, holds_up
        self._uses: dict[object, ConnectionUse] = {}
        self._arriving: set[asyncio.Task[None]] = set()
        self._accepting = self._crowded = False

    def use_of(self, request: web.BaseRequest) -> ConnectionUse:
        use = self._uses.get(request.protocol)
        return use or self._uses.setdefault(request.protocol, ConnectionUse())

    def accept(self, listener: socket.socket, http: web.Server, tls: ssl.SSLContext | None) -> None:
        """Take connections up to the limit. Others wait in the kernel's queue."""
        self._listener, self._http, self._accepting = listener, http, True
        self._tls = tls
        listener.setblocking(False)
        self._resume()

    def stop_accepting(self) -> None:
        self._accepting = False
        asyncio.get_running_loop().remove_reader(self._listener.fileno())
        self._listener.close()

    @property
    def count(self) -> int:
        return len(self._http.connections) + len(self._arriving)

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._uses = {
                each: self._uses.get(each) or ConnectionUse() for each in self._http.connections
            }
            for connection in self._http.connections:
                if connection.transport:
                    self._sweep(connection.transport, self._uses[connection])
            self._crowded = False

    def _sweep(self, transport: asyncio.Transport, use: ConnectionUse) -> None:
        if transport.get_write_buffer_size():
            return self._cut_if_stalled(transport, use)
        if use.unread:
            use.unread, use.since = None, time.monotonic()
        in_the_way = self._crowded or not self._accepting
        allowed = LINGER_SECONDS if in_the_way else QUIET_SECONDS
        if not use.busy and time.monotonic() - use.since > allowed:
            transport.close()
        return None

    def _cut_if_stalled(self, transport: asyncio.Transport, use: ConnectionUse) -> None:
        with suppress(OSError):
            client = transport.get_extra_info("socket")
            # The kernel's queue too, since it takes more only once a third of it has been read.
            queued = fcntl.ioctl(client.fileno(), termios.TIOCOUTQ, bytes(4))
            unread = (transport.get_write_buffer_size(), queued)
            if unread != use.unread:
                use.unread, use.since = unread, time.monotonic()
            stalled = time.monotonic() - use.since
            minded = self._crowded or not self._accepting
            minded = minded or bool(use.server and self._holds_up(use.server, stalled))
            if stalled > (STALL_SECONDS if minded else QUIET_SECONDS):
                whose = use.server or "the router"
                log.info(
                    "Cut off a client of %s that read nothing for %s", whose, duration(stalled)
                )
                # A reset, or the kernel would keep what is unread.
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                transport.abort()

    def _resume(self) -> None:
        if self._accepting:
            asyncio.get_running_loop().add_reader(self._listener.fileno(), self._take)

    async def _greet(self, client: socket.socket) -> None:
        patience = STALL_SECONDS if self._tls else None
        with suppress(OSError):  # a handshake that fails is its client's to report
            await asyncio.get_running_loop().connect_accepted_socket(
                self._http,
                client,
                ssl=self._tls,
                ssl_handshake_timeout=patience,
                ssl_shutdown_timeout=patience,
            )

    def _take(self) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # such as having no descriptor left after all
            for _ in range(self._limit - self.count):
                try:
                    client, _address = self._listener.accept()
                except BlockingIOError:
                    return
                task = loop.create_task(self._greet(client))
                self._arriving.add(task)
                task.add_done_callback(self._arriving.discard)
        self._crowded = True
        loop.remove_reader(self._listener.fileno())
        loop.call_later(_FULL_PAUSE_SECONDS, self._resume)
