"""Fair turns in the router: each server's line of requests, and whose they are.

A server whose plugin ranks its callers is sent every request at once. Any other may serve in order
of arrival, so it is sent only as many as keep it full, and the rest wait here by turn.
"""

import asyncio
import time
from bisect import insort
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter

from modelctl import access
from modelctl.router.api import Body
from modelctl.router.backend import Backend
from modelctl.router.callers import Caller
from modelctl.router.catalog import Entry
from modelctl.runtimes.metrics import Load
from modelctl.turns import TakenTurn, Turns

FIRST_WINDOW = 3
"""Where people share a server, it is sent only so many until its gauges have been read."""

MEASURE_SECONDS, QUICK_SECONDS = 0.5, 0.04
"""How often its gauges are read, and how often while it runs all that it is sent."""

STEADY_SECONDS = 3.0
"""How often they are read while nobody waits, and it has no more than it was seen to run."""

_LARGEST_PRIORITY = 2**31 - 1
_SKIP_THE_ENGINE = frozenset({"/tokenize", "/detokenize", "/v1/messages/count_tokens"})


@dataclass(eq=False)
class Place:
    """A request's place in a line."""

    turn: TakenTurn | None = None
    """None for a request that never reaches the engine."""

    priority: int | None = None
    """What to tell its server, if that schedules by priority."""

    served: bool = False
    called: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def headers(self) -> dict[str, str | None]:
        return {access.PRIORITY_HEADER: None if self.priority is None else str(self.priority)}


def without_priority(body: Body) -> Body:
    """Take out a priority that the client claims, be its name spelled with escapes."""
    may_claim = b'"priority"' in body.data or rb"\u006" in body.data or rb"\u007" in body.data
    return body.edited(["priority"], lambda _: {}) if may_claim else body


def enough_for(running: int) -> int:
    """Count the requests that keep so many slots full. The spares hide the time between two."""
    return running + max(1, running // 8)


def running_of(load: Load, sent: int) -> int:
    """Count what a server with a queue runs. Behind a balancer, gauges show only one replica."""
    return max(load.running, sent - load.waiting, 1)


class Line:
    """The requests that one server has been sent, or is about to be."""

    def __init__(self) -> None:
        self.waiting: list[Place] = []
        self.turns, self._sent = Turns(), 0
        self._most = self._window = inf
        """How many may be sent: by the server's settings, and by its gauges."""
        self._serving: Entry | None = None
        self._measuring: asyncio.Task[None] | None = None
        self._is_measured = False

    def join(self, caller: Caller, backend: Backend, path: str, *, was_held: bool) -> Place:
        """Give a request its place. It is sent once that is `called`, and then has to `leave`."""
        serving = backend.serving
        if serving is None or path in _SKIP_THE_ENGINE:
            (place := Place()).called.set()
            return place
        place = Place(turn := self.turns.take(caller.identity))
        if serving.scheduling.by_priority:
            place.priority = min(turn.number, _LARGEST_PRIORITY)
        insort(self.waiting, place, key=attrgetter("turn.number"))
        self._follow(backend, serving, caller)
        if was_held and not serving.scheduling.ranks_callers:
            # Not at once, so that those whom a wake lets go together are all in line by then.
            asyncio.get_running_loop().call_soon(self._call_next)
        else:
            self._call_next()
        return place

    def leave(self, place: Place) -> None:
        if place.turn is None:
            return
        if place.called.is_set():
            self._sent -= 1
        else:
            self.waiting.remove(place)
        self.turns.end(place.turn, served=place.served)
        self._call_next()

    @property
    def _limit(self) -> float:
        return min(self._most, self._window)

    def _call_next(self) -> None:
        while self.waiting and self._sent < self._limit:
            self._sent += 1
            self.waiting.pop(0).called.set()

    def _follow(self, backend: Backend, serving: Entry, caller: Caller) -> None:
        """Fit the line to its server, which may have been restarted with other settings."""
        scheduling = serving.scheduling
        if serving is not self._serving:
            if self._measuring:
                self._measuring.cancel()
            self._serving, self._measuring, self._is_measured = serving, None, False
            slots = None if scheduling.ranks_callers else scheduling.slots
            self._most, self._window = enough_for(slots) if slots else inf, inf
        if scheduling.ranks_callers:
            return
        if caller.is_among_others and not self._is_measured:
            self._window = FIRST_WINDOW  # what has been sent cannot be called back
        if self._is_crowded() and (self._measuring is None or self._measuring.done()):
            self._measuring = asyncio.create_task(self._measure(backend))

    def _is_crowded(self) -> bool:
        return self._sent + len(self.waiting) > min(FIRST_WINDOW, self._window)

    async def _measure(self, backend: Backend) -> None:
        """Keep the window at what the server really runs, which can be far below its slots.

        It doubles only at the second reading without a queue, since one may fall between requests.
        """
        had_room, pause, ran, read_at = False, QUICK_SECONDS, 0, -inf
        while self._is_crowded():
            await asyncio.sleep(pause)
            is_steady = had_room and not self.waiting and self._sent <= ran
            if is_steady and time.monotonic() - read_at < STEADY_SECONDS:
                continue
            sent, load = self._sent, await backend.load()
            ran, read_at = load.running if load else 0, time.monotonic()
            has_room = load is not None and not load.waiting
            is_held_back = bool(self.waiting) and self._window < self._most
            if load is None:
                self._window = inf
            elif load.waiting:
                self._window = enough_for(running_of(load, sent))
            elif had_room and is_held_back:
                self._window *= 2
            had_room, self._is_measured = has_room, True
            runs_all = load is not None and load.running >= sent  # if not, its gauges may lag
            pause = QUICK_SECONDS if has_room and is_held_back and runs_all else MEASURE_SECONDS
            self._call_next()
