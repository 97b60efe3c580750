"""What the router knows of a backend, and how each event changes it. Pure: time is passed in."""

from enum import Enum, auto
from math import inf
from typing import NamedTuple

from modelctl.errors import DoesNotFit, ModelctlError

FIRST_BACKOFF_SECONDS = 30.0
LONGEST_BACKOFF_SECONDS = 600.0


class State(Enum):
    STOPPED = auto()
    FAILED = auto()
    RESERVED = auto()
    """It has no process, but a command or systemd is about to give it one."""

    LOADING = auto()
    READY = auto()
    PAUSED = auto()
    """It runs, but a command has closed its gate."""


DOWN = (State.STOPPED, State.FAILED)
COMING_UP = (State.RESERVED, State.LOADING)
UP = (State.READY, State.PAUSED)


class Operation(Enum):
    """What the router is doing to a backend, which has one at a time."""

    DOWNLOAD = auto()
    PLAN = auto()
    START = auto()
    EVICT = auto()
    STOP_IDLE = auto()


class EvictionPlan(NamedTuple):
    """A plan's answer: the server fits beside `staying`, once `victims` have stopped."""

    victims: frozenset[str]
    staying: frozenset[str]
    settled: bool = True
    """False if a neighbour was still loading, and so may come to hold more than was planned."""


class BackendState(NamedTuple):
    name: str
    on_demand: bool = False
    idle_stop: float | None = None
    keeps_responses: bool = False
    """It is on demand and runs with a store of responses, which a stop would lose."""

    state: State = State.STOPPED
    reported: str | None = None
    """What its backend says of it in a client's words, where that tells more than `state`."""
    since: float = -inf
    """When it went down, began to come up, or came up."""
    seen_at: float = -inf
    load_seconds: float = 0.0
    operation: Operation | None = None

    waiting_since: float | None = None
    """The arrival of its oldest held request."""
    in_flight: int = 0
    last_used: float = -inf
    """It was used at this time or later."""
    unused_since: float = -inf
    """It was not used after this time. Metrics, being read only now and then, leave a gap."""
    measured_at: float = -inf

    room: EvictionPlan | None = None
    displaced: frozenset[str] = frozenset()
    """Those evicted for it, which must not take the room back before it has started."""

    cause: ModelctlError | None = None
    failed_at: float = -inf
    failures: int = 0
    retry_at: float = -inf

    @property
    def present(self) -> bool:
        """Whether it holds memory, or is about to."""
        return self.state not in DOWN or self.operation is Operation.START

    @property
    def may_be_stopped(self) -> bool:
        return self.on_demand and not self.keeps_responses

    @property
    def serves(self) -> bool:
        return self.state is State.READY and self.operation in (None, Operation.START)

    @property
    def in_use(self) -> bool:
        return bool(self.waiting_since is not None or self.in_flight or self.operation)

    def seen(self, state: State, now: float, cause: ModelctlError | None = None) -> "BackendState":
        new = self._replace(state=state, seen_at=now, cause=cause or self.cause)
        if any(self.state in group and state in group for group in (DOWN, COMING_UP, UP)):
            return (
                new.reset_backoff() if (self.state, state) == (State.FAILED, State.STOPPED) else new
            )
        new = new._replace(since=now)
        if state in UP:
            took = now - self.since if self.state in COMING_UP else 0.0
            return new._used(now)._replace(load_seconds=took, displaced=frozenset())
        if state in COMING_UP:
            return new._replace(displaced=frozenset())
        if state is State.STOPPED:
            return new.reset_backoff()
        if self.state in COMING_UP:
            # A start of the router's own reports its failure when it ends.
            return new if self.operation is Operation.START else new._backed_off(now)
        if self.failures and now - self.since < LONGEST_BACKOFF_SECONDS:
            return new._backed_off(now)
        return new._replace(failures=1)  # a first crash costs its clients only a start

    def measured(self, *, idle: bool, now: float) -> "BackendState":
        """Note a reading of its load. `idle` means no request now, and none since the last one."""
        if idle:
            return self._replace(measured_at=now)
        at_least = max(self.last_used, self.measured_at)
        return self._replace(last_used=at_least, unused_since=now, measured_at=now)

    def waited_for(self, since: float | None) -> "BackendState":
        if since is None:
            return self._replace(waiting_since=None, room=None, displaced=frozenset())
        return self._replace(waiting_since=since)

    def sent(self, count: int) -> "BackendState":
        return self._replace(in_flight=self.in_flight + count)

    def turned_away(self) -> "BackendState":
        """Note that a request found its gate or its port closed, before any look did."""
        return self._replace(state=State.PAUSED) if self.state is State.READY else self

    def answered(self, now: float) -> "BackendState":
        return self._replace(in_flight=self.in_flight - 1, last_used=now, unused_since=now)

    def planned(self, answer: EvictionPlan | ModelctlError, now: float) -> "BackendState":
        done = self._replace(operation=None)
        if isinstance(answer, ModelctlError):
            return done.failed(answer, now)
        # Nobody may be waiting any more, and the next request must not find a stale plan.
        return done._replace(room=answer).waited_for(self.waiting_since)

    def started(self, error: ModelctlError | None, now: float) -> "BackendState":
        done = self._replace(operation=None, room=None)
        misjudged = error and error.code == DoesNotFit.code and self.room and not self.room.settled
        if error is None or misjudged:
            return done
        # Only a process that died is held back. A refusal launched nothing, so it cannot loop.
        return (done._backed_off(now) if self.state is State.FAILED else done).failed(error, now)

    def stopped(self, error: ModelctlError | None, now: float) -> "BackendState":
        """Note the end of a stop. One that the guard refused has found it in use."""
        return (self._used(now) if error else self)._replace(operation=None)

    def failed(self, cause: ModelctlError, now: float) -> "BackendState":
        """Note that it cannot be woken for those who wait now."""
        return self._replace(cause=cause, failed_at=now, room=None)

    def reset_backoff(self) -> "BackendState":
        return self._replace(failures=0, retry_at=-inf)

    def _used(self, now: float) -> "BackendState":
        return self._replace(last_used=now, unused_since=now)

    def _backed_off(self, now: float) -> "BackendState":
        pause = min(FIRST_BACKOFF_SECONDS * 2 ** min(self.failures, 10), LONGEST_BACKOFF_SECONDS)
        return self._replace(failed_at=now, failures=self.failures + 1, retry_at=now + pause)
