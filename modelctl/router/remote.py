"""A server on another machine as a backend, which the router never starts or stops."""

import asyncio
import time
from contextlib import suppress

from aiohttp import web

from modelctl.client import ProbeError
from modelctl.errors import ModelctlError, NotReady
from modelctl.router import api
from modelctl.router.backend import BackendReply, NotAdmitted, OwnHeaders
from modelctl.router.catalog import Entry
from modelctl.router.state import State
from modelctl.router.upstream import CONNECT_SECONDS, RemoteUpstream
from modelctl.runtimes.metrics import Load
from modelctl.servers.live.remote import ANSWER_SECONDS, RemoteStatus, observe_remote, remote_load

QUIET_SECONDS = 8.0
"""With requests there and no byte from it for this long, its engine is asked whether it turns."""

FROZEN_SECONDS = 60.0
"""With no answer to any look or request for this long, its requests are given up."""

_SHORTEST_PAUSE_SECONDS = 0.25
_SHORTEST_PATIENCE_SECONDS = 0.25
_ENGINE_PATH = "/health_generate?timeout_s=2"


class RemoteBackend:
    """The `Backend` of a remote server. One that answers at all is ready, and `reported` says more.

    So another router, not this one, holds the requests for a server of its own.
    """

    def __init__(self, entry: Entry) -> None:
        assert entry.remote
        self.name, self._entry, self._remote = entry.name, entry, entry.remote
        self.serving: Entry | None = None
        self.hang: str | None = None
        self.reported: str | None = None
        self._upstream = RemoteUpstream(self.name, self._remote.client)
        self._context: int | None = None
        self._looked_at, self._answered_at = 0.0, time.monotonic()
        self._round_trip, self._is_routed = 0.0, False

    async def look(self) -> tuple[State, ModelctlError | None]:
        await asyncio.sleep(self._looked_at + _SHORTEST_PAUSE_SECONDS - time.monotonic())
        began = time.monotonic()
        status = await asyncio.to_thread(observe_remote, self._remote)
        self._looked_at = time.monotonic()
        if status.state not in ("hung", "unreachable"):
            self._answered_at, self._round_trip = self._looked_at, self._looked_at - began
        silence = min(began - self._answered_at, self._upstream.silence())
        if status.state == "hung" and silence > FROZEN_SECONDS:
            self._upstream.abort_all()
        is_hung = status.state == "hung" or await self._has_stalled(status)
        self.hang = f"{self.name} seems hung." if is_hung else None
        self.reported = "hung" if is_hung else status.state
        self._context, self._is_routed = status.context or self._context, status.is_routed
        model = status.model or (self.serving and self.serving.models[0])
        if status.state == "unreachable" or not model:
            self.serving = None
            code, message, hint = status.problem or ("no-answer", f"{self.name} is away.", None)
            return State.FAILED, NotReady(message, hint, code=code)
        if self.serving is None or self.serving.models != [model]:
            self.serving = self._entry._replace(models=[model])
        return State.READY, None

    async def load(self) -> Load | None:
        routed_as = self.serving.models[0] if self.serving and self._is_routed else None
        return await asyncio.to_thread(remote_load, self._remote, routed_as)

    async def context(self, entry: Entry) -> int | None:
        return self._context

    async def adapters(self) -> list[str]:
        return []

    async def send(
        self, request: web.BaseRequest, body: bytes | bytearray, headers: OwnHeaders
    ) -> BackendReply:
        if self.serving is None:
            raise NotAdmitted
        # A request that has somewhere else to go does not wait on a link that may be cut.
        patience = max(_SHORTEST_PATIENCE_SECONDS, 3 * self._round_trip)
        seconds = patience if headers.get(api.PREFER) else CONNECT_SECONDS
        return await self._upstream.send(request, body, headers, connect_seconds=seconds)

    async def _has_stalled(self, status: RemoteStatus) -> bool:
        """Tell whether its engine stands still behind an API that answers."""
        is_quiet = self.hang or self._upstream.silence() > QUIET_SECONDS
        if status.state != "ready" or status.is_routed or not is_quiet:
            return False
        client = self._remote.client.within(ANSWER_SECONDS)
        with suppress(ProbeError):
            answer = await asyncio.to_thread(client.send, "GET", _ENGINE_PATH)
            if 400 <= answer.status < 500:  # it cannot be asked, so only a stream can tell
                return self._upstream.is_streaming and self._upstream.silence() > QUIET_SECONDS
            return answer.status >= 500
        return True
