"""Fair turns among the callers of one server, by start-time fair queueing. Lower turns go first.

A caller's requests get consecutive numbers, which begin where service stands. So a newcomer goes
ahead of another's flood, callers with queues alternate, and one alone is served in order. Nothing
is passed for ever, since each caller can have only so many numbers below it.

The router and the plugin both use it, so it must run on Python 3.10.
"""

from bisect import bisect_left, insort
from typing import NamedTuple


class TakenTurn(NamedTuple):
    caller: str
    number: int


class Turns:
    """The turns that have been given out and have not ended."""

    def __init__(self) -> None:
        self.now = 0
        """The number that is being served."""
        self._open: dict[str, list[int]] = {}
        self._last_served: dict[str, int] = {}
        self._ahead: list[int] = []
        """Where service will stand after each of the next ends."""

    def take(self, caller: str) -> TakenTurn:
        own = self._open.setdefault(caller, [])
        latest = max(own[-1] if own else -1, self._last_served.get(caller, -1))
        own.append(number := max(self.now, latest + 1))
        insort(self._ahead, number)
        return TakenTurn(caller, number)

    def end(self, turn: TakenTurn, *, served: bool) -> None:
        """Note a request's end. One that was refused or given up costs its caller nothing.

        Service moves on by one request, and not to this one's number. Otherwise a quick request at
        the back of a flood would put every newcomer behind that flood.
        """
        caller, number = turn
        self._open[caller].remove(number)
        if not self._open[caller]:
            del self._open[caller]
        at = 0 if served else min(bisect_left(self._ahead, number), len(self._ahead) - 1)
        del self._ahead[at]
        if served:
            self._last_served[caller] = max(number, self._last_served.get(caller, 0))
        if self._ahead:
            self.advance_to(self._ahead[0])
        else:  # nobody waits, so nobody is owed anything
            self.advance_to(max(self._last_served.values(), default=-1) + 1)

    def counts(self) -> dict[str, int]:
        """Count each caller's open turns."""
        return {caller: len(numbers) for caller, numbers in self._open.items()}

    def advance_to(self, number: int) -> None:
        if number > self.now:
            self.now = number
            self._last_served = {c: n for c, n in self._last_served.items() if n >= number}
