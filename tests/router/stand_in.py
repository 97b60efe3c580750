"""A `vllm` command that streams on order, behind the real gate and vLLM's own HTTP server.

A request's JSON says how to answer it. Files in $STAND_IN stall or fail a start, stall a reply or
keep it busy, and list starts, requests and hang-ups.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import uvicorn
from starlette._utils import get_route_path

from modelctl.plugin.gate import Gate

FOLDER = Path(os.environ["STAND_IN"])
counts = {"running": 0, "tokens": 0}


def flag(name, default=None):
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else default


def note(kind, **fields):
    with (FOLDER / kind).open("a") as file:
        file.write(json.dumps({"time": time.monotonic(), **fields}) + "\n")


async def app(scope, receive, send):
    async def begin(status=200, *headers):
        await send({"type": "http.response.start", "status": status, "headers": list(headers)})

    async def write(data, more=False):
        await send({"type": "http.response.body", "body": data, "more_body": more})

    async def reply(text, status=200):
        length = str(len(text.encode())).encode()
        await begin(status, (b"content-type", b"application/json"), (b"content-length", length))
        await write(text.encode())

    path = get_route_path(scope | {"root_path": flag("--root-path", "")})
    if scope["method"] == "GET":
        if path == "/metrics":
            counts["tokens"] += (FOLDER / "busy").exists()
            return await reply(
                f"vllm:num_requests_running {counts['running']}\nvllm:num_requests_waiting 0\n"
                f"vllm:generation_tokens_total {counts['tokens']}\n"
            )
        if path.startswith("/v1/responses/"):
            return await reply("{}", 200 if (FOLDER / path.rpartition("/")[2]).exists() else 404)
        model = {"id": flag("--served-model-name", sys.argv[2]), "max_model_len": 777}
        return await reply(json.dumps({"data": [model]}))

    body, more = bytearray(), True
    while more:
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body")
    if path.endswith("/render"):  # vllm-router asks for a prompt's tokens first
        return await reply("{}", 404)
    order = json.loads(body) if body.startswith(b"{") else {"form": body.decode("latin-1")}
    if not order.get("unlisted"):
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        note(
            "requests", path=path, query=scope["query_string"].decode(), headers=headers, body=order
        )

    async def generate():
        await asyncio.sleep(order.get("delay", 0))
        if order.get("die") == "silently":
            os._exit(1)
        if "chunks" not in order:
            return await reply(order.get("reply", "{}"), order.get("status", 200))
        await begin(200, (b"content-type", b"text/event-stream"))
        for number in range(order["chunks"]):
            data = order.get("event", "").encode() or b"%0*d" % (order.get("size", 1), number)
            await write(b"data: %b\n\n" % data, more=True)
            await asyncio.sleep(order.get("gap", 0))
            if order.get("die") == "midway":
                os._exit(1)
        while order.get("stalls") and (FOLDER / "stalling").exists():
            await asyncio.sleep(0.02)
        return await write(b"data: [DONE]\n\n")

    counts["running"] += 1
    work = asyncio.create_task(generate())
    await asyncio.wait([work, asyncio.create_task(receive())], return_when="FIRST_COMPLETED")
    if work.cancel():
        note("hang-ups")
    counts["running"] -= 1
    counts["tokens"] += 1
    return None


class Server(uvicorn.Server):
    async def startup(self, sockets=None):
        while (FOLDER / "loading").exists():
            await asyncio.sleep(0.02)
        if (FOLDER / "dying-words").exists():
            sys.exit((FOLDER / "dying-words").read_text())
        await super().startup(sockets)
        note("listens")


note("starts")
gated = Gate(app) if "MODELCTL_GATE" in os.environ else app
where = {"uds": flag("--uds")} if flag("--uds") else {"port": int(flag("--port"))}
Server(uvicorn.Config(gated, **where, lifespan="off", log_level="warning", ws="none")).run()
