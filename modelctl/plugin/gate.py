"""The server's half of the gate: ASGI middleware that admits requests under two file locks.

A request passes `admission` under a shared lock and holds `in-flight` until its last byte is sent.
modelctl closes the gate by locking `admission`, and knows that it has drained once it can lock
`in-flight`. One lock could not drain, because new readers pass a waiting writer. The kernel drops
the locks of a process that dies, so the gate cannot stay shut. servers/gate.py is the other half.
"""

import asyncio
import fcntl
import hmac
import os
import time
from pathlib import Path

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.plugin import gate_files

ALWAYS_OPEN = frozenset(
    {"/health", "/health_generate", "/load", "/metrics", "/ping", "/v1/models", "/version"}
)
RETRY_AFTER_SECONDS = 10
LONGEST_HOLD_SECONDS = 30


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        folder = Path(os.environ[gate_files.FOLDER_VARIABLE])
        self.admission = os.open(folder / gate_files.ADMISSION, os.O_RDONLY)
        self.in_flight = os.open(folder / gate_files.IN_FLIGHT, os.O_RDONLY)
        self.token = (folder / gate_files.TOKEN).read_bytes()
        self.requests = 0  # this process's requests share its one lock on `in-flight`

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", "")).rstrip("/")
        if scope["type"] == "lifespan" or path in ALWAYS_OPEN:
            await self.app(scope, receive, send)
        elif path == gate_files.RESET_PREFIXES_PATH and scope.get("method") == "POST":
            await (await self._reset_prefixes(scope))(scope, receive, send)
        elif self._enter() or await self._enter_if_reopened():
            try:
                await self.app(scope, receive, _flushing(send))
            finally:
                self._leave()
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1013})
        else:
            await _turned_away()(scope, receive, send)

    def _enter(self) -> bool:
        try:
            fcntl.flock(self.admission, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if self.requests == 0:
                fcntl.flock(self.in_flight, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            fcntl.flock(self.admission, fcntl.LOCK_UN)
        self.requests += 1
        return True

    def _leave(self) -> None:
        self.requests -= 1
        if self.requests == 0:
            fcntl.flock(self.in_flight, fcntl.LOCK_UN)

    async def _enter_if_reopened(self) -> bool:
        """Hold a request while modelctl is only looking, so that a refusal turns nobody away."""
        deadline = time.monotonic() + LONGEST_HOLD_SECONDS
        while True:
            draining = os.fstat(self.admission).st_size > 0
            if self._enter():
                return True
            if draining or time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)

    async def _reset_prefixes(self, scope: Scope) -> Response:
        offered = Headers(scope=scope).get(gate_files.TOKEN_HEADER, "")
        if not hmac.compare_digest(offered.encode(), self.token):
            return JSONResponse({"error": "Forbidden"}, status_code=403)
        done = await scope["app"].state.engine_client.reset_prefix_cache()
        return JSONResponse({"success": done}, status_code=200 if done else 409)


def _flushing(send: Send) -> Send:
    """uvicorn buffers a body of any size, and waits for the client only before the next one."""

    async def send_and_wait(message: Message) -> None:
        if message.get("body") and not message.get("more_body"):
            await send({**message, "more_body": True})
            message = {**message, "body": b""}
        await send(message)

    return send_and_wait


def _turned_away() -> Response:
    message = gate_files.TURNED_AWAY
    error = {"message": message, "type": "ServiceUnavailableError", "param": None, "code": 503}
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS), "Connection": "close"}
    return JSONResponse({"error": error}, status_code=503, headers=headers)
