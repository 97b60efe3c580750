"""Fair turns in the router: each server's line of requests, and whose they are.

A server whose plugin ranks its callers is sent every request at once. Any other may serve in order
of arrival, so it is sent only as many as keep it full, and the rest wait here by turn.
"""

import asyncio
from bisect import insort
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from math import inf

from modelctl import access
from modelctl.router.api import Body
from modelctl.router.backend import Backend
from modelctl.router.callers import Caller
from modelctl.runtimes.base import Scheduling
from modelctl.runtimes.metrics import Load
from modelctl.turns import Turns

MEASURE_SECONDS = 0.5

_LARGEST_PRIORITY = 2**31 - 1
_SKIP_THE_ENGINE = frozenset({"/tokenize", "/detokenize", "/v1/messages/count_tokens"})


@dataclass(eq=False)
class Place:
    """A request's place in a line."""

    number: int = 0
    priority: int | None = None
    """What to tell its server, if that schedules by priority."""

    served: bool = False
    called: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def headers(self) -> dict[str, str | None]:
        return {access.PRIORITY_HEADER: None if self.priority is None else str(self.priority)}


def without_priority(body: Body) -> Body:
    """Take out a priority that the client claims, be its name spelled with escapes."""
    may_claim = any(text in body.data for text in (b'"priority"', rb"\u006", rb"\u007"))
    return body.edited(["priority"], lambda _: {}) if may_claim else body


def enough_for(running: int) -> int:
    """Count the requests that keep so many slots full. The spares hide the time between two."""
    return running + max(1, running // 8)


def next_window(window: float, load: Load, *, is_holding: bool) -> float:
    """Follow what a server really runs at once, which its cache can keep far below its slots."""
    if load.waiting:
        return enough_for(max(load.running, 1))
    return 2 * window if is_holding and window < 2**20 else window


class Line:
    """The requests that one server has been sent, or is about to be."""

    def __init__(self) -> None:
        self.waiting: list[Place] = []
        self.turns, self._sent = Turns(), 0
        self._most = self._window = inf
        self._measuring: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def turn(
        self, caller: Caller, backend: Backend, path: str, on_hold: Callable[[], None]
    ) -> AsyncIterator[Place]:
        """Wait for a request's turn, and keep it for the block."""
        serving = backend.serving
        if serving is None or path in _SKIP_THE_ENGINE:
            yield Place()
            return
        turn = self.turns.take(caller.identity)
        place = Place(turn.number)
        if serving.scheduling.by_priority:
            place.priority = min(turn.number, _LARGEST_PRIORITY)
        self._follow(backend, serving.scheduling)
        insort(self.waiting, place, key=lambda each: each.number)
        if serving.scheduling.ranks_callers:
            self._call_next()
        else:  # not at once, so that those whom a wake lets go together are all in line by then
            asyncio.get_running_loop().call_soon(self._call_next)
        try:
            if self._sent + len(self.waiting) > min(self._most, self._window):
                on_hold()
            await place.called.wait()
            yield place
        finally:
            if place.called.is_set():
                self._sent -= 1
            else:
                self.waiting.remove(place)
            self.turns.end(turn, served=place.served)
            self._call_next()

    def _call_next(self) -> None:
        while self.waiting and self._sent < min(self._most, self._window):
            self._sent += 1
            self.waiting.pop(0).called.set()

    def _follow(self, backend: Backend, scheduling: Scheduling) -> None:
        """Fit the line to its server, which may have been restarted with other settings."""
        slots = None if scheduling.ranks_callers else scheduling.slots
        self._most = enough_for(slots) if slots else inf
        if self._measuring and (scheduling.ranks_callers or not self._sent):
            self._measuring.cancel()
            self._measuring, self._window = None, inf
        if self._sent and not (scheduling.ranks_callers or self._measuring):
            self._measuring = asyncio.create_task(self._measure(backend))

    async def _measure(self, backend: Backend) -> None:
        while self._sent:
            await asyncio.sleep(MEASURE_SECONDS)
            load, holding = await backend.load(), bool(self.waiting)
            self._window = next_window(self._window, load, is_holding=holding) if load else inf
            self._call_next()
