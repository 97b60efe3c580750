"""The time that the gate adds to one request, which is to stay under 0.2 ms.

python benchmarks/gate.py
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.plugin.gate import Gate
from modelctl.plugin.gate_files import FOLDER_VARIABLE
from modelctl.servers import gate

REQUESTS = 100_000
TARGET_MICROSECONDS = 200


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200})


async def microseconds(app: ASGIApp) -> list[float]:
    """One request at a time is the worst case: each takes and drops both locks."""

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(_message: Message) -> None:
        pass

    times = []
    for _ in range(REQUESTS):
        began = time.perf_counter()
        await app({"type": "http", "method": "POST", "path": "/v1/completions"}, receive, send)
        times.append(1e6 * (time.perf_counter() - began))
    return times


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        gate.create(Path(folder))
        os.environ[FOLDER_VARIABLE] = folder
        bare = statistics.median(asyncio.run(microseconds(application)))
        gated = statistics.quantiles(asyncio.run(microseconds(Gate(application))), n=100)
    median, p99 = gated[49] - bare, gated[98] - bare
    print(f"The gate adds {median:.1f} µs at the median and {p99:.1f} µs at the 99th percentile.")
    return int(p99 >= TARGET_MICROSECONDS)


if __name__ == "__main__":
    raise SystemExit(main())
