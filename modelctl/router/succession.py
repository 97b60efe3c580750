"""How one router gives way to the next: the socket stays open, and the old one drains beside it."""

import asyncio
import hashlib
import os
import signal
import socket
import struct
import time
from contextlib import suppress

from modelctl.router.control import RELEASE_SECONDS, require_free_port
from modelctl.router.discovery import RouterProcess
from modelctl.router.settings import Settings

BACKLOG = 4096

_OUTLIVES_VARIABLE = "MODELCTL_DRAINS_ALONE"
"""Set by a unit that lets processes outlive its main one."""

_FIRST_PASSED_DESCRIPTOR = 3
_LENDING_SECONDS = 2.0


def passed_socket() -> socket.socket | None:
    """Take systemd's socket, on which connections wait while one router gives way to the next."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return None
    os.set_inheritable(_FIRST_PASSED_DESCRIPTOR, False)
    return socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)


def leave_main_process() -> int | None:
    """Go on as a child, and return a pipe that closes when systemd ends the unit's main process.

    systemd starts the next router only once the main process has gone, so that one must not be
    the one that drains.
    """
    if not os.environ.pop(_OUTLIVES_VARIABLE, None):
        return None
    reader, writer = os.pipe()
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    os.close(writer)
    return reader


def own_socket(settings: Settings, old: RouterProcess | None) -> socket.socket:
    """Listen at the router's address, on the very socket of the router before it if possible."""
    if old and old.endpoint.shares_socket(settings.endpoint) and (borrowed := _borrow(old)):
        return borrowed
    if old and old.endpoint.port == settings.port:
        old.process.send(signal.SIGTERM)
        deadline = time.monotonic() + RELEASE_SECONDS
        while time.monotonic() < deadline:
            with suppress(OSError):
                return _bound(settings)
            time.sleep(0.001)
        old.process.send(signal.SIGKILL)  # it is frozen
        old.process.wait(RELEASE_SECONDS)
    require_free_port(settings.endpoint)
    return _bound(settings)


async def lend(listener: socket.socket, router: RouterProcess) -> None:
    """Give a copy of the socket to any of this user's processes that asks, until cancelled."""
    with socket.socket(socket.AF_UNIX) as door:
        door.bind(_address(router))
        door.listen()
        door.setblocking(False)
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(door)
                with peer:
                    if _is_own(peer):
                        socket.send_fds(peer, [b"."], [listener.fileno()])
            except OSError:
                await asyncio.sleep(0.1)


def _borrow(old: RouterProcess) -> socket.socket | None:
    """Ask for a router's socket. One that drains, is frozen or is of an old release gives none."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as door:
        door.settimeout(_LENDING_SECONDS)
        door.connect(_address(old))
        if _is_own(door) and (descriptors := socket.recv_fds(door, 1, 1)[1]):
            os.set_inheritable(descriptors[0], False)
            return socket.socket(fileno=descriptors[0])
    return None


def _bound(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)


def _address(router: RouterProcess) -> str:
    """Name an abstract socket, which needs no disk. Anyone can list those, so it has no token."""
    return f"\0modelctl-router-{hashlib.sha256(router.token.encode()).hexdigest()[:32]}"


def _is_own(peer: socket.socket) -> bool:
    _pid, uid, _gid = struct.unpack(
        "3I", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    )
    return bool(uid == os.getuid())
