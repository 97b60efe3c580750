"""Giving a server an endpoint that nothing else has."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from modelctl.errors import BadInput, ModelctlError
from modelctl.servers.definition import store
from modelctl.servers.definition.endpoint import LOOPBACK, Endpoint
from modelctl.servers.definition.launch import Launch
from modelctl.servers.definition.server import Server
from modelctl.servers.live import neighbours, sockets

FIRST_PORT = 8000
_LONGEST_SOCKET_PATH = 107


def wanted_endpoint(server: Server) -> Endpoint:
    uds = server.flags.get("uds")
    return Endpoint(
        host=server.flags.get("host", LOOPBACK),
        port=server.port or FIRST_PORT,
        tls="ssl-certfile" in server.flags,
        socket_path=str(server.working_directory / uds) if uds else None,
    )


def endpoint_for(server: Server, leaving: Launch | None, evicted: Collection[str] = ()) -> Endpoint:
    """`leaving` and `evicted` are about to stop, so what they hold counts as free."""
    wanted = wanted_endpoint(server)
    if wanted.socket_path:
        _require_socket_path(Path(wanted.socket_path))
    others = neighbours.present(besides=[server.name, leaving.name if leaving else None])
    # A server that is still importing has not even bound its port, so only its record tells.
    claims = {_address(other.endpoint): other.name for other in others if other.endpoint}
    if server.port is None and not wanted.socket_path:
        return _first_free(wanted, claims.keys() | _saved_ports())
    if leaving and leaving.endpoint and _address(leaving.endpoint) == _address(wanted):
        sockets.require_own_address(wanted)
        return wanted
    if claims.get(_address(wanted)) in evicted:
        return wanted
    place = wanted.socket_path or f"Port {wanted.port}"
    if owner := claims.get(_address(wanted)):
        hint = f"Choose another --port, or swap the two with --replace {owner}."
        raise BadInput(f"{place} is taken by the server {owner}.", hint, code="port-taken")
    if not sockets.is_free(wanted):
        holders = ", ".join(map(sockets.describe, sockets.listeners(wanted)))
        message = f"{place} is taken by {holders or 'a process that is not listening yet'}."
        raise BadInput(message, "Choose another with --port.", code="port-taken")
    return wanted


def _require_socket_path(path: Path) -> None:
    if len(bytes(path)) > _LONGEST_SOCKET_PATH:
        raise BadInput(f"--uds {path} is over {_LONGEST_SOCKET_PATH} bytes, the kernel's limit.")
    if not os.access(path.parent, os.W_OK):
        message = f"--uds names {path}, whose folder does not exist or cannot be written."
        raise BadInput(message, code="missing-file")


def _address(endpoint: Endpoint) -> int | str:
    return endpoint.socket_path or endpoint.port


def _saved_ports() -> set[int]:
    ports = set()
    for name in store.names():
        with suppress(ModelctlError):
            ports.add(store.load(name).port or 0)
    return ports


def _first_free(wanted: Endpoint, taken: set[int | str]) -> Endpoint:
    for port in range(FIRST_PORT, FIRST_PORT + 1000):
        if port not in taken and sockets.is_free(wanted._replace(port=port)):
            return wanted._replace(port=port)
    raise ModelctlError(f"No port from {FIRST_PORT} up is free.", "Choose one with --port.")
