"""The server's half of the gate: ASGI middleware that admits requests under two file locks.

A request passes `admission` under a shared lock and holds `in-flight` until its last byte is sent.
modelctl closes the gate by locking `admission`, and knows that it has drained once it can lock
`in-flight`. One lock could not drain, because new readers pass a waiting writer. The kernel drops
the locks of a process that dies, so the gate cannot stay shut. servers/gate.py is the other half.
"""

import asyncio
import fcntl
import hmac
import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl import access
from modelctl.plugin import gate_files
from modelctl.plugin.admitted import AdmittedRequest

ALWAYS_OPEN = frozenset(
    {"/health", "/health_generate", "/load", "/metrics", "/ping", "/v1/models", "/version"}
)
RETRY_AFTER_SECONDS = 10
LONGEST_HOLD_SECONDS = 30
LONGEST_UPLOAD_SECONDS = 120
_HEED_SECONDS = 0.2
_RESPONSES = "/v1/responses"


class Gate:
    """ASGI middleware that holds or turns away requests while modelctl drains the server."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        folder = Path(os.environ[gate_files.FOLDER_VARIABLE])
        self.admission = os.open(folder / gate_files.ADMISSION, os.O_RDONLY)
        self.in_flight = os.open(folder / gate_files.IN_FLIGHT, os.O_RDONLY)
        # All three stay open, so that modelctl can reach them through /proc if they are deleted.
        self.token = os.read(os.open(folder / gate_files.TOKEN, os.O_RDONLY), 4096)
        self.requests = 0  # this process's requests share its one lock on `in-flight`
        self.background: set[asyncio.Task[Any]] = set()
        self.ping: asyncio.Future[Any] | None = None
        self.admitted: set[AdmittedRequest] = set()
        self.heeding: asyncio.Future[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = get_route_path(scope).rstrip("/") if "path" in scope else ""
        if path and self.heeding is None:
            self.heeding = asyncio.ensure_future(self._heed_watchdog())
        if scope["type"] == "lifespan" or path in ALWAYS_OPEN:
            await self.app(scope, receive, send)
        elif path == gate_files.PING_PATH and scope.get("method") == "GET":
            await (await self._ping(scope))(scope, receive, send)
        elif path == gate_files.WAITING_PATH and scope.get("method") == "GET":
            await Response(str(self._waiting()))(scope, receive, send)
        elif path == gate_files.RESET_PREFIXES_PATH and scope.get("method") == "POST":
            await (await self._reset_prefixes(scope))(scope, receive, send)
        elif self._join(scope, path) or self._enter() or await self._enter_if_reopened():
            request = AdmittedRequest(scope, receive, _flushing(send), path)
            self.admitted.add(request)
            try:
                await self.app(scope, request.receive, request.send)
            finally:
                self.admitted.discard(request)
                if path.startswith(_RESPONSES):
                    self._count_background(scope)
                self._leave()
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1013})
        else:
            await _discard_body(scope, receive)
            await _turned_away(access.api_of(path, Headers(scope=scope)))(scope, receive, send)

    def _join(self, scope: Scope, path: str) -> bool:
        """Admit a poll or a cancellation while a background response runs, even in a drain."""
        follows = scope.get("method") == "GET" or path.endswith("/cancel")
        if not (self.background and follows and path.startswith(f"{_RESPONSES}/")):
            return False
        self.requests += 1
        return True

    def _count_background(self, scope: Scope) -> None:
        """Keep a background response in flight until its task ends, tool calls included."""
        state = getattr(scope.get("app"), "state", None)
        tasks = getattr(getattr(state, "openai_serving_responses", None), "background_tasks", {})
        for task in set(tasks.values()) - self.background:
            self.background.add(task)
            self.requests += 1
            task.add_done_callback(self.background.discard)
            task.add_done_callback(lambda _: self._leave())

    def _waiting(self) -> int:
        return len(self.background) + sum(each.waits_for_engine for each in self.admitted)

    def _verdict(self) -> int:
        return os.fstat(self.in_flight).st_size

    async def _heed_watchdog(self) -> None:
        """Fail every request once the engine is declared hung. A stalled reader delays no other."""
        while not self._verdict():
            await asyncio.sleep(_HEED_SECONDS)
        failing = asyncio.gather(*(each.fail() for each in self.admitted), return_exceptions=True)
        # The app may never let go of them, and the watchdog waits for the gate to empty.
        failing.add_done_callback(lambda _: fcntl.flock(self.in_flight, fcntl.LOCK_UN))
        while self._verdict() != gate_files.RERUN:
            await asyncio.sleep(_HEED_SECONDS)
        del failing
        if note := os.environ.get(gate_files.RERUN_VARIABLE):
            _rerun(**json.loads(Path(note).read_text()))

    def _enter(self) -> bool:
        if self._verdict():
            return False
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
            draining = os.fstat(self.admission).st_size > 0 or self._verdict()
            if self._enter():
                return True
            if draining or time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)

    async def _ping(self, scope: Scope) -> Response:
        """Answer once the engine's loop has, which it does between steps and with no GPU work."""
        try:
            if self.ping is None or self.ping.done():  # a frozen engine is asked only once
                self.ping = asyncio.ensure_future(scope["app"].state.engine_client.is_sleeping())
            asleep = await asyncio.shield(self.ping)
        except Exception:
            return Response(status_code=503)
        return Response(gate_files.ASLEEP if asleep else gate_files.PONG)

    async def _reset_prefixes(self, scope: Scope) -> Response:
        offered = Headers(scope=scope).get(gate_files.TOKEN_HEADER, "")
        if not hmac.compare_digest(offered.encode(), self.token):
            return JSONResponse({"error": "Forbidden"}, status_code=403)
        done = await scope["app"].state.engine_client.reset_prefix_cache(reset_connector=True)
        return JSONResponse({"success": done}, status_code=200 if done else 409)


def _rerun(pid: int, argv: list[str], env: dict[str, str], output: list[int]) -> None:
    """Become `modelctl run` again, if this is the process that its caller waits for."""
    if pid == os.getpid():
        for descriptor, original in enumerate(output, 1):
            os.dup2(original, descriptor)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.execve(argv[0], argv, env)


def _flushing(send: Send) -> Send:
    """Make a reply's last send wait for the client.

    uvicorn buffers a body of any size, and waits for the client only before the next one.
    """

    async def send_and_wait(message: Message) -> None:
        if message.get("body") and not message.get("more_body"):
            await send({**message, "more_body": True})
            message = {**message, "body": b""}
        await send(message)

    return send_and_wait


async def _discard_body(scope: Scope, receive: Receive) -> None:
    """Read a request to its end. Closing on a client that still uploads would lose the reply."""

    async def read() -> None:
        while (await receive()).get("more_body"):
            pass

    if Headers(scope=scope).get("expect", "").lower() != "100-continue":
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(read(), LONGEST_UPLOAD_SECONDS)


def _turned_away(api: access.Api) -> Response:
    message = gate_files.TURNED_AWAY
    error = {"message": message, "type": "ServiceUnavailableError", "param": None, "code": 503}
    body = {"error": error} if api == "openai" else access.error_body(api, 503, "draining", message)
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS), "Connection": "close"}
    return JSONResponse(body, status_code=503, headers=headers)
