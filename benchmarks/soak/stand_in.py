"""A `vllm` command behind all of modelctl's middleware, whose engine is a process of its own.

Each token is a round trip to the engine, so a frozen or killed one fails as vLLM's does. Files in
$STAND_IN list the starts, the requests that this process took, and those that the engine ran.
"""

import argparse
import asyncio
import json
import os
import pkgutil
import socket
import sys
import time
from collections import deque
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

FOLDER = Path(os.environ["STAND_IN"])
STEP_SECONDS = 0.1
LOG_LINE_BYTES = 2**14
DEAD = {"type": "error", "error": {"type": "InternalServerError", "message": "The engine is dead."}}
counts = {"num_requests_running": 0, "num_requests_waiting": 0, "generation_tokens_total": 0}


def note(kind, **fields):
    with (FOLDER / kind).open("a") as file:
        file.write(json.dumps(fields) + "\n")


class Engine:
    """The way to the engine's process, which answers each line and lists those with an id."""

    def __init__(self):
        self.socket, its_end = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            self.socket.close()
            try:
                for line in its_end.makefile():
                    if request_id := line.strip():
                        note("runs", id=request_id)
                    its_end.send(b"\n")
            finally:
                os._exit(0)
        its_end.close()
        self.replies = deque()

    async def connect(self):
        reader, self.writer = await asyncio.open_connection(sock=self.socket)
        self.listening = asyncio.create_task(self._listen(reader))

    async def is_sleeping(self):
        await self._step()
        return False

    async def generate(self, prompt, params, request_id):
        for left in reversed(range(params.max_tokens)):
            await self._step(request_id if left == params.max_tokens - 1 else "")
            counts["generation_tokens_total"] += 1
            ending = None if left else "length"
            choice = SimpleNamespace(index=0, token_ids=[0], finish_reason=ending, stop_reason=None)
            yield SimpleNamespace(prompt_token_ids=prompt, outputs=[choice])
            await asyncio.sleep(STEP_SECONDS)

    async def _step(self, request_id=""):
        if not self.listening.done():
            self.replies.append(reply := asyncio.get_running_loop().create_future())
            self.writer.write(f"{request_id}\n".encode())
            await asyncio.wait([reply, self.listening], return_when="FIRST_COMPLETED")
        if self.listening.done():
            raise EOFError

    async def _listen(self, reader):
        try:
            while await reader.readline():
                self.replies.popleft().set_result(None)
        except ConnectionError:
            pass
        server.should_exit = True  # and with status 0, as vLLM does


def start_generating(request_id, tokens):
    """Return a task and the queue that it fills. As in vLLM, it does not wait for the reader."""
    delta = SimpleNamespace(name="DELTA")
    params = SimpleNamespace(
        max_tokens=tokens, output_kind=delta, logprobs=None, prompt_logprobs=None
    )
    queue = asyncio.Queue()

    async def generate():
        counts["num_requests_running"] += 1
        try:
            async for _ in engine.generate([0], params, request_id):
                queue.put_nowait(True)
        except EOFError:
            queue.put_nowait(False)
        finally:
            counts["num_requests_running"] -= 1

    return asyncio.create_task(generate()), queue


async def words(request_id, tokens):
    task, queue = start_generating(request_id, tokens)
    try:
        for number in range(tokens):
            if not await queue.get():
                raise EOFError
            yield f"<{request_id}:{number}>"
    finally:
        if number < tokens - 1:
            task.cancel()


async def answer(request):
    """Answer with the words `<ID:0>`, `<ID:1>` and so on, where the ID is the user's message."""
    body, anthropic = await request.json(), request.url.path == "/v1/messages"
    request_id = body["messages"][0]["content"]
    note("requests", id=request_id, engine=engine.pid)
    made = words(request_id, body["max_tokens"])

    def event(name, data):
        return f"event: {name}\n" * anthropic + f"data: {json.dumps(data)}\n\n"

    async def events():
        try:
            async for word in made:
                yield event("content_block_delta", {"text": word + " " * body.get("padding", 0)})
        except EOFError:
            yield event("error", {"error": DEAD["error"]})
        else:
            yield event("message_stop", {}) if anthropic else "data: [DONE]\n\n"

    if body["stream"]:
        return StreamingResponse(events(), media_type="text/event-stream")
    try:
        return JSONResponse({"text": "".join([word async for word in made])})
    except EOFError:
        return JSONResponse(DEAD, 500)


async def models(_):
    return JSONResponse({"data": [{"id": args.served_model_name or args.model}]})


async def health(_):
    return Response()


async def metrics(_):
    return Response("".join(f"vllm:{name} {count}\n" for name, count in counts.items()))


async def keep_logging():
    while True:
        print("INFO", time.ctime(), "." * LOG_LINE_BYTES, flush=True)
        await asyncio.sleep(LOG_LINE_BYTES / float(os.environ["LOG_BYTES_A_SECOND"]))


@asynccontextmanager
async def lifespan(app):
    app.state.engine_client = engine
    await engine.connect()
    note("starts", pid=os.getpid(), engine=engine.pid)
    logging = asyncio.create_task(keep_logging())
    yield
    logging.cancel()


parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("model")
parser.add_argument("--served-model-name")
parser.add_argument("--port", type=int)
parser.add_argument("--middleware", action="extend", nargs="+", default=[])
args, _ = parser.parse_known_args(sys.argv[2:])

engine = Engine()
routes = [
    Route("/health", health),
    Route("/metrics", metrics),
    Route("/v1/models", models),
    Route("/v1/chat/completions", answer, methods=["POST"]),
    Route("/v1/messages", answer, methods=["POST"]),
]
app = Starlette(routes=routes, lifespan=lifespan)
for name in args.middleware:
    app.add_middleware(pkgutil.resolve_name(name))
config = uvicorn.Config(app, port=args.port, loop="asyncio", ws="none", access_log=False)
server = uvicorn.Server(config)
server.run()
