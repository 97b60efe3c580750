"""Follow the requests of `modelctl exec`, which carry a run's prefix.

As the outermost middleware, it also records requests that have no key, and keeps modelctl's probes
out of the access log.

Launch records hold the dotted name of `FollowRuns`, and the CLI and router look for it there.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelctl.plugin.recorder import PROBE_HEADER, recorder
from modelctl.plugin.recorder_middleware import RUN_LOG_KEY, generates, has_header
from modelctl.records import run_log
from modelctl.records.record import REJECTED, Row
from modelctl.records.rejections import reason_for

RETRIES_HEADER = b"x-modelctl-retries"
"""The router sends a request again when the gate turns it away, so its client loses nothing."""

_is_logged = ContextVar("modelctl_is_logged", default=True)


class FollowRuns:
    """ASGI middleware that takes a run's prefix off a request, and notes the request in its log."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._disk = ThreadPoolExecutor(1, "modelctl-runs")
        logging.getLogger("uvicorn.access").addFilter(lambda _record: _is_logged.get())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        root, path = scope.get("root_path") or "", scope.get("path", "")
        run, route = run_log.split(path)
        if run is None:
            run, route = run_log.split(path.removeprefix(root))
        is_probe = "headers" in scope and has_header(scope, PROBE_HEADER)
        _is_logged.set(not is_probe)
        if run:
            scope = {**scope, "path": root + route, "raw_path": (root + route).encode()}
        if not (generates(scope) or (run and is_probe)):
            return await self.app(scope, receive, send)

        log = scope[RUN_LOG_KEY] = run_log.path_of(recorder().folder, run) if run else None
        if log:  # Noted before it is served, so that no reply can reach a client unnoticed.
            await asyncio.wrap_future(self._disk.submit(run_log.begin, log))
        status = 503

        def noting_the_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            return await self.app(scope, receive, noting_the_status)
        finally:
            if RUN_LOG_KEY in scope:  # The key check or the gate turned it away, unrecorded.
                excused = is_probe or (status == 503 and has_header(scope, RETRIES_HEADER))
                rows = [] if excused else [Row(time.time(), REJECTED, reason=reason_for(status))]
                if rows and status in (401, 403):
                    recorder().kept_out(rows[0])
                if log:
                    self._disk.submit(run_log.end, log, rows, str(status))
