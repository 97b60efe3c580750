"""Who holds a server's port, from the kernel's socket tables."""

import errno
import socket
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from modelctl.client import Endpoint
from modelctl.errors import BadInput
from modelctl.supervisors import proc

_EVERY_ADDRESS = ("0.0.0.0", "::")
_LISTEN = "0A"


def listeners(endpoint: Endpoint) -> set[int | None]:
    """The pids that a connection to the endpoint could reach. None stands for another user's."""
    kind = "unix" if endpoint.socket_path else "tcp"
    return {found.pid for found in psutil.net_connections(kind) if _serves(found, endpoint)}


def listens(pids: Collection[int], endpoint: Endpoint) -> bool | None:
    """Whether one of these listens there. None if something does, and one cannot be examined."""
    kind, hidden = "unix" if endpoint.socket_path else "tcp", False
    for pid in pids:
        try:
            if any(_serves(found, endpoint) for found in psutil.Process(pid).net_connections(kind)):
                return True
        except psutil.Error as error:
            hidden |= isinstance(error, psutil.AccessDenied)
    return None if hidden and None in listeners(endpoint) else False


def listens_inside(pid: int, port: int) -> bool:
    """Whether a process listens on a port of its own network, which psutil does not look into."""
    files = set()
    with suppress(OSError):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                files.add(str(descriptor.readlink()))
    return any(f"socket:[{row[9]}]" in files for row in _listening_rows(pid, port))


def unaccepted(pid: int, port: int) -> int:
    """Count the connections that wait to be accepted at a port of this process's network."""
    return sum(int(row[4].partition(":")[2], 16) for row in _listening_rows(pid, port))


def _listening_rows(pid: int, port: int) -> list[list[str]]:
    tables = proc.read(pid, "net/tcp") + proc.read(pid, "net/tcp6")
    rows = map(str.split, tables.decode().splitlines())
    return [row for row in rows if row[1].endswith(f":{port:04X}") and row[3] == _LISTEN]


def connected_to(pids: Collection[int], port: int) -> bool:
    return any(
        found.pid in pids and found.status == psutil.CONN_ESTABLISHED and found.raddr[1:] == (port,)
        for found in psutil.net_connections("tcp")
    )


def clients(endpoint: Endpoint) -> set[object]:
    """Identify the open TCP connections to an endpoint, apart from this process's own."""
    own = {found.laddr for found in psutil.Process().net_connections("tcp")}
    return {
        found.raddr
        for found in psutil.net_connections("tcp")
        if found.status == psutil.CONN_ESTABLISHED and found.laddr[1:] == (endpoint.port,)
        if found.raddr not in own
    }


def callers_of(port: int) -> set[str]:
    """Find the other machines that are connected to a port of this one."""
    return {
        found.raddr[0].removeprefix("::ffff:")
        for found in psutil.net_connections("tcp")
        if found.status == psutil.CONN_ESTABLISHED and found.laddr[1:] == (port,)
        if found.raddr and found.raddr[:1] != found.laddr[:1]
    }


def is_free(endpoint: Endpoint) -> bool:
    if endpoint.socket_path:
        return not listeners(endpoint)
    if _can_bind(endpoint, reuse=False):
        return True
    # A loading server has bound its port without listening. Only a bind without SO_REUSEADDR sees
    # that, but the closed connections of a server that has just stopped fail such a bind too.
    lingering = any(found.laddr[1:] == (endpoint.port,) for found in psutil.net_connections("tcp"))
    return lingering and _can_bind(endpoint, reuse=True)


def require_own_address(endpoint: Endpoint) -> None:
    """Refuse an address that nothing here could listen on. One that is merely in use passes."""
    if not endpoint.socket_path:
        _can_bind(endpoint, reuse=True)


def describe(pid: int | None) -> str:
    if pid is None:
        return "another user's process"
    try:
        process = psutil.Process(pid)
        return f"{process.name()} (pid {pid}, user {process.username()})"
    except psutil.Error:
        return f"pid {pid}"


def remove_stale_socket_file(endpoint: Endpoint) -> None:
    """vLLM leaves its Unix socket behind, and then cannot bind it again."""
    if endpoint.socket_path and Path(endpoint.socket_path).is_socket() and is_free(endpoint):
        Path(endpoint.socket_path).unlink()


def _serves(found: "psutil._ntuples.sconn | psutil._ntuples.pconn", endpoint: Endpoint) -> bool:
    if endpoint.socket_path:
        return str(found.laddr) == endpoint.socket_path
    if found.status != psutil.CONN_LISTEN or found.laddr[1:] != (endpoint.port,):
        return False
    return found.laddr[:1] in [(host,) for host in (*_EVERY_ADDRESS, *_addresses(endpoint))]


def _addresses(endpoint: Endpoint) -> list[str]:
    with suppress(socket.gaierror):
        return [str(info[4][0]) for info in socket.getaddrinfo(endpoint.local_host, None)]
    return []


def _can_bind(endpoint: Endpoint, *, reuse: bool) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
            probe.bind((endpoint.host, endpoint.port))
    except (OSError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            return False
        message = f"Nothing can listen on {endpoint.host}, port {endpoint.port}: {error}"
        raise BadInput(
            message, "Give one of this machine's addresses, and a port over 1023."
        ) from None
    return True
