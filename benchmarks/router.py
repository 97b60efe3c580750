"""What the router costs, beside a direct connection and three other proxies.

python -m benchmarks.router

The servers are a pool of two of the tests' stand-ins. The router has 1,000 personal keys, and
counts usage itself. The ways take turns, so that a busy machine slows each alike.
"""

import asyncio
import json
import os
import resource
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from unittest.mock import patch

import psutil
import uvloop

from benchmarks import rivals
from benchmarks.rivals import Way
from modelctl.plugin import gate_files
from modelctl.servers.definition import personal_keys
from modelctl.servers.definition.personal_keys import PersonalKey, digest
from tests.router.fleet import CHAT, Fleet
from tests.support.home import temporary_home
from tests.support.processes import wait_until

POOL = "pool"
KEYS = 1000
ROUNDS = 5
DONE = b"[DONE]"
CHUNK = {
    "id": "chatcmpl-" + "0" * 32,
    "object": "chat.completion.chunk",
    "created": 1,
    "model": "m",
}
CHUNK |= {"choices": [{"index": 0, "delta": {"content": " a"}, "finish_reason": None}]}
"""LiteLLM ends a stream that repeats any longer text."""


def request(way: Way, **order: object) -> bytes:
    """It names the pool, so that the router must also rewrite it."""
    messages = [{"role": "user", "content": "word " * 400}]
    asked = {"model": POOL, "messages": messages, "stream": True}
    body = json.dumps({**asked, "unlisted": True, "event": json.dumps(CHUNK), **order})
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {way.key}\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


async def stream(way: Way, **order: object) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", way.port, limit=2**24)
    writer.write(request(way, **order))
    await reader.readuntil(DONE)
    writer.close()


def cpu_seconds(pid: int) -> float:
    """Read a process's CPU clock, which also counts the threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid names it


async def chunk_cost(way: Way, streams: int, chunks: int = 200) -> float:
    before = cpu_seconds(way.pid)
    await asyncio.gather(*(stream(way, chunks=chunks, gap=0.015) for _ in range(streams)))
    return (cpu_seconds(way.pid) - before) / streams / chunks


def chunk_costs(ways: dict[str, Way], streams: int) -> dict[str, float]:
    costs = defaultdict(list)
    for name, way in list(ways.items()) * ROUNDS:
        costs[name].append(uvloop.run(chunk_cost(way, streams)) * 1e6)
    return {name: median(each) for name, each in costs.items()}


def first_bytes(ways: dict[str, Way], count: int = 1000) -> dict[str, float]:
    """The median milliseconds to the first chunk, on a connection that is kept open."""
    clients = {
        name: socket.create_connection(("127.0.0.1", way.port), 60) for name, way in ways.items()
    }
    times = defaultdict(list)
    for _ in range(count):
        for name, client in clients.items():
            asking = request(ways[name], chunks=1, gap=0.001)
            began, received = time.perf_counter(), b""
            client.sendall(asking)
            while b"data:" not in received:
                received += client.recv(2**16)
            times[name].append(time.perf_counter() - began)
            while not received.endswith(b"\r\n0\r\n\r\n"):
                received += client.recv(2**16)
            time.sleep(0.001)
    for client in clients.values():
        client.close()
    return {name: median(each) * 1e3 for name, each in times.items()}


@contextmanager
def open_streams(way: Way, count: int, **order: object) -> Iterator[None]:
    """Streams whose clients read nothing after the first bytes."""
    with ExitStack() as stack:
        opened = (socket.create_connection(("127.0.0.1", way.port), 120) for _ in range(count))
        clients = list(map(stack.enter_context, opened))
        for client in clients:
            client.sendall(request(way, **order))
        assert all(client.recv(12) == b"HTTP/1.1 200" for client in clients)
        yield


def megabytes(way: Way, after: float) -> float:
    time.sleep(after)
    return float(psutil.Process(way.pid).memory_info().rss / 1e6)


def memory_with_streams(way: Way) -> float:
    with open_streams(way, 1000, chunks=10_000, gap=2):
        return megabytes(way, 3)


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


def give_keys(fleet: Fleet) -> str:
    """Make the personal keys, and return one that has every kind of limit."""
    with patch.dict(os.environ, fleet.home.env), personal_keys.editing() as keys:
        for name in map(str, range(KEYS - 1)):
            keys[name] = PersonalKey(name, digest(name), time.time())
    limits = ("--max-concurrent", 2000, "--tokens-per-day", 10**9, "--expires", "1d")
    return str(fleet.home.json("keys", "add", "timed", "--servers", "a,b", *limits)["key"])


def listed(figures: dict[str, float], places: int) -> str:
    return ", ".join(f"{name} {figure:.{places}f}" for name, figure in figures.items())


def compare(direct: Way, ways: dict[str, Way]) -> Iterator[tuple[str, bool]]:
    # LiteLLM goes apart, since it is still at work after its reply, and would slow the next way.
    added = {}
    for names in (["router", "proxyd", "vllm-router"], ["LiteLLM"]):
        first = first_bytes({"direct": direct, **{name: ways[name] for name in names}})
        added |= {name: first[name] - first["direct"] for name in names}
    limit = min(1, added["vllm-router"] / 2)
    yield f"Added to the first byte, ms: {listed(added, 2)}", added["router"] < limit

    for streams in (4, 64):
        # LiteLLM would take minutes over 64 streams, as over 1,000 below.
        kept = {name: way for name, way in ways.items() if streams == 4 or name != "LiteLLM"}
        costs = chunk_costs(kept, streams)
        limit = min(2.5 * costs["proxyd"], costs["vllm-router"])
        yield f"CPU for a chunk, {streams} streams, µs: {listed(costs, 1)}", costs["router"] < limit

    used = {name: memory_with_streams(ways[name]) for name in ("router", "vllm-router")}
    limit = min(150, used["vllm-router"] / 2)
    yield f"Memory with 1,000 open streams, MB: {listed(used, 0)}", used["router"] < limit


def measure(fleet: Fleet) -> Iterator[tuple[str, bool]]:
    """Each figure, and whether it meets its target."""
    flags = ("--on-demand", "--served-model-name", "org/a", "--max-num-seqs", 1024)
    flags += ("--hang-timeout", "never")  # a stand-in counts no token until its reply ends
    urls = [fleet.start(name, *flags)["url"] for name in "ab"]
    for gate in fleet.home.root.glob(".local/state/modelctl/*/gates/*"):
        (gate / gate_files.TURN).touch()  # as a real server does, or its gauges would be polled
    fleet.home.run("alias", "add", POOL, "a", "b")
    key = give_keys(fleet)
    router = Way(fleet.port, fleet.route()["pid"], key)
    fleet.http.headers["Authorization"] = f"Bearer {key}"
    direct = Way(int(urls[0].rpartition(":")[2]), 0)
    with (
        rivals.proxyd(direct.port) as proxyd,
        rivals.vllm_router(urls, direct.key) as vllm_router,
        rivals.litellm(urls, direct.key, POOL) as litellm,
    ):
        others = {"proxyd": proxyd, "vllm-router": vllm_router, "LiteLLM": litellm}
        yield from compare(direct, {"router": router, **others})

    with open_streams(router, 10, chunks=10**6, size=2**16, event=""):
        early, late = megabytes(router, 2), megabytes(router, 10)
    text = f"{early:.1f} MB after 2 s, {late:.1f} after 12 s"
    yield f"With 10 streams, of 64 GB each, that nobody reads: {text}", late < early + 1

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
