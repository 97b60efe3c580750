"""The held requests of each server, in order of arrival, within the router's limits."""

import asyncio
import time
from bisect import insort
from collections import defaultdict
from dataclasses import dataclass, field

from modelctl.router.refusals import RETRY_AFTER_SECONDS, Refusal
from modelctl.router.settings import Settings
from modelctl.wording import counted, size


@dataclass(eq=False)
class Ticket:
    """A request's place in line, which it keeps if a gate turns it away."""

    server: str
    size: int
    arrived: float = field(default_factory=time.monotonic)
    outcome: "asyncio.Future[Refusal | None]" = field(init=False)
    """None lets it go."""


class Queues:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lines: dict[str, list[Ticket]] = defaultdict(list)
        self.requests = self.bytes = 0

    def add(self, ticket: Ticket) -> None:
        ticket.outcome = asyncio.get_running_loop().create_future()
        insort(self._lines[ticket.server], ticket, key=lambda each: each.arrived)
        self._count(ticket, 1)

    def discard(self, ticket: Ticket) -> None:
        self._lines[ticket.server].remove(ticket)
        self._count(ticket, -1)

    def settle(self, server: str, arrived_by: float, outcome: Refusal | None) -> int:
        """Let go or refuse the requests that arrived by then, and count them."""
        line = self._lines[server]
        settled = [ticket for ticket in line if ticket.arrived <= arrived_by]
        del line[: len(settled)]
        for ticket in settled:
            self._count(ticket, -1)
            ticket.outcome.set_result(outcome)
        return len(settled)

    def held(self, server: str) -> int:
        return len(self._lines[server])

    def oldest(self, server: str) -> float | None:
        line = self._lines[server]
        return line[0].arrived if line else None

    def check_limits(self) -> None:
        settings = self._settings
        if self.requests > settings.max_held:
            limit = counted(settings.max_held, "request")
        elif self.bytes > settings.max_held_bytes:
            limit = f"{size(settings.max_held_bytes)} of requests"
        else:
            return
        message = f"The router holds no more than {limit}, and is full."
        raise Refusal(503, "too-many-held", message, RETRY_AFTER_SECONDS)

    def _count(self, ticket: Ticket, sign: int) -> None:
        self.requests += sign
        self.bytes += sign * ticket.size
