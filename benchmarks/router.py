"""What the router costs, beside a direct connection and systemd-socket-proxyd.

python -m benchmarks.router

The server is the tests' stand-in. The ways take turns, so that a busy machine slows each alike.
"""

import asyncio
import json
import resource
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
import uvloop

from tests.router.fleet import CHAT, Fleet
from tests.support.home import temporary_home
from tests.support.processes import wait_until

PROXYD = "/usr/lib/systemd/systemd-socket-proxyd"
CHUNK_BYTES = 200
ROUNDS = 5
DONE = b"[DONE]"


def request(**order: object) -> bytes:
    """It names the server, so that the router must also rewrite it."""
    messages = [{"role": "user", "content": "word " * 400}]
    body = json.dumps({"model": "a", "messages": messages, "unlisted": True, **order})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


async def stream(port: int, **order: object) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**24)
    writer.write(request(size=CHUNK_BYTES, **order))
    await reader.readuntil(DONE)
    writer.close()


def cpu_seconds(pid: int) -> float:
    """Of all its threads, to the nanosecond."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


async def chunk_cost(port: int, pid: int, streams: int, chunks: int = 200) -> float:
    before = cpu_seconds(pid)
    await asyncio.gather(*(stream(port, chunks=chunks, gap=0.015) for _ in range(streams)))
    return (cpu_seconds(pid) - before) / streams / chunks


def first_bytes(ports: dict[str, int], count: int = 1000) -> dict[str, float]:
    """The median time to the first chunk, on a connection that is kept open."""
    clients = {
        way: socket.create_connection(("127.0.0.1", port), 60) for way, port in ports.items()
    }
    times, asking = defaultdict(list), request(chunks=1, gap=0.001)
    for _ in range(count):
        for way, client in clients.items():
            began, received = time.perf_counter(), b""
            client.sendall(asking)
            while b"data:" not in received:
                received += client.recv(2**16)
            times[way].append(time.perf_counter() - began)
            while not received.endswith(b"\r\n0\r\n\r\n"):
                received += client.recv(2**16)
            time.sleep(0.001)
    for client in clients.values():
        client.close()
    return {way: median(each) for way, each in times.items()}


@contextmanager
def open_streams(port: int, count: int, **order: object) -> Iterator[None]:
    """Streams whose clients read nothing after the first bytes."""
    clients = [socket.create_connection(("127.0.0.1", port), 60) for _ in range(count)]
    for client in clients:
        client.sendall(request(**order))
    assert all(client.recv(12) == b"HTTP/1.1 200" for client in clients)
    yield
    for client in clients:
        client.close()


def megabytes(pid: int, after: float) -> float:
    time.sleep(after)
    return float(psutil.Process(pid).memory_info().rss / 1e6)


def release_delay(fleet: Fleet) -> float:
    """From the server listening to its seeing the request that was held."""
    fleet.home.run("stop", "a", "--wait")
    starts = len(fleet.notes("a", "starts"))
    with fleet.loading("a"):
        held = fleet.hold("a")
        wait_until(lambda: len(fleet.notes("a", "starts")) > starts, 120, "the start")
        time.sleep(0.5)
    held.result().raise_for_status()
    return float(fleet.notes("a", "requests")[-1]["time"] - fleet.notes("a", "listens")[-1]["time"])


@contextmanager
def proxyd(target: int) -> Iterator[tuple[int, int]]:
    """Its port and pid. The socket is passed as by systemd, with NoDelay=yes."""
    passing = 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0'
    command = ["sh", "-c", passing, "sh", PROXYD, f"127.0.0.1:{target}"]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with subprocess.Popen(command, stdin=listener.fileno()) as process:
            try:
                yield listener.getsockname()[1], process.pid
            finally:
                process.terminate()


def measure(fleet: Fleet) -> Iterator[tuple[str, bool]]:
    """Each figure, and whether it meets its target."""
    started = fleet.start("a", "--on-demand", "--served-model-name", "org/a")
    direct, pid = int(started["url"].rpartition(":")[2]), fleet.route()["pid"]
    with proxyd(direct) as (proxyd_port, proxyd_pid):
        first = first_bytes({"direct": direct, "proxyd": proxyd_port, "router": fleet.port})
        added = {way: (first[way] - first["direct"]) * 1e3 for way in first}
        text = f"{added['router']:.2f} ms (proxyd {added['proxyd']:.2f})"
        yield (
            f"Added to a first byte of {first['direct'] * 1e3:.2f} ms: {text}",
            added["router"] < 1,
        )
        for streams in (4, 64):
            ways = [(fleet.port, pid), (proxyd_port, proxyd_pid)] * ROUNDS
            costs = [uvloop.run(chunk_cost(*way, streams)) * 1e6 for way in ways]
            ours, theirs = median(costs[::2]), median(costs[1::2])
            text = f"{ours:.1f} µs (proxyd {theirs:.1f}), {ours / theirs:.2f} times"
            yield f"CPU for a chunk, {streams} streams: {text}", ours <= 2.5 * theirs

    with open_streams(fleet.port, 1000, chunks=10_000, gap=0.5, size=CHUNK_BYTES):
        used = megabytes(pid, 3)
        yield f"Memory with 1,000 open streams: {used:.0f} MB", used < 150
        with open_streams(fleet.port, 10, chunks=10**6, size=2**16):
            early, late = megabytes(pid, 2), megabytes(pid, 10)
    text = f"{early:.1f} MB after 2 s, {late:.1f} after 12 s"
    yield f"With 10 more, of 64 GB each, that nobody reads: {text}", late < early + 1

    delays = sorted(release_delay(fleet) * 1e3 for _ in range(ROUNDS))
    text = f"{median(delays):.0f} ms, at most {delays[-1]:.0f}"
    yield f"From listening to the first held request: {text}", median(delays) < 100


def main() -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    missed = False
    with temporary_home() as home, Fleet(home) as fleet:
        for figure, met in measure(fleet):
            print(figure + ("" if met else "  MISSES ITS TARGET"), flush=True)
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
