"""A `vllm` command that starts in a second and loads modelctl's real gate, as vLLM would.

Its engine is a child process that echoes, so it can be frozen or killed. Files in the folder
`moods`, beside its environment, script it.
"""

import argparse
import asyncio
import json
import os
import pkgutil
import signal
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

MOODS = Path(__file__).parents[2] / "moods"
counts = {"num_requests_running": 0, "num_requests_waiting": 0, "generation_tokens_total": 0}
background_tasks = {}


def mood(name):
    with suppress(FileNotFoundError):  # A test may delete it at any moment.
        return (MOODS / name).read_text()
    return None


async def pause_while(name):
    while mood(name) is not None:
        await asyncio.sleep(0.02)


class Engine:
    async def start(self):
        command = Path(__file__).with_name("EngineCore")
        self.process = await asyncio.create_subprocess_exec(
            "VLLM::EngineCore_DP0", executable=command, stdin=PIPE, stdout=PIPE
        )
        self.turn = asyncio.Lock()
        self.watch = asyncio.ensure_future(self.process.wait())
        self.watch.add_done_callback(lambda _: os._exit(0))  # as vLLM does

    async def is_sleeping(self):
        async with self.turn:
            self.process.stdin.write(b"\n")
            await self.process.stdout.readline()
        await pause_while("deaf")

    async def reset_prefix_cache(self, reset_running_requests=False, reset_connector=False):
        print(f"Prefixes dropped, {reset_connector=}", flush=True)
        return True


async def tokens(count):
    counts["num_requests_running"] += 1
    try:
        held = count > 0
        while count > 0 or (held and mood("hold") is not None):
            await pause_while("stalled")
            counts["generation_tokens_total"] += 1
            if count > 0:
                yield count
            count -= 1
            await asyncio.sleep(0.005)
    finally:
        counts["num_requests_running"] -= 1


def guarded(endpoint):
    async def check(request):
        key = os.environ.get("VLLM_API_KEY")
        if key and request.headers.get("authorization") != f"Bearer {key}":
            return Response(status_code=401)
        return await endpoint(request)

    return check


async def completions(request):
    body = await request.json()

    async def events():
        async for token in tokens(body["max_tokens"]):
            yield f"data: {json.dumps({'choices': [{'token_ids': [token]}]})}\n\n"
        yield "data: [DONE]\n\n"

    if body.get("stream"):
        return StreamingResponse(events())
    made = [token async for token in tokens(body["max_tokens"])]
    return JSONResponse({"usage": {"completion_tokens": len(made)}})


async def responses(request):
    """A background response that waits on a tool, and so shows in no gauge."""
    if request.method == "POST":
        background_tasks["one"] = asyncio.ensure_future(pause_while("tool"))
        background_tasks["one"].add_done_callback(lambda _: background_tasks.clear())
    return JSONResponse({"id": "one"})


async def models(_):
    served = {"id": args.served_model_name or args.model, "max_model_len": args.max_model_len}
    return JSONResponse({"data": [served]})


async def health(_):
    if freezes:
        (MOODS / "freezing").unlink()
        os.kill(os.getpid(), signal.SIGSTOP)
    await asyncio.sleep(float(mood("slow-health") or 0))
    return Response(status_code=int(mood("health") or 200))


async def metrics(_):
    await asyncio.sleep(float(mood("slow-metrics") or 0))
    ranks = [counts]
    if args.data_parallel_size:  # the second is on another machine, and always at work
        ranks.append(dict.fromkeys(counts, 0) | {"generation_tokens_total": time.monotonic()})
    lines = [
        f'vllm:{name}{{engine="{rank}"}} {count}\n'
        for rank, each in enumerate(ranks)
        for name, count in each.items()
    ]
    return Response("".join(lines))


@asynccontextmanager
async def lifespan(app):
    app.state.engine_client = Engine()
    app.state.openai_serving_responses = SimpleNamespace(background_tasks=background_tasks)
    await app.state.engine_client.start()
    yield


class Application(Starlette):
    async def __call__(self, scope, receive, send):
        await super().__call__(scope | {"root_path": args.root_path}, receive, send)  # as FastAPI


parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("model")
for flag in ("host", "served-model-name", "root-path"):
    parser.add_argument(f"--{flag}", default="")
for flag in ("port", "max-model-len", "seed", "data-parallel-size"):
    parser.add_argument(f"--{flag}", type=int)
parser.add_argument("--middleware", action="extend", nargs="+", default=[])
args, _ = parser.parse_known_args(sys.argv[2:])

signal.signal(signal.SIGTERM, lambda *_: sys.exit("Shut down in good order"))
MOODS.mkdir(exist_ok=True)
(MOODS / f"began-{args.seed}").touch()
asyncio.run(pause_while(f"loading-{args.seed}"))
freezes = mood("freezing") is not None  # before anyone has seen it serve
if words := mood(f"dying-{args.seed}"):
    sys.exit(words)
routes = [
    Route("/health", health),
    Route("/metrics", metrics),
    Route("/is_sleeping", lambda _: JSONResponse({"is_sleeping": mood("asleep") is not None})),
    Route("/v1/models", guarded(models)),
    Route("/v1/completions", guarded(completions), methods=["POST"]),
    Route("/v1/responses{rest:path}", guarded(responses), methods=["GET", "POST"]),
]
app = Application(routes=routes, lifespan=lifespan)
for name in args.middleware:
    if "recorder" not in name:  # it needs vLLM itself
        app.add_middleware(pkgutil.resolve_name(name))
uvicorn.run(
    app, host=args.host, port=args.port, loop="asyncio", ws="none", timeout_graceful_shutdown=0
)
