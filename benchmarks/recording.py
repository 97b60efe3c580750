"""The time that recording adds to each token, which is to stay under 1% of a server's own.

python benchmarks/recording.py NAME

A difference of 1% is lost in the noise between two servers. So the recorder's CPU time is measured
alone, around an engine that costs nothing, and set against the running server NAME under load.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import psutil
from starlette.types import ASGIApp, Message, Send

from modelctl.budget.requests import BUDGET_ARG
from modelctl.plugin.recorder import FOLDER_VARIABLE, SETTINGS_VARIABLE, recorder
from modelctl.plugin.recorder_middleware import LINGER_SECONDS, RecordEndings
from modelctl.plugin.recorder_runs import FollowRuns
from modelctl.plugin.recorder_thinking import ThinkingReader
from modelctl.records import record, run_log
from modelctl.servers.live.instance import Instance
from modelctl_kernels.reference import Markers

REQUESTS, ROUNDS, CLIENTS = 100, 5, 32
TARGET_SHARE = 0.01
START, END, TURN, EOS = range(4)
PROMPT = [*[9] * 500, TURN, START]
BUDGET = 900
OUTPUT = [*[9] * BUDGET, END, *[9] * 98, EOS]
CHUNK = {"id": f"chatcmpl-{'0' * 16}", "object": "chat.completion.chunk", "created": 1798000000}
CHUNK |= {"model": "Qwen/Qwen3-8B"}
CHUNK |= {"choices": [{"index": 0, "delta": {"reasoning": " so"}, "finish_reason": None}]}


class Application:
    """Streams a thought that a budget ends and then an answer, one token to a chunk."""

    def __init__(self) -> None:
        self.state = SimpleNamespace(engine_client=SimpleNamespace(generate=self.generate))
        self.params = SimpleNamespace(
            **dict.fromkeys(["logprobs", "prompt_logprobs", "structured_outputs", "max_tokens"]),
            output_kind=SimpleNamespace(name="DELTA"),
            thinking_token_budget=None,
            extra_args={BUDGET_ARG: BUDGET},
        )
        self.outputs = [self.output(token) for token in OUTPUT]

    def output(self, token: int) -> Any:
        finish = "stop" if token == EOS else None
        choice = SimpleNamespace(index=0, token_ids=[token], finish_reason=finish, stop_reason=None)
        return SimpleNamespace(prompt_token_ids=PROMPT, outputs=[choice])

    async def generate(self, *_: Any) -> AsyncIterator[Any]:
        for output in self.outputs:
            yield output

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        body = f"data: {json.dumps(CHUNK, separators=(',', ':'))}\n\n".encode()
        await send({"type": "http.response.start", "status": 200})
        async for _ in self.state.engine_client.generate(PROMPT, self.params, "id"):
            await send({"type": "http.response.body", "body": body, "more_body": True})


async def cpu_per_token(app: ASGIApp, scope: Message) -> float:
    async def ignore(*_: Any) -> Any:
        pass

    began = time.process_time()
    for _ in range(REQUESTS):
        await app({**scope, "method": "POST", "headers": []}, ignore, ignore)
    await asyncio.sleep(2 * LINGER_SECONDS)  # The rows are written in this time.
    return (time.process_time() - began) / REQUESTS / len(OUTPUT)


def recorders_time(folder: str) -> float:
    os.environ |= {FOLDER_VARIABLE: folder, SETTINGS_VARIABLE: "benchmark"}
    markers = Markers(((START,),), (END,), (END,), turn_tokens=frozenset({TURN}))
    recorder().thinking = ThinkingReader(markers)
    recorder().decode = lambda tokens, **_: str(tokens)
    run, inner = run_log.new_id(), Application()
    log = run_log.path_of(recorder().folder, run)
    log.parent.mkdir()
    log.touch()
    scope = {"path": f"{run_log.prefix(run)}/v1/chat/completions", "app": inner}
    bare, recorded = (
        min(asyncio.run(cpu_per_token(app, scope)) for _ in range(ROUNDS))
        for app in (Application(), FollowRuns(RecordEndings(inner)))
    )
    rows = record.read(recorder().folder / record.FILE_NAME)
    if [row.thinking_tokens for row in rows] != [BUDGET] * REQUESTS * ROUNDS:
        sys.exit("The recorder did not do the work that was timed.")
    return recorded - bare


def servers_times(server: Instance, tokens: int = 32) -> tuple[float, float]:
    """Seconds for each token: by the clock, and of CPU in the API process, which records."""
    body = {"prompt": "Hi", "max_tokens": tokens, "ignore_eos": True, "stream": True}
    process = psutil.Process(server.pid)
    with server.launch.client.http(600) as http, ThreadPoolExecutor(CLIENTS) as pool:

        def ask(_: int) -> None:
            http.post("/v1/completions", json=body).raise_for_status()

        ask(0)
        began, spent = time.perf_counter(), sum(process.cpu_times()[:2])
        list(pool.map(ask, range(CLIENTS)))
        clock, cpu = time.perf_counter() - began, sum(process.cpu_times()[:2]) - spent
    return clock / CLIENTS / tokens, cpu / CLIENTS / tokens


def main(name: str) -> int:
    server = Instance.of(name) or sys.exit(f"{name} is not running.")
    with tempfile.TemporaryDirectory() as folder:
        added = recorders_time(folder)
    clock, cpu = servers_times(server)
    print(f"Recording takes {added * 1e6:.2f} µs of CPU for each streamed token.")
    print(f"That is {added / clock:.3%} of the server's {clock * 1e6:,.0f} µs, {CLIENTS} at once,")
    print(f"and {added / cpu:.2%} of the {cpu * 1e6:,.0f} µs of CPU that its API process takes.")
    return int(added >= TARGET_SHARE * clock)


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
